"""What a trial's agents learned. It is read once, before the trial's home is discarded."""

from hames.agent import Tree
from hames.harness import Harness
from hames.lab.environments import Lesson


def lessons_of(tree: Tree) -> tuple[Lesson, ...]:
    """List the entries that were written and are in force or proposed. Quarantined ones are not."""
    store = Harness(tree.home, tree.project, tree=tree.folder.root, env=tree.env)
    waiting = (change for change in store.pending() if change.status == "pending")
    found: dict[tuple[str, ...], bool] = {}
    for entry in (*store.list("session"), *(change.after for change in waiting if change.after)):
        text = "\n".join(filter(None, (entry.description, entry.content)))
        key = entry.kind, entry.title, text, entry.code
        found[key] = found.get(key, False) or entry.scope != "session"
    return tuple(
        Lesson(kind, title, text, code, proposed)
        for (kind, title, text, code), proposed in found.items()
    )
