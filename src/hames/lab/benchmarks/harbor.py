"""Tasks in Harbor's layout, with this machine in place of the images that they ask for."""

from collections.abc import Iterator

from msgspec.structs import replace

from hames.lab.benchmarks.source import Source
from hames.lab.tasks.folders import NeedsContainer, harbor_task, task_folders
from hames.lab.tasks.readers import Hidden, Item, Note

# Scripts write 0 whenever their test command fails, even if this machine lacks that command. It is
# known by being given a path in /tests; a missing `apt-get` or `curl` may do no harm.
_GRADE = """command_not_found_handle() {
  echo "$1: command not found" >&2
  if [[ $0 == "$HAMES_CHECKS/test.sh" && $* == *"$HAMES_CHECKS"* ]]; then
    echo "$1" > "$HAMES_REWARD.lacks"
  fi
  return 127
}
export -f command_not_found_handle
bash "$HAMES_CHECKS/test.sh"; code=$?
if test -e "$HAMES_REWARD.lacks" && grep -qsx 0 "$HAMES_REWARD"; then
  rm "$HAMES_REWARD"
  echo "The tests did not run. Install $(cat "$HAMES_REWARD.lacks"), and run the experiment again."
fi
exit $code"""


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
            yield replace(harbor_task(folder.resolve(), here=True), command=_GRADE)
        except NeedsContainer as cause:
            yield Note(f"Left out: {folder} needs a container: {cause}. Run it through Harbor.")
