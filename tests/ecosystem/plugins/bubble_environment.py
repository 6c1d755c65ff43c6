"""Harbor without Docker: a fresh root, with this machine's programs read-only."""

import asyncio
import os
import shutil
import signal
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

_OWN = ("app", "logs/agent", "logs/verifier", "logs/artifacts", "tmp", "var/tmp", "home")
_SHARED = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt")


class Bubble(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        pass

    def _at(self, path):
        return Path(os.environ["BUBBLE_ROOTS"], self.session_id, str(path).lstrip("/"))

    async def start(self, force_build):
        for folder in _OWN:
            self._at(folder).mkdir(parents=True)

    async def stop(self, delete):
        shutil.rmtree(self._at("/"), ignore_errors=True)

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._at(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._at(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._at(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._at(source_dir), target_dir, dirs_exist_ok=True, symlinks=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        argv = ["bwrap", "--bind", str(self._at("/")), "/", "--dev", "/dev", "--proc", "/proc"]
        for path in (*_SHARED, *os.environ["BUBBLE_SHARED"].split(os.pathsep)):
            argv += ["--ro-bind-try", path, path]
        argv += ["--die-with-parent", "--chdir", cwd or "/app", "bash", "-c", command]
        kept = {k: v for k, v in os.environ.items() if k.startswith(("PATH", "UV_", "SSL_"))}
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=kept | {"HOME": "/home", "UV_NO_CACHE": "1"} | (self._merge_env(env) or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), timeout_sec)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        return ExecResult(stdout=out.decode(), stderr=err.decode(), return_code=process.returncode)
