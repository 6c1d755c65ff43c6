"""Put a rewind's report into words, for the command line and the terminal UI."""

from hames.features.rewind.rewinding import Report
from hames.workspace.diff import quoted

_MOST_NAMED = 20  # paths for one reason
_REASONS = {
    "others": "Left alone, as you or another session changed them",
    "both": "Left alone, as you or another session changed them on top of this one's changes",
    "unsure": "Left alone, as it is not known who changed them",
    "blocked": "Not restored, as someone else's file or folder is in the way",
    "large": "Changed, but too large for a checkpoint (checkpoint_file_size)",
    "unsaved": "Not restored, as no checkpoint holds the earlier version",
    "ignored": "Changed, but ignored, so no checkpoint holds them",
    "unchecked": "Ignored, and too large to check for changes",
    "repository": "Made or deleted since, but no checkpoint holds a git repository",
}


def preview_lines(report: Report, root: str) -> list[str]:
    """Describe the parts of a rewind preview that its patch does not show."""
    lines = [f"The files would not be rewound. {report.refusal}"] if report.refusal else []
    removed = set(report.removed)
    heads = {line for line in report.diff.split("\n") if line.startswith("diff --git ")}
    unshown = [
        path
        for path in report.changed
        if f"diff --git {quoted(f'a/{path}')} {quoted(f'b/{path}')}" not in heads
    ]
    for verb, gone in (("removed", True), ("restored", False)):
        if paths := [path for path in unshown if (path in removed) == gone]:
            lines.append(f"Would be {verb} whole: {_named(paths)}")
    lines += _remarks(report, root)
    return lines if lines or report.diff else ["No file has changed."]


def outcome(report: Report, root: str, scope: str, number: int) -> list[str]:
    """Describe a finished rewind: what it skipped, where it kept old files, and its result."""
    lines = _remarks(report, root)
    if report.kept:
        lines.append(f"What was replaced or removed is kept in {report.kept}")
    if not (report.refusal or report.skipped):
        what = {"both": "files and conversation are", "files": "files are"}.get(scope)
        return [*lines, f"The {what or 'conversation is'} back at checkpoint {number}."]
    if report.refusal:
        lines.append(f"The files were not rewound. {report.refusal}")
    else:
        count = len(report.skipped)
        differ = "1 path still differs" if count == 1 else f"{count} paths still differ"
        lines.append(f"{differ} from checkpoint {number}.")
    return lines + [f"The conversation was rewound to checkpoint {number}."] * (scope != "files")


def _remarks(report: Report, root: str) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for path, reason in report.skipped.items():
        by_reason.setdefault(reason, []).append(path)
    lines = [f"{_REASONS.get(why, why)}: {_named(paths)}" for why, paths in by_reason.items()]
    if by_reason.keys() & {"both", "unsure"}:
        lines.append(
            f"`hames rewind {root} NUMBER` with --force, or /rewind force, rewinds those that "
            "this session may have changed."
        )
    return lines + report.notes


def _named(paths: list[str]) -> str:
    named = ", ".join(map(quoted, paths[:_MOST_NAMED]))
    more = len(paths) - _MOST_NAMED
    return f"{named} and {more:,} more (--json lists all)" if more > 0 else named
