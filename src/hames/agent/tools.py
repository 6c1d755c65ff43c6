"""The tools that a model is offered, and the cell that each call becomes.

The default is `ipython` alone. The `shell` set is the usual harness, which the lab compares with.
"""

from hames.config import Settings, UsageError
from hames.models import Call, Tool
from hames.models.written_calls import KERNEL_NAMES
from hames.wire.text import encodable, parse_arguments


def _tool(name: str, description: str, optional: tuple[str, ...] = (), **kinds: str) -> Tool:
    properties = {key: {"type": kind} for key, kind in kinds.items()}
    required = [key for key in kinds if key not in optional]
    return Tool(
        name, description, {"type": "object", "properties": properties, "required": required}
    )


_IPYTHON = (_tool("ipython", "Run a cell in your persistent IPython kernel.", code="string"),)
_SHELL = (
    _tool("bash", "Run a command in a new shell, in the working folder.", command="string"),
    _tool(
        "read",
        "Read a text file with line numbers: `limit` lines (default 400) from line `offset`.",
        ("offset", "limit"),
        path="string",
        offset="integer",
        limit="integer",
    ),
    _tool("write", "Create or replace a file.", path="string", content="string"),
    _tool(
        "edit",
        "Replace the one exact occurrence of old_str in a file.",
        path="string",
        old_str="string",
        new_str="string",
    ),
)
_CELLS = {
    "bash": "await bash({command!r})",
    "read": "from hames.guest.api.text_files import numbered\n"
    "print(numbered({path!r}, {offset}, {limit}))",
    "write": "await write({path!r}, {content!r})",
    "edit": "await edit({path!r}, {old_str!r}, {new_str!r})",
}
_PYTHON_COMMAND = (
    "from hames.guest.plain_python import with_packages\nawait bash(with_packages({command!r}))"
)
_TYPES = {"string": str, "integer": int}


def tools_for(settings: Settings) -> tuple[Tool, ...]:
    return _IPYTHON if settings.tools == "ipython" else _SHELL


def language_of(settings: Settings) -> str:
    """The language of the fenced blocks that are calls in text mode."""
    return "python" if settings.tools == "ipython" else "bash"


def code_of(call: Call, settings: Settings) -> str:
    """The cell for a call. Raises UsageError, in words for the model, if there is none."""
    tools = {tool.name: tool for tool in tools_for(settings)}
    if call.name in KERNEL_NAMES and "ipython" in tools:
        call = Call(call.id, "ipython", call.arguments)
    if call.name not in tools:
        raise UsageError(f"There is no tool {call.name!r}. You have: {', '.join(tools)}.")
    schema = tools[call.name].parameters
    try:
        given = parse_arguments(call.arguments)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Nothing ran: the arguments are not valid JSON ({error}).") from None
    pairs = given.items() if isinstance(given, dict) else ()
    arguments = {"offset": 1, "limit": 400} | {k: v for k, v in pairs if v is not None}
    for key, kind in schema["properties"].items():
        if not isinstance(arguments.get(key), _TYPES[kind["type"]]):
            raise UsageError(f"Nothing ran: {call.name} needs the {kind['type']} argument `{key}`.")
    if call.name == "bash" and "python" in str(arguments["command"]):
        return encodable(_PYTHON_COMMAND.format_map(arguments))
    return encodable(_CELLS.get(call.name, "{code}").format_map(arguments))
