"""The HTML report: one file that loads nothing and runs no script, with transcripts beside it."""

from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from urllib.parse import quote

import msgspec

from hames.config import HamesError, Home
from hames.lab.ledger import Run
from hames.lab.trials import Trial
from hames.lab.verdicts import plots, tables
from hames.lab.verdicts.report import OWN, Report, Section
from hames.wire.text import dollars

Exporter = Callable[[Home, str], str]  # the page of one tree, by its root's id

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { margin-bottom: 0 } h2 { margin-top: 2.5rem; border-bottom: 1px solid #d1d9e0 }
.wide { overflow-x: auto } svg { max-width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { text-align: left; padding: .25rem .9rem .25rem 0; border-bottom: 1px solid #eef1f4;
  white-space: nowrap }
.quiet { color: #59636e } .note { background: #fff8c5; padding: .5rem .8rem; border-radius: 4px }
.better, .right { color: #1a7f37 } .regression, .wrong { color: #cf222e }
.equivalent { color: #0969da } .failed, .partly { color: #9a6700 } summary { cursor: pointer }
td.better, td.regression, td.equivalent, td.inconclusive { font-weight: 600 }
"""
_VERDICTS = ("better", "regression", "equivalent", "inconclusive")


def write_page(path: Path, run: Run, report: Report, export: Exporter) -> None:
    folder = path.with_name(f"{path.stem}-trials")
    links = {}
    folder.mkdir(exist_ok=True)
    for session in filter(None, (trial.session for trial in run.trials.values())):
        try:
            text = export(run.home, session)
        except (HamesError, OSError):
            continue  # it failed before it had a journal
        (folder / f"{session}.html").write_text(text, "utf-8")
        links[session] = quote(f"{folder.name}/{session}.html", errors="surrogateescape")
    path.write_text("\n".join(_page(run, report, links)), "utf-8")


def _page(run: Run, report: Report, links: dict[str, str]) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>{escape(report.name)}</title><style>{_STYLE}</style>"
    cost = "" if report.usage.cost is None else f", {dollars(report.usage.cost)}"
    about = f"Experiment {report.id}, {report.status}. {report.usage.tokens:,} tokens{cost}."
    yield f'<h1>{escape(report.name)}</h1><p class="quiet">{escape(about)}</p>'
    yield from (f'<p class="note">{escape(note)}</p>' for note in report.notes)
    for section in report.sections:
        yield from _section(section, report)
        yield from _trials(run, section, links)
    yield "<h2>What was fixed before the run</h2>"
    limits = ", ".join(f"{k} = {v:g}" for k, v in msgspec.structs.asdict(report.thresholds).items())
    facts = {"thresholds": limits, "task files": ", ".join(report.sources)} | report.identity
    yield _table(([], [list(pair) for pair in facts.items()]))
    yield "</html>"


def _section(section: Section, report: Report) -> Iterator[str]:
    yield f"<h2>{escape(tables.heading(section, report.repeats))}</h2>"
    yield _table(tables.variants_table(section, report))
    yield (
        '<p class="quiet">best@1 is the mean score; best@k takes the best of each task\'s repeats. '
        "sd is the spread of the score over repeats. “detects” is the smallest gain that this "
        "sample would probably have shown. Failed trials are the provider's or the machine's.</p>"
    )
    yield f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in tables.remarks(section))}</ul>"
    for title, figure in (
        ("Against the baseline", plots.forest(section, report.thresholds.margin)),
        ("Score against cost", plots.score_against_cost(section)),
    ):
        if figure:
            yield f'<h3>{title}</h3><div role="img" aria-label="{title}">{figure}</div>'
    for title, table in (
        ("Model or harness?", tables.grid_table(section)),
        ("By group", tables.groups_table(section)),
    ):
        if table[1]:
            yield f"<h3>{title}</h3>{_table(table)}"


def _trials(run: Run, section: Section, links: dict[str, str]) -> Iterator[str]:
    plan = run.plan
    tasks = [task for task in plan.tasks if (task.public or OWN) == section.set]
    yield f"<h3>Trials</h3><details{' open' if len(tasks) <= 100 else ''}>"
    yield '<summary class="quiet">Each score links to its transcript.</summary><div class="wide">'
    yield "<table><tr>"
    yield from (f"<th>{escape(name)}</th>" for name in ("task", "group", *plan.variants))
    for task in tasks:
        yield f"<tr><td>{escape(task.id)}</td><td>{escape(task.group)}</td>"
        for name in plan.variants:
            trials = (run.trials.get((name, task.id, repeat)) for repeat in range(plan.repeats))
            yield f"<td>{' '.join(_trial(trial, links) for trial in trials)}</td>"
    yield "</table></div></details>"


def _trial(trial: Trial | None, links: dict[str, str]) -> str:
    if not trial:
        return '<span class="quiet" title="not run">–</span>'
    kind = {None: "failed", 0: "wrong", 1: "right"}.get(trial.score, "partly")  # type: ignore[arg-type]
    text = (
        "failed" if trial.score is None else f"{trial.score:.2g}" + ("!" if trial.tampering else "")
    )
    about = escape("; ".join((*trial.tampering, trial.reply or trial.detail))[:300])
    link = f' href="{links[trial.session]}"' if trial.session in links else ""
    return f'<a class="{kind}" title="{about}"{link}>{text}</a>'


def _table(table: tables.Table) -> str:
    def cell(text: str) -> str:
        kind = text if text in _VERDICTS else "regression" if text.endswith(") fell") else ""
        return f'<td class="{kind}">{escape(text)}</td>'

    head = "".join(f"<th>{escape(text)}</th>" for text in table[0])
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in table[1])
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'
