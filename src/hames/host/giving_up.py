"""Run a session's `notify` command from the keeper, when there is no host left to do it."""

import asyncio
import contextlib
import os
import signal
import subprocess

import msgspec

from hames.config import HamesError, Home, Settings
from hames.config.credentials import redactor_for
from hames.config.notifying import Notifier
from hames.host.spawn import LaunchSpec
from hames.journal.catalog import amend_wake_record, wake_record_of


async def notify_of_failure(home: Home, root: str, spec: LaunchSpec, why: str) -> None:
    if not spec.get("notify"):
        return
    try:
        notifier = msgspec.convert(spec["notify"], Notifier)
        text = redactor_for(home, spec["env"], Settings()).text(why)
        env = notifier.environment(spec["env"], {"status": "failed", "text": text})
        problem = await _run(notifier, env, spec["umask"])
    except (HamesError, OSError, ValueError) as error:
        problem = str(error)
    if problem and (record := wake_record_of(home, root)) and record.why == why:
        with contextlib.suppress(OSError):  # `hames list` shows this
            amend_wake_record(home, root, why=f"{why}\n`notify` failed too: {problem}.")


async def _run(notifier: Notifier, env: dict[str, str], umask: int) -> str:
    """Returns what went wrong, if anything."""
    process = await asyncio.create_subprocess_exec(
        *("/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", notifier.script),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=notifier.folder(env),
        env=env,
        umask=umask,
        start_new_session=True,
    )
    try:
        code = await asyncio.wait_for(process.wait(), notifier.timeout)
    except TimeoutError:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        return f"it was ended after {notifier.timeout:g} s (notify_timeout)"
    return f"exit code {code}" if code else ""
