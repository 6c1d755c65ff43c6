"""nDCG, as trec_eval defines it: a gain counts as it is, over the log of its rank."""

import math
from collections.abc import Iterable, Mapping, Sequence


def ndcg(ranked: Sequence[str], gains: Mapping[str, float], cut: int) -> float:
    best = _discounted(sorted(gains.values(), reverse=True)[:cut])
    return _discounted(gains.get(name, 0) for name in ranked[:cut]) / best if best else 0.0


def _discounted(gains: Iterable[float]) -> float:
    return sum(max(gain, 0) / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
