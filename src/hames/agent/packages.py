"""What a session's kernel can import beyond hames's own packages."""

from functools import partial

from hames.agent.session import Session
from hames.config import project_root
from hames.kernel import InstallFailed, PackageStore


def store_of(session: Session) -> PackageStore:
    tree = session.tree
    return PackageStore(
        tree.home, tree.env, tree.settings, tree.launcher, project_root(tree.project)
    )


def inherited(session: Session) -> list[str]:
    """The %pip folders of its ancestors. A child's is left out: it may have fewer rights."""
    ancestors = list(session.lineage())[1:]
    return [str(session.tree.folder.scratch(each.id) / "packages") for each in ancestors]


async def install(session: Session, module: str) -> None:
    assert session.kernel.policy
    progress = partial(session.show, "progress")
    try:
        await store_of(session).install(
            module, session.kernel.policy, session.tree.redactor, progress
        )
    except InstallFailed as error:
        session.notice(f"{error} The installer said: {error.said}", "warning")
        raise
