"""How a question, a request for access and a plan are put to the user."""

from rich.style import Style

from hames.journal import events as e
from hames.journal.questions import PLAN, SCOPES, described
from hames.ui.tui.choice import Form
from hames.ui.tui.lines import BOLD, DIM, PLAIN, WARNING, StyledLine, paragraphs, styled
from hames.ui.tui.markdown import Markdown
from hames.wire.text import one_line

ACCEPT, EDIT, REJECT = range(3)  # a plan's options

_WANTS = {
    "read": "to read what the sandbox hides",
    "write": "to write outside the sandbox",
    "host": "to connect to a host",
    "command": "to run a command outside the sandbox",
}


def in_short(question: e.Question) -> str:
    """What follows the asker's name in a list."""
    if question.topic == PLAN:
        return "has a plan for you"
    if question.access:
        return one_line(f"asks to {described(question.access)}", 200)
    return f"asks: {one_line(question.text, 200)}"


def for_question(question: e.Question, asker: str) -> Form:
    def body(width: int) -> list[StyledLine]:
        details = _exact(question.details, width) if question.details else []
        return details + Markdown(width).lines(question.text)

    placeholder = "or write your own answer" if question.options else "your answer"
    return Form(f"{asker} asks", body, question.options, placeholder)


def for_plan(plan: str, *, is_edited: bool) -> Form:
    options = (
        f"Accept {'your version' if is_edited else 'it'}, and start the work",
        "Edit it in $EDITOR",
        "Reject it, and stay read-only",
    )
    heading = "Your version of the plan" if is_edited else "Accept this plan?"

    def body(width: int) -> list[StyledLine]:
        return [[styled("│ ", DIM), *line] for line in Markdown(width - 2).lines(plan)]

    return Form(heading, body, options, "or say what to change", is_alone=True)


def for_request(question: e.Question, access: e.Access, asker: str) -> Form:
    def body(width: int) -> list[StyledLine]:
        lines = []
        if question.details:
            lines += [[styled("! Read this first", BOLD + WARNING)]]
            lines += [*_exact(question.details.strip("\n"), width), []]
        lines += _wanted(access, width)
        return lines + paragraphs(question.text, width, PLAIN, [styled("Its reason: ", DIM)])

    options = [*(f"Allow {words}" for words in SCOPES.values()), "No"]
    if access.kind != "command":
        options[0] += ", until this turn is over"
    heading = f"{asker} asks {_WANTS[access.kind]}"
    return Form(heading, body, options, "or say no with a reason", grants=True)


def for_refused_command(command: str, cwd: str) -> Form:
    return Form(
        "The sandbox refused your command",
        lambda width: _wanted(e.Access("command", command, cwd), width),
        ("Run it again, outside the sandbox", "No"),
        "",
        grants=True,
        escape="no",
    )


def _wanted(access: e.Access, width: int) -> list[StyledLine]:
    if access.kind != "command":
        verb = "Connect to" if access.kind == "host" else access.kind.capitalize()
        return [[styled(verb, DIM)], *_exact(access.target, width, BOLD)]
    return [
        [styled("Run, with your rights and credentials", DIM)],
        *_exact(access.target, width, BOLD),
        *paragraphs(_visible(access.cwd), width, PLAIN, [styled("In: ", DIM)], words=False),
    ]


def _exact(text: str, width: int, style: Style = PLAIN) -> list[StyledLine]:
    """Draw every character. The bar keeps the text from passing for the dialog's own.

    A line that only wraps has another bar than a new one, which a shell reads differently.
    """
    first, rest = [styled("  │ ", DIM)], [styled("  ┆ ", DIM)]
    return [
        row
        for line in text.split("\n")
        for row in paragraphs(_visible(line), width, style, first, rest, words=False)
    ]


def _visible(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
