"""Skills in the kernel. A skill's code is imported on first use, and its calls are counted."""

import asyncio
import builtins
import contextlib
import functools
import inspect
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from hames.base.waiting import settled
from hames.guest import skill_code
from hames.guest.link import link

_FRESH = 1.0  # seconds to cache the host's answer about a skill, so that a hot loop is cheap

_opened: dict[str, tuple[float, ModuleType, bool]] = {}
_counts: dict[str, list[int]] = {}
_bound: set[str] = set()


class Skill:
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        text = skills.read(self._name)
        if link.ask_now("skill.open", name=self._name, run=False)["module"]:
            text += "\n\n" + skill_code.describe(self._load()[0])
        return text

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module, packaged = self._load()
        return self._counted(skill_code.main_of(module, self._name), packaged)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        module, packaged = self._load()
        value = getattr(module, name)
        if not inspect.isfunction(value):
            return value
        return self._counted(value, packaged and name == "run")

    def __repr__(self) -> str:
        return f"<skill {self._name}; see help(skills[{self._name!r}])>"

    def _load(self) -> tuple[ModuleType, bool]:
        known = _opened.get(self._name)
        if not known or time.monotonic() - known[0] > _FRESH:
            found = link.ask_now("skill.open", name=self._name, run=True)
            with _counting(self._name, successes=False):
                module = skill_code.load(found["module"])
            known = _opened[self._name] = time.monotonic(), module, found["packaged"]
        return known[1:]

    def _counted(self, function: Callable[..., Any], awaited: bool) -> Callable[..., Any]:
        async def later(*args: Any, **kwargs: Any) -> Any:
            with _counting(self._name):
                return await settled(function(*args, **kwargs))

        def now(*args: Any, **kwargs: Any) -> Any:
            with _counting(self._name):
                return function(*args, **kwargs)

        waits = awaited or inspect.iscoroutinefunction(function)
        return functools.wraps(function)(later if waits else now)


class Skills:
    """Instructions and code for recurring work, from the user or from earlier sessions.

        skills.list()                   # each with its name and description
        skills.read("weekly-report")    # its instructions, and where its files are
        skills.weekly_report(...)       # its code, if it has any; plain weekly_report(...) too

    help(rlm.harness) tells how to keep a new one.
    """

    def list(self) -> dict[str, str]:
        found = link.ask_now("harness.list", kind="skill", scope=None, query=None, limit=0)
        return {each["title"]: each.get("description") or each["content"][:200] for each in found}

    def read(self, name: str | Skill) -> str:
        name = name._name if isinstance(name, Skill) else name
        found = link.ask_now("skill.open", name=name, run=False, reading=True)
        lines = [f"# {found['name']}", found["text"]]
        if found["folder"]:
            lines.append(f"[Its files are in {found['folder']}]")
        if found["module"]:
            lines.append(f"[Call it as {found['usage']}. Source: {found['module']}]")
        else:  # without code, reading it counts as using it
            _count(name, failed=False)
        return "\n".join(lines)

    def __iter__(self) -> Iterator[str]:
        return iter(self.list())

    def __getattr__(self, name: str) -> Skill:
        if name.startswith("_"):
            raise AttributeError(name)
        return Skill(name)

    def __getitem__(self, name: str) -> Skill:
        return Skill(name)

    def __repr__(self) -> str:
        return "<skills; see help(skills)>"


class _Finder:
    """Makes `import NAME` work. It is asked last, so a skill never hides a real module."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if path is None and name in _bound:
            return skill_code.spec_for(
                name, link.ask_now("skill.open", name=name, run=True)["module"]
            )
        return None


def bind(names: Iterable[str]) -> None:
    """Bind skills as builtins, where they shadow no variable and stay out of snapshots."""
    _opened.clear()
    for name in _bound:
        if isinstance(vars(builtins).get(name), Skill):
            delattr(builtins, name)
    _bound.clear()
    _bound.update(names)
    for name in _bound:
        vars(builtins).setdefault(name, Skill(name))
    if _bound and _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)


def bound() -> set[str]:
    """Return the names by which skills can be called."""
    return _bound


@contextlib.contextmanager
def _counting(name: str, *, successes: bool = True) -> Iterator[None]:
    try:
        yield
    except Exception:
        _count(name, failed=True)
        raise
    if successes:
        _count(name, failed=False)


def _count(name: str, *, failed: bool) -> None:
    first = not _counts
    counts = _counts.setdefault(name, [0, 0])
    counts[0], counts[1] = counts[0] + 1, counts[1] + failed
    if not (loop := asyncio._get_running_loop()):
        _report()
    elif first:
        loop.call_soon(_report)


def _report() -> None:
    for name in list(_counts):
        if counts := _counts.pop(name, None):
            link.notify("skill.used", name=name, calls=counts[0], failures=counts[1])


skills = Skills()
