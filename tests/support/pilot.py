"""The terminal UI under Textual's pilot, on real background hosts."""

import asyncio
import contextlib
import functools
import time

from support.trespass import trespasses
from textual import events

from hames.agent import Opening
from hames.config import Home
from hames.ui.launch import Launch
from hames.ui.tui.app import Hames


def piloted(test):
    """Lets a test be a coroutine."""
    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


@contextlib.asynccontextmanager
async def chat(
    world, server=None, *, size=(80, 24), resume=None, agents=False, modes=(), **settings
):
    if server:
        settings |= {"model": "openai-chat/m", "base_url": server.url}
    cwd = None if resume else str(world.project)
    opening = Opening(cwd=cwd, settings=settings, resume=resume, modes=modes)
    with trespasses(world.home) as touched:
        app = Hames(Launch(Home.find(world.env), opening), world.env, agents=agents)
        async with app.run_test(size=size) as pilot:
            yield User(app, pilot)
    assert not touched, f"the UI went past its hosts, to {sorted(set(touched))}"
    assert not server or server.refusals == []


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def screen(self):
        return "\n".join(row.text.rstrip() for row in self.app.screen._compositor.render_strips())

    @property
    def prompt(self):
        return self.app.chat.composer.field.text

    @property
    def session(self):
        return self.app.chat.link.session

    def press(self, *keys):
        """In one burst, as over a slow line. The pilot's own `press` waits after each key."""
        for key in keys:
            names = {" ": "space", "/": "slash", "?": "question_mark"}
            self.app.post_message(events.Key(names.get(key, key), key if len(key) == 1 else None))

    def enter(self, text):
        self.press(*text, "enter")

    def paste(self, text):
        self.app.post_message(events.Paste(text))

    async def until(self, condition, what="", timeout=40):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"timed out waiting {what}\n{self.screen}"
            assert self.app.is_running, "the app has ended"
            await asyncio.sleep(0.05)
        while self.app.chat.typeahead.diverting:  # as long as a person takes to read it
            await asyncio.sleep(0.05)
        return value

    async def see(self, *texts):
        def shown():
            screen = self.screen
            return all(text in screen for text in texts) and screen

        return await self.until(shown, f"for {texts}")

    async def miss(self, text):
        await self.until(lambda: text not in self.screen, f"for {text!r} to go")

    async def say(self, text, *answers):
        """Send a message or a command, and wait for the outcome and for the agent to rest."""
        self.enter(text)
        await self.see(*answers)
        await self.until(lambda: not self.app.chat.link.story.under_way)
        await self.miss("esc interrupts")
        return self.screen
