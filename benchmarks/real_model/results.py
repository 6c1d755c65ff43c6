"""The results file, and the report on it.

JSON Lines: the conditions of the race, then one line for each trial that has a score.
"""

import contextlib
import json

import numpy as np
from harnesses import ABLATIONS, NAMES, RIVALS

from hames.config import UsageError
from hames.lab.plan import TaskFacts
from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.estimate import estimate
from hames.lab.verdicts.judge import judge
from hames.lab.verdicts.sample import Arm, layout_of

VERSION = 1
LEAST_SCORE, LEAST_RATIO = 0.6, 2


class Results:
    def __init__(self, path):
        self.path, records = path, []
        for line in path.read_text().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # torn by a kill; its trial is run again
                records.append(json.loads(line))
        self.conditions = records[0] if records else None
        if records and self.conditions.get("version") != VERSION:
            raise UsageError(f"{path} is not a results file of version {VERSION}.")
        self.trials = {(each["harness"], each["task"]): each for each in records[1:]}

    def begin(self, conditions):
        conditions = {"version": VERSION} | conditions
        if not self.conditions:
            self.conditions = conditions
            self._append(conditions)
        elif changed := [key for key in conditions if conditions[key] != self.conditions.get(key)]:
            raise UsageError(f"{self.path} has other {', '.join(changed)}. Name a new file.")

    def require_build(self, name, build):
        """hames and its ablations must all be one build, and a rival too."""
        kin = {name} if name in RIVALS else set(NAMES) - set(RIVALS)
        if other := {t["build"] for t in self.trials.values() if t["harness"] in kin} - {build}:
            raise UsageError(
                f"{self.path} has trials of {name} {other.pop()}, and this is {build}. "
                "Go back to that, or name a new file."
            )

    def add(self, trial):
        self.trials[trial["harness"], trial["task"]] = trial
        self._append(trial)

    def _append(self, record):
        is_torn = self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n")
        with self.path.open("a") as file:
            file.write("\n" * is_torn + json.dumps(record) + "\n")


def report(results):
    """Markdown. A trial that is still to run can hold a verdict back, and never gives one."""
    if not results.trials:
        raise UsageError(f"{results.path} has no trial.")
    tasks = [TaskFacts(*facts, "") for facts in results.conditions["tasks"]]
    layout, limits = layout_of(tasks), Thresholds()
    present = [name for name in NAMES if any(key[0] == name for key in results.trials)]
    arms = {name: _arm(results, name, tasks) for name in ("hames", *present)}
    rows = [_row(results, name, arms[name], layout) for name in present]
    head = ["harness", "build", "solved", "95% interval", *layout.groups]
    parts = [_table([*head, "tokens a task", "of those written", "requests", "cut short"], rows)]
    rivals = {
        name: judge(arms[name], {"hames": arms["hames"]}, layout, limits)["hames"]
        for name in RIVALS
        if name in arms
    }
    ablations = {name: arms[name] for name in ABLATIONS if name in arms}
    against = judge(arms["hames"], ablations, layout, limits) if ablations else {}
    for title, judged in (("hames against", rivals), ("against hames", against)):
        if judged:
            rows = [[name, *_comparison(each)] for name, each in judged.items()]
            parts.append(_table([title, "difference", "95% interval", "verdict"], rows))
    parts.append(_thresholds(arms, rivals))
    if estimated := sum(trial["estimated"] for trial in results.trials.values()):
        parts.append(f"The tokens of {estimated} requests are estimates.")
    return "\n\n".join(parts)


def _arm(results, name, tasks):
    trials = [results.trials.get((name, task.id)) for task in tasks]
    pairs = [(t["score"], t["read"] + t["written"]) if t else (np.nan, np.nan) for t in trials]
    return Arm(*np.array(pairs, float).T[:, :, None])


def _row(results, name, arm, layout):
    trials, scores = [t for t in results.trials.values() if t["harness"] == name], arm.scores[:, 0]
    low, high = estimate(scores, layout.clusters, 0, 1).interval(Thresholds().alpha)
    solved = f"{np.nansum(scores):.0f} of {len(trials)} ({np.nanmean(scores):.0%})"
    solved += f", {left} to run" if (left := len(scores) - len(trials)) else ""
    return [
        *(name, trials[0]["build"], solved, f"{low:.0%} to {high:.0%}"),
        *(f"{np.nansum(scores[rows]):.0f}" for rows in layout.groups.values()),
        f"{np.nanmean(arm.tokens):,.0f}",
        f"{np.mean([t['written'] for t in trials]):,.0f}",
        f"{np.mean([t['requests'] for t in trials]):.1f}",
        str(sum(t["status"] != "ended" for t in trials)),
    ]


def _comparison(judged):
    low, high = judged.interval
    delta = "" if judged.delta is None else f"{judged.delta:+.2f}"
    return [delta, f"{low:+.2f} to {high:+.2f}", f"`{judged.verdict}`: {judged.reason}"]


def _thresholds(arms, rivals):
    """Every trial that is still to run is taken to go against hames."""
    ours = arms["hames"].filled(0).scores
    met = {f"hames solves at least {LEAST_SCORE:.0%}": ours.mean() >= LEAST_SCORE}
    for name in RIVALS:
        met[f"at least {LEAST_RATIO} times as many as {name}, and `better`"] = (
            name in rivals
            and rivals[name].verdict == "better"
            and ours.sum() >= LEAST_RATIO * arms[name].filled(1).scores.sum()
        )
    return _table(["threshold", "met"], [[text, "yes" if ok else "no"] for text, ok in met.items()])


def _table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
