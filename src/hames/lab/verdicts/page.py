"""The HTML report: one file that loads nothing and runs no script, with transcripts and
figures in folders beside it.
"""

from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from urllib.parse import quote

import msgspec

from hames.config import HamesError
from hames.lab.ledger import Run
from hames.lab.trials import Trial
from hames.lab.verdicts import plots, tables
from hames.lab.verdicts.answer import answer, families
from hames.lab.verdicts.judge import WORDS
from hames.lab.verdicts.report import Report, Section
from hames.wire.text import dollars

# It returns a trial's transcript, and is told if the score is unbounded.
Exporter = Callable[[Run, Trial, bool], str]

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { margin-bottom: 0 } h2 { margin-top: 2.5rem; border-bottom: 1px solid #d1d9e0 }
.wide { overflow-x: auto } svg { max-width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { text-align: left; padding: .25rem .9rem .25rem 0; border-bottom: 1px solid #eef1f4;
  white-space: nowrap }
td.why { white-space: normal; min-width: 16rem } figure { margin: 1rem 0 }
.answer { font-size: 1.1rem; margin: .3rem 0 } figcaption { font-size: 13px; color: #59636e }
.quiet { color: #59636e } .note { background: #fff8c5; padding: .5rem .8rem; border-radius: 4px }
.better, .cheaper, .right { color: #1a7f37 } .regression, .wrong { color: #cf222e }
.equivalent { color: #0969da } .failed, .partly { color: #9a6700 } summary { cursor: pointer }
td.better, td.cheaper, td.regression, td.equivalent, td.inconclusive { font-weight: 600 }
"""


def write_page(path: Path, run: Run, report: Report, export: Exporter) -> None:
    folder = path.with_name(f"{path.stem}-trials")
    links = {}
    unbounded = {task.id for task in run.plan.tasks if task.unbounded}
    for trial in (trial for trial in run.trials.values() if trial.session):
        try:
            text = export(run, trial, trial.task in unbounded)
        except (HamesError, OSError):
            continue  # it failed before it had a journal
        folder.mkdir(exist_ok=True)
        (folder / f"{trial.session}.html").write_text(text, "utf-8")
        links[trial.session] = quote(
            f"{folder.name}/{trial.session}.html", errors="surrogateescape"
        )
    figures = write_figures(path.with_name(f"{path.stem}-figures"), report)
    path.write_text("\n".join(_page(run, report, figures, links)), "utf-8")


def write_figures(folder: Path, report: Report) -> dict[str, list[plots.Drawing]]:
    """Write each figure as an SVG file, and return them by section."""
    found = {section.set: plots.drawings(section, report) for section in report.sections}
    for figures in found.values():
        plots.save(folder, figures)
    return found


def page_head(title: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )


def _page(
    run: Run, report: Report, figures: dict[str, list[plots.Drawing]], links: dict[str, str]
) -> Iterator[str]:
    yield page_head(report.name)
    cost = "" if report.usage.cost is None else f", {dollars(report.usage.cost)}"
    about = f"Experiment {report.id}, {report.status}. {report.usage.tokens:,} tokens{cost}."
    yield f'<h1>{escape(report.name)}</h1><p class="quiet">{escape(about)}</p>'
    yield from (f'<p class="note">{escape(note)}</p>' for note in report.notes)
    for section in report.sections:
        yield from _section(section, report, figures[section.set])
        yield from _trials(run, section, links)
    yield "<h2>What was fixed before the run</h2>"
    limits = ", ".join(f"{k} = {v}" for k, v in msgspec.structs.asdict(report.thresholds).items())
    facts = {"thresholds": limits, "task files": ", ".join(report.sources)} | report.identity
    yield table_html(([], [list(pair) for pair in facts.items() if pair[1]]), wraps=True)
    reported = report.model_versions.items()
    if rows := [[model, f"{n:,}", name] for model, each in reported for name, n in each.items()]:
        yield "<h3>What the servers reported</h3>"
        yield table_html((["model", "calls", "version"], rows))
    yield "</html>"


def _section(section: Section, report: Report, figures: list[plots.Drawing]) -> Iterator[str]:
    yield f"<h2>{escape(tables.heading(section, report.repeats))}</h2>"
    yield from (f'<p class="answer">{escape(line)}</p>' for line in answer(section))
    if families(section).keys() == {"Harness"}:
        yield '<p class="quiet">All variants ran one model, so no difference is the model\'s.</p>'
    lead = 1 + bool(section.grid)
    yield from map(figure_html, figures[:lead])
    if (verdicts := tables.verdicts_table(section))[1]:
        yield f"<h3>Verdicts</h3>{table_html(verdicts, wraps=True)}"
    yield from map(figure_html, figures[lead:])
    yield f"<h3>The numbers</h3>{table_html(tables.variants_table(section, report))}"
    yield (
        '<p class="quiet">best@1 is the mean score; best@k takes the best of each task\'s repeats. '
        "sd is the spread of the score over repeats. “detects” is the smallest gain that this "
        "sample would probably have shown. Failed trials are the provider's or the machine's.</p>"
    )
    yield f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in tables.remarks(section))}</ul>"
    for title, table in (
        ("By group", tables.groups_table(section)),
        ("In the environments", tables.measures_table(section)),
        ("Features used: in how many trials, and (how often)", tables.features_table(section)),
    ):
        if table[1]:
            yield f"<h3>{title}</h3>{table_html(table)}"


def figure_html(figure: plots.Drawing) -> str:
    picture = f'<div role="img" aria-label="{figure.title}">{figure.svg}</div>'
    caption = f"<figcaption>{escape(figure.caption)}</figcaption>"
    return f"<h3>{figure.title}</h3><figure>{picture}{caption}</figure>"


def _trials(run: Run, section: Section, links: dict[str, str]) -> Iterator[str]:
    plan = run.plan
    tasks = plan.sets()[section.set]
    about = "Each score links to its transcript." if links else "Each trial's score."
    yield f"<h3>Trials</h3><details{' open' if len(tasks) <= 100 else ''}>"
    yield f'<summary class="quiet">{about}</summary><div class="wide"><table><tr>'
    yield from (f"<th>{escape(name)}</th>" for name in ("task", "group", *plan.variants))
    for task in tasks:
        yield f"<tr><td>{escape(task.id)}</td><td>{escape(task.group)}</td>"
        for name in plan.variants:
            trials = (run.trials.get((name, task.id, repeat)) for repeat in range(plan.repeats))
            yield f"<td>{' '.join(_trial(trial, links, task.unbounded) for trial in trials)}</td>"
    yield "</table></div></details>"


def outcome_of(trial: Trial, unbounded: bool) -> tuple[str, str]:
    """Return a trial's score as text, and its kind: right, wrong, partly, scored or failed."""
    if trial.score is None:
        return "failed", "failed"
    if unbounded:
        return f"{trial.score:,.6g}", "scored"
    return f"{trial.score:.2g}", {0.0: "wrong", 1.0: "right"}.get(trial.score, "partly")


def _trial(trial: Trial | None, links: dict[str, str], unbounded: bool) -> str:
    if not trial:
        return '<span class="quiet" title="not run">–</span>'
    text, kind = outcome_of(trial, unbounded)
    about = escape("; ".join((*trial.tampering, trial.reply or trial.detail))[:300])
    link = f' href="{links[trial.session]}"' if trial.session in links else ""
    return f'<a class="{kind}" title="{about}"{link}>{text}{"!" if trial.tampering else ""}</a>'


def table_html(table: tables.Table, *, wraps: bool = False) -> str:
    """With `wraps`, the last column is prose."""

    def cell(text: str, is_last: bool) -> str:
        kind = text if text in WORDS else "regression" if text.endswith(") fell") else ""
        kind = "why" if wraps and is_last else "quiet" if text == "never" else kind
        return f'<td class="{kind}">{escape(text)}</td>'

    head = "".join(f"<th>{escape(text)}</th>" for text in table[0])
    rows = ("".join(cell(text, n == len(row)) for n, text in enumerate(row, 1)) for row in table[1])
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'
