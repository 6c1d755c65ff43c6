"""Talk to a server through hames.models, as the agent loop does, without the loop."""

import asyncio

import msgspec

from hames.config import Home, Settings
from hames.models import Models, Request, Tool, ToolResult, User

TOOL = Tool(
    "ipython",
    "Run Python.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


class Watcher:
    def __init__(self):
        self.admitted, self.deltas, self.retries, self.notices, self.waste = 0, [], [], [], []

    def admit(self):
        self.admitted += 1

    def delta(self, kind, text):
        self.deltas.append((kind, text))

    def retrying(self, error, wait):
        self.retries.append((error, wait))
        self.deltas.clear()

    def notice(self, text):
        self.notices.append(text)

    def wasted(self, model, usage):
        self.waste.append(usage)

    def shown(self, kind):
        return "".join(text for shown, text in self.deltas if shown == kind)


class Client:
    """Keeps a conversation. Its methods block; `acall` is for use inside `run`."""

    def __init__(self, folder, env=None):
        self.progress, self.messages, self.watcher = [], [], Watcher()
        self.home = Home(folder, folder)
        self.models = Models(self.home, env or {}, self.progress.append)
        self._runner = asyncio.Runner()
        self.run = self._runner.run

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self.models.aclose())
        self._runner.close()

    def use(self, model, url=None, **settings):
        values = {"model": model, "base_url": url, "retry_delay": 0.001} | settings
        self.settings = msgspec.convert(values, Settings)
        self.endpoint = self.models.resolve(self.settings)
        return self

    async def acall(self, messages=None, **fields):
        fields = {
            "session": "s",
            "purpose": "turn",
            "system": "Be brief.",
            "tools": (TOOL,),
            "as_text": self.settings.tool_mode == "text",
        } | fields
        request = Request(messages=messages or [User("Hi")], **fields)
        return await self.models.call(self.settings, self.endpoint, request, self.watcher)

    def call(self, messages=None, **fields):
        return self.run(self.acall(messages, **fields))

    def turn(self, text=None, result="ok", **fields):
        """Send the conversation, and add the reply to it, with a result for each call."""
        self.messages += [User(text)] if text is not None else []
        reply = self.call(self.messages, **fields)
        results = [ToolResult(call.id, result) for call in reply.message.calls]
        self.messages += [reply.message, *results]
        return reply

    def describe(self, **options):
        return self.run(self.models.describe(self.settings, self.endpoint, **options))
