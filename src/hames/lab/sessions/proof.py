"""Design the experiment that tries a waiting change on the tasks from sessions."""

import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from hames.config import HamesError, UsageError, override
from hames.harness import Change, person
from hames.journal import Folder
from hames.lab.experiment import Experiment, baseline_on
from hames.lab.ledger import Ledger, Run
from hames.lab.prepare import Prepared, prepare
from hames.lab.sessions.building import SessionSet
from hames.lab.sessions.requests import Request, origins_of
from hames.lab.sessions.writing import settings_of
from hames.lab.states import PENDING, named_state
from hames.lab.tasks import digest
from hames.lab.terms import review
from hames.lab.thresholds import Thresholds
from hames.lab.user import User, as_plain, not_default
from hames.wire.text import counted

VARIANT = "with-change"
_OF_THE_MODEL = {"model", "base_url", "context_window", "tool_mode", "thinking", "extra_body"}
_OF_THE_MODEL |= {"max_output_tokens", "providers", "prices"}


def waiting_changes(user: User, name: str) -> list[Change]:
    """Find the changes that `name` stands for: `pending`, or the id of a change or a batch."""
    waiting = user.harness().pending()
    if name == PENDING and not any(c.status == "pending" and c.scope != "session" for c in waiting):
        raise UsageError(
            f"No change waits for review in {user.cwd}. An agent proposes one when it keeps a "
            "lesson for the project. Without --prove, this command only makes the tasks."
        )
    if not (ids := named_state(name, user).changes):
        raise UsageError(f"{name} is no waiting change. `hames harness review` lists them.")
    found = [change for change in waiting if change.id in ids]
    if own := [change.id for change in found if change.scope == "session"]:
        raise UsageError(
            f"{own[0]} would change only its own session, so other sessions cannot prove it. "
            f"Decide on it with `hames harness approve {own[0]}` or `reject`."
        )
    return found


def learned_from(
    user: User, changes: Sequence[Change], requests: Sequence[Request], made: SessionSet
) -> dict[str, str]:
    """Return the tasks that cannot test these changes, each with the reason."""
    found: dict[str, str] = {}
    for change in changes:
        _require_other_tasks(user, change, made)
        sources = {change.tree, *(each.session for each in change.evidence)} - {""}
        sources.update(*(origins_of(Folder.of(user.home, each)) for each in list(sources)))
        taught = [each for each in requests if sources & {each.session, *each.origins}]
        clusters = {made.tasks[each.id].cluster for each in taught if each.id in made.tasks}
        other_words = [each.words for each in taught if each.id not in made.tasks]
        for request in (each for each in requests if each.id in made.tasks):
            if request.session in sources:
                found[request.id] = f"{change.id} was learned from this session"
            elif sources.intersection(request.origins):
                found[request.id] = f"it is a fork of a session that {change.id} was learned from"
            elif made.tasks[request.id].cluster in clusters or request.words in other_words:
                found.setdefault(request.id, f"it repeats a request that taught {change.id}")
    return found


def _require_other_tasks(user: User, change: Change, made: SessionSet) -> None:
    tried = set[str]()
    with suppress(HamesError):  # its record may have been deleted
        if change.experiment:
            tried = {task.id for task in Ledger(user.home).plan_of(change.experiment).tasks}
    if not tried.isdisjoint(made.tasks):
        raise UsageError(
            f"`hames improve` learned {change.id} from these tasks, and has tested it on those "
            f"that it held out. Apply it with `hames lab promote {change.experiment}`."
        )


def with_model(flags: Mapping[str, Any], request: Request, user: User) -> dict[str, Any]:
    """Add the model that this request ran with, unless the flags name one."""
    if "model" in flags:
        return dict(flags)
    own = not_default(as_plain(settings_of(request, user)), sorted(_OF_THE_MODEL))
    return override(own, flags)


def design(
    user: User,
    made: SessionSet,
    ids: set[str],
    change: str,
    flags: Mapping[str, Any],
    repeats: int | None,
    limit: int,
) -> tuple[Experiment, Prepared]:
    experiment, tasks = baseline_on([str(made.folder)], flags, repeats)
    experiment = replace(experiment, name="sessions", variants={VARIANT: {"harness": change}})
    # A rule picks these tasks, and not a person. So the terms of a promotion name that rule, and
    # a new session needs no new approval.
    tasks = replace(tasks.only(ids), part_of=digest(["sessions", str(user.cwd), limit]))
    return experiment, prepare(experiment, tasks, user)


def too_few(prepared: Prepared | None, clusters: int, changes: int) -> str:
    """Say why not even a clean sweep would prove anything, or return ""."""
    from hames.lab.verdicts.power import reach_of  # it needs the `lab` extra

    # The lab would judge a single task over its repeats, which says nothing of other work.
    if prepared and clusters > 1 and all(each.possible for each in reach_of(prepared.plan)):
        return ""
    needed = max(math.ceil(math.log2(2 / Thresholds().alpha)), clusters + 1)
    advice = " Or name one change, as each rules out its own session." if changes > 1 else ""
    return (
        f"There are too few sessions to show anything: {counted(clusters, 'independent request')} "
        f"can test this, and it takes at least {needed}. Come back after more gated work.{advice}"
    )


def commands_to_apply(user: User, run: Run) -> list[str]:
    commands = [f"hames lab promote {run.id}"]
    if review(Ledger(user.home), run).changed:
        commands.insert(0, f"hames lab approve {run.id} --approver {shlex.quote(person(user.env))}")
    return commands
