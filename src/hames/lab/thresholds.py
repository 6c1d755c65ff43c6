"""What decides a verdict. It is part of an experiment's identity, so it is fixed before the run."""

from typing import Annotated

from msgspec import Meta, Struct

Share = Annotated[float, Meta(ge=0, lt=1)]


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    alpha: Annotated[float, Meta(gt=0, le=0.5)] = 0.05  # two-sided, for all variants together
    power: Annotated[float, Meta(ge=0.5, lt=1)] = 0.8  # behind the smallest detectable effect
    margin: Share = 0.05  # scores known to be this close are equivalent
    min_gain: Share = 0.0  # `better` means known to gain more than this
    group_drop: Share = 0.0  # a group may fall by this much without a regression
    tokens: Annotated[float, Meta(ge=0, le=1e6)] = 0.25  # the rise that needs a gain in score

    def at_look(self, look: int) -> float:
        """Return the significance level for the nth look at held-out tasks.

        The levels sum to alpha.
        """
        return self.alpha / (look * (look + 1))
