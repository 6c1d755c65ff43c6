"""Check a skill's code in a fresh kernel, which can write only its own scratch folder."""

import asyncio
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hames.base.parsing import regex
from hames.config import HamesError, Home, Redactor, Settings, make_private, split_environment
from hames.harness.entries import Entry
from hames.journal import new_id
from hames.kernel import Capture, Kernel, Launcher, PackageStore
from hames.sandbox import available, policy_for, sandbox_environment
from hames.sandbox.policy import Router, no_route
from hames.wire.messages import Setup

_IGNORED = ("progress", "edited", "job.started", "job.ended", "job.seen")
_OUR_FRAME = regex(r'  File "<cell 1>".*\n.*prove.*\n')


async def check_skill(
    launcher: Launcher,
    home: Home,
    env: Mapping[str, str],
    settings: Settings,
    cwd: Path,
    entry: Entry,
    route: Router = no_route,
) -> str:
    """Run a skill's check. Return why it failed, or "" if it passed."""
    scratch = make_private(home.cache / "checks" / new_id())
    visible, secrets = split_environment(env, settings)
    capture = Capture(3000, Redactor(secrets))
    try:
        path = scratch / f"{entry.module}.py"
        path.write_text(entry.code, "utf-8")
        confined = available(settings)
        policy = policy_for(settings, home, env, workspace=cwd, own=[scratch], read_only=confined)
        store = PackageStore(home, env, settings, launcher, cwd)
        policy = route(store.opened_to(policy), "check")
        setup = Setup(
            session="check",
            cwd=str(cwd),
            env=sandbox_environment(policy, visible, scratch),
            tree=str(scratch),
            journal=str(scratch / "journal"),
            files=str(scratch),
            scratch=str(scratch),
            inputs=[],
            first_job=1,
            snapshot_limit=1,
            llm_concurrency=1,
            without=["history"],
            package_store=str(store.path or ""),
        )

        async def serve(op: str, args: dict[str, Any]) -> None:
            if op == "packages.install":
                await store.install(str(args["module"]), policy, Redactor(secrets), lambda _: None)
            elif op not in _IGNORED:
                raise HamesError(
                    f"A check cannot use {op}. Test the parts that need no model or host."
                )

        kernel = await Kernel.start(launcher, settings, policy, setup, serve, restore=False)
        try:
            code = f"from hames.guest.skill_code import prove\nskill = {str(path), entry.check}\n"
            code += "await prove(*skill)"
            async with asyncio.timeout(settings.skill_check_timeout):
                outcome = await kernel.finish(kernel.begin(code, 1), capture)
        finally:
            await kernel.kill()
    except TimeoutError:
        limit = settings.skill_check_timeout
        return f"The check of skill {entry.title!r} ran past skill_check_timeout, {limit:g} s."
    finally:
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
    if outcome.status == "ok":
        return ""
    said = _OUR_FRAME.sub("", capture.text()).strip() or " ".join(outcome.notes)
    return (
        f"Skill {entry.title!r} failed its check in a fresh kernel, which has none of the "
        f"session's variables or %pip installs and can write only $TMPDIR:\n{said}"
    )


def check_alone(
    home: Home, env: Mapping[str, str], settings: Settings, cwd: Path, entry: Entry
) -> str:
    """Run `check_skill` without a tree. It blocks, and works with or without an event loop."""

    async def check() -> str:
        launcher = Launcher(env, warm=True)
        try:
            return await check_skill(launcher, home, env, settings, cwd, entry)
        finally:
            await launcher.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: asyncio.run(check())).result()
