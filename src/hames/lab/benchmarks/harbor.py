"""Tasks in Harbor's layout, with this machine in place of the images that they ask for."""

from collections.abc import Iterator

from hames.lab.benchmarks.source import Source
from hames.lab.tasks.folders import NeedsContainer, harbor_task, task_folders
from hames.lab.tasks.readers import Hidden, Item, Note


def read(source: Source) -> Iterator[Item]:
    yield Note(
        f"The tasks in {source.path} run on this machine, with its software in place of their "
        "images'. Their scores are not comparable with Harbor's."
    )
    for folder, reader in task_folders(source.path):
        if reader is not harbor_task or not source.wants({"id": folder.name}):
            continue
        yield Hidden(folder.resolve())
        try:
            yield harbor_task(folder.resolve(), here=True)
        except NeedsContainer as cause:
            yield Note(f"Left out: {folder} needs a container: {cause}. Run it through Harbor.")
