"""A real terminal: a tmux server of its own, with one window."""

import shlex
import subprocess
import tempfile
import time

from support.world import HAMES


class Terminal:
    def __init__(self, world, *args, size=(80, 24), env=None):
        self._folder = tempfile.TemporaryDirectory(prefix="tmux")  # a socket's path must be short
        self._env = world.env | {"LANG": "C.UTF-8", "LC_ALL": "C.UTF-8", "COLORTERM": "truecolor"}
        self._env |= env or {}
        command = f"{shlex.join([HAMES, *map(str, args)])}; echo ended with $?; exec cat"
        place = ["-x", size[0], "-y", size[1], "-c", world.project]
        options = ["set", "-g", "status", "off", ";", "set", "-g", "set-clipboard", "on", ";"]
        self.tmux("start-server", ";", *options, "new-session", "-d", *place, "sh", "-c", command)

    def tmux(self, *args, check=True):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/s", *map(str, args)]
        done = subprocess.run(command, env=self._env, capture_output=True, check=check)
        return done.stdout.decode()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def enter(self, text):
        self.type(text)
        self.press("Enter")

    def paste(self, text):
        with open(path := f"{self._folder.name}/paste", "w", encoding="utf-8") as file:
            file.write(text)
        self.tmux("load-buffer", path, ";", "paste-buffer", "-p", "-d")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def see(self, text, *, gone=False, timeout=40):
        deadline = time.monotonic() + timeout
        while (text in (screen := self.screen())) == gone:
            assert time.monotonic() < deadline, (
                f"{text!r} {'stays' if gone else 'is missing'}:\n{screen}"
            )
            time.sleep(0.03)
        return screen

    def close(self):
        """As when the user closes the window: what runs in it gets SIGHUP."""
        self.tmux("kill-server", check=False)
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
