"""Choose among a tree's open questions, and put questions and their outcomes into words."""

from hames.config import UsageError
from hames.journal import events as e
from hames.journal.state import State
from hames.wire.text import one_line

PLAN = "plan"  # the topic of the question whether a plan is accepted
SCOPES: dict[e.Scope, str] = {
    "once": "once",
    "session": "for this session",
    "project": "always in this project",
}


def pick(root: State, session: str, id: str = "") -> e.Question:
    """The open question with this id. Without one, the only one that `session` has."""
    if id in root.questions:
        return root.questions[id]
    if id:
        ends = {closed.id: f"was {closed.outcome} already" for _, closed in root.answers}
        raise UsageError(f"Question {id} {ends.get(id, 'does not exist')}.")
    found = [each for each in root.questions.values() if session in (each.asker, root.start.id)]
    if not found:
        raise UsageError(f"Session {session} has no open question.")
    # Or a cell could swap the request that the user has read for another.
    earlier = root.answers[-1] if root.answers else None
    swapped = earlier and earlier[0].access and earlier[1].outcome == "withdrawn"
    if len(found) > 1 or (swapped and found[0].access):
        why = "More than one question is open" if len(found) > 1 else "A request was withdrawn"
        listed = "".join(f"\n  {each.id}  {one_line(headline(each), 200)}" for each in found)
        raise UsageError(f"{why}. Say which you mean, with --id:{listed}")
    return found[0]


def described(access: e.Access) -> str:
    match access.kind:
        case "command":
            return f"run `{access.target}` in {access.cwd}, outside the sandbox"
        case "host":
            return f"connect to {access.target}"
        case _:
            return f"{access.kind} {access.target}"


def headline(question: e.Question) -> str:
    """What is asked. A request says what hames will do, and only then the agent's reason."""
    if question.access:
        return f"The agent asks to {described(question.access)}. Its reason: {question.text}"
    return question.text


def outcome(question: e.Question, closed: e.QuestionClosed) -> str:
    """Tell the model how a question ended."""
    if not question.access:
        asked = f"your question {one_line(question.text, 200)!r}"
        if closed.outcome == "answered":
            return f"The user answered {asked}: {closed.text}"
        return f"The user did not answer {asked}. {closed.text}".strip()
    if closed.outcome == "allowed":
        how_long = next(words for scope, words in SCOPES.items() if scope == closed.text)
        if closed.text == "once" and question.access.kind != "command":
            how_long = "until you end your turn"
        return f"The user allowed you to {described(question.access)} ({how_long})."
    said = f" They said: {closed.text}" if closed.text and closed.outcome == "denied" else ""
    return (
        f"The user did not allow you to {described(question.access)}. Do not ask again or work "
        f"around it.{said}"
    )
