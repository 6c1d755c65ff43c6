"""Play this task's game: ./play 'observe()', or ./play 'act(ARGUMENTS)'.

Arguments are Python literals, as in ./play 'act("move", x=3)'. Several calls may follow each other.
Each result is printed as one line of JSON. A refused call ends the command with status 1.
"""

# This file is copied into the workspace, and runs there on the standard library alone.

import ast
import fcntl
import json
import os
import sys


def encoded(text: str) -> bytes:
    match ast.parse(text.strip().removeprefix("await "), mode="eval").body:
        case ast.Call(ast.Name("observe" | "act" as verb), args, keywords):
            values = [ast.literal_eval(each) for each in args]
            named = {each.arg: ast.literal_eval(each.value) for each in keywords}
            return json.dumps([verb, values, named], allow_nan=False).encode()
    raise ValueError


def ask(folder: str, call: bytes) -> tuple[bytes, bytes]:
    """Send one call, and return its status and result.

    A killed command can leave half a line in either pipe, so lines are matched by a tag.
    """
    tag = os.urandom(8).hex().encode()
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with open(f"{folder}/calls", "wb") as calls:
            calls.write(b"\n%s %s\n" % (tag, call))
        with open(f"{folder}/results", "rb") as results:
            for line in results:
                if line.startswith(tag):
                    _, status, result = line.split(b" ", 2)
                    return status, result
    sys.exit("The game has ended.")


def main() -> None:
    try:
        calls = [encoded(text) for text in sys.argv[1:]]
    except (SyntaxError, ValueError, TypeError):
        calls = []
    if not calls:
        sys.exit(f"Nothing was played. {__doc__}")
    for call in calls:
        status, result = ask(os.path.dirname(__file__), call)
        if status != b"ok":
            sys.exit(json.loads(result))
        sys.stdout.buffer.write(result)


if __name__ == "__main__":
    main()
