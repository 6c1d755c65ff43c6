"""One trial, from its order to its score, and the places where trials run.

`worker` takes an `Order` through `site` (its folders), `native` or `foreign` (the agent) and
`grading`. `local` runs workers as processes here, and `cluster` as actors on Ray.
"""

from hames.lab.trials.order import Finished, Key, OnSpend, Order, Pool, Trial

__all__ = ["Finished", "Key", "OnSpend", "Order", "Pool", "Trial"]
