"""What decides a verdict and a promotion. Both are part of an experiment's identity."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from hames.config.fitted import TUNABLE, Tunable
from hames.harness.entries import KINDS, Kind

Share = Annotated[float, Meta(ge=0, lt=1)]
Rise = Annotated[float, Meta(ge=0, le=1e6)]
Unit = Literal["cluster", "task", "trial"]


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    alpha: Annotated[float, Meta(gt=0, le=0.5)] = 0.05  # two-sided, for all variants together
    power: Annotated[float, Meta(ge=0.5, lt=1)] = 0.8  # behind the smallest detectable effect
    margin: Share = 0.05  # scores known to be this close are equivalent
    min_gain: Share = 0.0  # `better` means known to gain more than this
    group_drop: Share = 0.0  # a group may fall by this much without a regression
    tokens: Rise = 0.25  # the rise that needs a gain in score
    tokens_per_point: Rise = 0.15  # the further rise that each 0.01 of gain may cost
    saving: Share = 0.2  # the fall in tokens that counts as cheaper
    unit: Unit = "cluster"  # what counts as independent

    def at_look(self, look: int) -> float:
        """Return the significance level for the nth look at held-out tasks, or alpha for none.

        The levels sum to alpha.
        """
        return self.alpha / (look * (look + 1)) if look else self.alpha


class Promotion(Struct, frozen=True, forbid_unknown_fields=True):
    changeable: tuple[Kind | Tunable, ...] = (*KINDS, *TUNABLE)  # what self-improvement may change
    independent: bool = False  # proposer, owner and approver must differ


def stated(table: Struct) -> dict[str, Any]:
    """Return the fields that are not at their defaults."""
    usual = type(table)()
    return {key: value for key, value in asdict(table).items() if value != getattr(usual, key)}
