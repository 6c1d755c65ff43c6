"""A lab trial's transcript, headed by its task and its grade."""

from hames.lab.ledger import Run
from hames.lab.trials import Trial
from hames.lab.verdicts.page import outcome_of
from hames.ui.html.page import Outcome, page
from hames.ui.html.record import read_tree
from hames.wire.text import clip

_WORDS = {"right": "right", "wrong": "wrong", "partly": "partly right"}
_TONES = {"right": "good", "wrong": "bad", "scored": ""}


def transcript(run: Run, trial: Trial, unbounded: bool) -> str:
    agents = read_tree(run.home, trial.session, None)
    score, kind = outcome_of(trial, unbounded)
    if trial.failure:
        score = f"none: the {trial.failure} failed"
    elif kind in _WORDS:
        score = f"{score}, {_WORDS[kind]}"
    about_the_end = "Why it ended, and any grader's output"
    texts = {
        "Task": next((clip(b.text, 4000) for b in agents[0].blocks if b.kind == "user"), ""),
        "Expected answer": trial.expected,
        "Reply": trial.reply or f"(none; the agent ended with the status {trial.status})",
        "Grader's output" if trial.status == "done" else about_the_end: trial.detail,
        "In the environment": "\n".join(
            f"{name}: {value:g}" for name, value in trial.figures.items()
        ),
        "Learned in this trial": "\n\n".join(
            f"{each.kind}: {each.title}\n{each.text}\n{each.code}".strip() for each in trial.lessons
        ),
        "Tampering": "\n".join(trial.tampering),
    }
    repeat = f", repeat {trial.repeat + 1}" if run.plan.repeats > 1 else ""
    tone = "warning" if trial.tampering else _TONES.get(kind, "warning")
    shown = {name: text for name, text in texts.items() if text}
    return page(agents, Outcome(f"{trial.variant} on {trial.task}{repeat}", score, tone, shown))
