"""Put a session's account, and the news of all sessions, into a few lines."""

import shlex
import time

from hames.host.accounts import Account, News
from hames.journal.catalog import Row
from hames.journal.changes import printable
from hames.journal.questions import headline
from hames.journal.tasks import progress_of
from hames.ui.progress import listed
from hames.ui.questions import how_to_answer, question_text
from hames.ui.terminal import count, span
from hames.wire.text import counted, dollars, first_few, one_line


def account_text(account: Account) -> str:
    outcome = "After a scheduled prompt" if account.task_answer else "Outcome"
    lines = [
        f"Session {account.name or account.session}: {_standing(account)}.",
        account.title and f"Task: {one_line(account.title, 200)}",
        account.task_answer and f"Its answer to that: {one_line(account.task_answer, 400)}",
        account.text and f"{outcome}: {one_line(account.text, 400)}",
        *account_facts(account),
        *_next_steps(account),
    ]
    return "\n".join(filter(None, lines))


def account_facts(account: Account) -> list[str]:
    """The task list, the gates, the files, children's unmerged work and the spend."""
    lines = [progress_of(account.tasks), *_gates(account), _files(account)]
    lines += [*(child.text for child in account.unmerged_children), _spend(account)]
    return [line for line in lines if line]


def _standing(account: Account) -> str:
    ago = _ago(account.ended or account.updated)
    match account.status:
        case "asking":
            return "not finished, it waits for your answer"
        case "unfinished":
            return f"not finished, and its host has gone (last active {ago})"
        case "working" if account.outage:
            return f"waiting for its provider ({one_line(account.outage, 200)})"
        case "working" | "new":
            return account.status
        case status:
            return f"{status.replace('_', ' ')}, {ago}"


def _ago(when: float) -> str:
    return f"{span(time.time() - when)} ago"


def _gates(account: Account) -> list[str]:
    lines = []
    if account.gates:
        verdicts = {True: "passed", False: "failed", None: "not run since its last request"}
        commands = ", ".join(f"`{one_line(gate)}`" for gate in account.gates)
        lines.append(f"Gates: {verdicts[account.gates_passed]} ({commands})")
    lines += [f"Check the gates: {one_line(each, 400)}" for each in account.gate_warnings]
    if account.tampered:
        lines.append(f"Tampering with protected files was stopped: {listed(account.tampered)}")
    if account.flagged:
        lines.append(f"Flagged, to review: {listed(account.flagged)}")
    return lines


def _files(account: Account) -> str:
    if account.changed is None:
        return f"Files: not known. {account.changed_note}"
    names = [f"{printable(path)} ({kind})" for path, kind in account.changed.items()]
    so_far = (
        " in its finished turns" if account.status in ("working", "asking", "unfinished") else ""
    )
    return f"Files{so_far}: {first_few(names, 8) or 'none changed'}. {account.changed_note}".strip()


def _spend(account: Account) -> str:
    cost = "" if account.usage.cost is None else f", {dollars(account.usage.cost)}"
    return f"Spend: {count(account.usage.tokens)} tokens{cost}, {span(account.seconds)} of work"


def _next_steps(account: Account) -> list[str]:
    root, plan, worktree = account.root, account.plan, account.worktree
    lines = [f"{question_text(each)}\n{how_to_answer(each, root)}" for each in account.questions]
    if plan and plan.status == "proposed" and not account.questions:
        lines.append(f"Its plan waits for you. To accept it: hames command {root} plan accept")
    elif plan and plan.status in ("planning", "rejected"):
        lines.append("It is read-only until you accept a plan.")
    if worktree and account.unmerged:
        lines.append(f"Its work is in {worktree.cwd}. To bring it back: hames merge {root}")
    if account.status == "unfinished":
        lines.append(f"To continue: hames revive {root}")
    return lines


def news_text(news: News) -> str:
    """Empty if there is none."""
    lines = []
    for row in news.asking:
        for question in row.questions:
            lines.append(f"{_label(row)} asks: {one_line(headline(question), 200)}")
            lines.append(f"  {how_to_answer(question, row.id)}")
    for row in news.ended:
        status = "has a plan" if row.plan == "proposed" else row.status.replace("_", " ")
        ago = _ago(row.ended or row.updated)
        lines.append(f"{_label(row)} {status}, {ago}. {one_line(row.detail, 120)}")
        if failed := row.failed_tick:
            how = f"{failed.status.replace('_', ' ')}, {_ago(failed.time)}"
            lines.append(f"  An earlier scheduled prompt: {how}. {one_line(failed.text, 120)}")
        if row.before_tick and row.state == "running":
            lines.append("  A scheduled prompt has set it to work again.")
    if news.more:
        lines.append(f"{news.more:,} more have ended. `hames list --all` shows them.")
    for row in news.stranded:
        what = "schedules" if row.scheduled else "unfinished work"
        lines.append(f"{_label(row)} has {what}, but no host. To go on: hames revive {row.id}")
    for folder in dict.fromkeys(each.cwd for each in news.proposals):
        waiting = [one_line(each.summary) for each in news.proposals if each.cwd == folder]
        lines.append(f"{counted(len(waiting), 'proposal')} to review: {first_few(waiting, 3)}")
        lines.append(f"  hames harness review --cwd {shlex.quote(folder)}")
    return "\n".join(line.rstrip() for line in lines)


def _label(row: Row) -> str:
    return f"{row.id} ({one_line(row.name or row.title, 40)})"
