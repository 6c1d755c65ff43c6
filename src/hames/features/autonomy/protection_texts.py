"""What the model and the user are told about protected paths."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hames.config import Settings
from hames.wire.text import encodable

if TYPE_CHECKING:
    from hames.workspace import Change, Review

_MOST_LISTED = 20


def table(changes: Iterable[Change]) -> dict[str, str]:
    return {encodable(change.path): change.kind for change in changes}


def listed(changes: Iterable[Change]) -> str:
    return _some([f"{path} ({kind})" for path, kind in table(changes).items()])


def allow(path: str) -> str:
    """The flag that frees a protected path."""
    return f"--set may_change={shlex.quote(encodable(path if '/' in path else f'./{path}'))}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(encodable, names[:_MOST_LISTED])) + more


def _what_to_do(path: str) -> str:
    return (
        "You may add new files there, such as tests of your own. If a protected file must change, "
        f"leave it and say so in your answer: only the user can allow it, with {allow(path)}."
    )


# For the model


def beyond_grants(paths: Sequence[str]) -> str:
    return f"No grant opens the user's protected files: {_some(paths)}. {_what_to_do(paths[0])}"


def preface(settings: Settings) -> str:
    lines = []
    if settings.protect:
        lines.append(
            f"Protected paths: {', '.join(settings.protect)}. The files there are the user's: "
            "hames refuses or undoes your changes to them, and reports them. You may add new "
            "files there, such as tests."
        )
    if settings.protect and settings.gates:
        allowed = f", other than {', '.join(settings.may_change)}" if settings.may_change else ""
        rule = (
            "A pass counts only if the protected tests really ran, and pass without your new files "
            "under the protected paths and without your changes to test settings"
            if settings.evidence
            else "Protected tests do not count as passed if you add or change a conftest.py, test "
            "settings (as in pytest.ini) or the script that runs them"
        )
        lines.append(
            f"{rule}{allowed}. If the task needs more, leave them failing and say so in your "
            "answer: only the user can allow it, with --set may_change=FILE."
        )
    return " ".join(lines)


def refused(changes: Sequence[Change], *, gates: bool) -> str:
    fixtures = " A file that the gates write too is yours to write once they have run."
    return (
        f"hames refused a change to the user's protected files, which are as they were: "
        f"{listed(changes)}. {_what_to_do(changes[0].path)}{fixtures if gates else ''}"
    )


def undone(review: Review) -> str:
    kept = f" The changed versions are in {review.kept}." if review.kept else ""
    return (
        f"hames undid a change to the user's protected files, and reports it as tampering: "
        f"{listed(review.undone)}.{kept} {_what_to_do(review.undone[0].path)}"
    )


def rebuilt(paths: Sequence[str]) -> str:
    return (
        f"These protected files are ignored by git, so hames let you write them: {_some(paths)}. "
        "It puts them back before the gates run."
    )


def doubted_for_model(changes: Sequence[Change]) -> str:
    return (
        f"Protected files changed, and hames cannot tell whether by you or by the user: "
        f"{listed(changes)}. The gates must pass both with these changes and without them."
    )


def adopted_for_model(changes: Sequence[Change]) -> str:
    return f"The user changed protected files: {listed(changes)}. They count as they are now."


# For the user


def adopted(changes: Sequence[Change]) -> str:
    return f"Your changes to protected files now count: {listed(changes)}."


def added(paths: Sequence[str]) -> str:
    if not paths:
        return "The agent no longer has files of its own under the protected paths."
    return f"The agent added under the protected paths: {_some(paths)}."


def copied(folder: Path) -> str:
    return (
        "A new protected file that appears during a cell or a gate is taken for the agent's. In "
        f"case one was yours, each version is copied to {folder}."
    )


def outputs_reset(review: Review) -> str:
    kept = f" The rebuilt ones are in {review.kept}." if review.kept else ""
    paths = [change.path for change in review.undone]
    return f"Put back for the gates, as protected files that git ignores: {_some(paths)}.{kept}"


def doubted(review: Review) -> str:
    why = review.problem or "hames cannot tell whether you or the agent changed them."
    earlier = f" Their earlier versions are in {review.earlier}." if review.earlier else ""
    return (
        f"Protected files changed, and stay as they are: {listed(review.doubted)}. {why}{earlier}"
    )


def still_doubtful(paths: Sequence[str]) -> str:
    return (
        f"The gates must pass both with and without the changes to {_some(paths)}. If a change is "
        f"yours, save that file again while the agent is at rest, or pass {allow(paths[0])}."
    )


def passed_in_doubt(paths: Sequence[str]) -> str:
    return (
        f"Protected files differ from your last version, perhaps by the agent's doing: "
        f"{_some(paths)}. The gates passed with both versions. Read those changes."
    )
