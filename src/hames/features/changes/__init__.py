"""Look at a session's work: its changed files, their diffs, and a review of them.

`rewind` records the changes, and lists them after each turn. `work` reads that record without a
host, `comparing` makes one file's diff, and `review` has a child read them all.
"""

from hames.agent import Hames
from hames.features.changes import review, showing


def setup(hames: Hames) -> None:
    showing.setup(hames)
    review.setup(hames)
