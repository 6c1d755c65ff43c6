"""The report's lead: what is the model's doing, and what is the harness's."""

from hames.lab.experiment import BASELINE
from hames.lab.verdicts.judge import WORDS
from hames.lab.verdicts.report import Section, Split, VariantResult
from hames.lab.verdicts.tables import signed
from hames.wire.text import counted, first_few

Families = dict[str, dict[str, VariantResult]]
_ONE = {"regression": "is a regression"}
_SEVERAL = {"regression": "are regressions"}


def families(section: Section) -> Families:
    """Group the variants by what their verdict is about, under a title for each."""
    found: Families = {"Model": {}}
    for name, each in section.variants.items():
        if name == BASELINE:
            continue
        if each.against != BASELINE:
            title = f"Harness, on {each.against}"
        elif "model" in each.factors:
            title = "Model" if each.factors == ("model",) else "Model and harness at once"
        elif section.grid:
            title = "Harness, on the baseline's model"
        else:
            title = "Harness" if each.factors else "Other"
        found.setdefault(title, {})[name] = each
    return {title: members for title, members in found.items() if members}


def answer(section: Section) -> list[str]:
    """Return the result in a few sentences."""
    lines = [f"{title}: {_outcomes(members)}." for title, members in families(section).items()]
    judged = [split for split in section.grid if split.total.delta is not None]
    if judged:
        lines.append(_parts(max(judged, key=_harness_share)))
    return lines


def _outcomes(members: dict[str, VariantResult]) -> str:
    said = []
    for word in WORDS:
        names = [_figure(name, each) for name, each in members.items() if each.word == word]
        if len(names) == 1:
            said.append(f"{names[0]} {_ONE.get(word, f'is {word}')}")
        elif names:
            many = len(names) > 3 and word in ("equivalent", "inconclusive")
            which = counted(len(names), "variant") if many else first_few(names, 5)
            said.append(f"{which} {_SEVERAL.get(word, f'are {word}')}")
    return "; ".join(said)


def _figure(name: str, result: VariantResult) -> str:
    if not (found := result.comparison) or found.delta is None:
        return name
    rise = found.token_change or 0
    tokens = f", ×{1 + rise:.2g} tokens" if rise < 9 else f", ×{1 + rise:.0f} tokens"
    return f"{name} ({signed(found.delta)}{tokens if 'tokens' in found.reason else ''})"


def _harness_share(split: Split) -> float:
    return abs(split.by_harness.delta or 0) + abs(split.interaction.delta or 0)


def _parts(split: Split) -> str:
    model, harness, both = (
        signed(e.delta) for e in (split.by_model, split.by_harness, split.interaction)
    )
    return (
        f"Of the {signed(split.total.delta)} that {split.model} and {split.harness} make together, "
        f"{model} is the model's, {harness} the harness's, and {both} comes only from both."
    )
