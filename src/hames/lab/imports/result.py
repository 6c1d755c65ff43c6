"""One trial's result, as every reader gives it."""

from msgspec import Struct

from hames.lab.trials.spec import Failure
from hames.models import Usage


class Result(Struct, kw_only=True):
    where: str  # its file and line, for messages
    job: str  # the name of its file or folder, which tells variants apart if nothing else does
    variant: str = ""  # its name, if it was given one
    harness: str = ""
    model: str = ""
    setup: str = ""  # a digest of whatever else was configured
    task: str
    checksum: str = ""  # of the task's content
    group: str = ""
    cluster: str = ""
    set: str = ""
    repeat: str = ""  # its label, if it has one
    score: float | None
    is_share: bool = False  # of the highest score, as a percentage or a word such as `pass` is
    failure: Failure = ""  # why it has no score
    status: str = "done"
    detail: str = ""
    usage: Usage | None = None
    cost: float | None = None  # for a trial whose tokens are unknown, and so has no `usage`
    seconds: float = 0.0
    note: str = ""  # for the report, on how its source was read
    is_total: bool = False  # a table's row that sums others up, and is no trial
    named_like_total: bool = False
