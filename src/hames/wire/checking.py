"""A helper process that checks replies against schemas: one JSON line in, one out.

When a check has used its processor time, the system ends this process, wherever it is stuck.
"""

import json
import signal
import sys

from hames.wire.schema import parse_answer, validate
from hames.wire.text import one_line


def main() -> None:
    validate(None, {})  # its imports are not charged to the first check
    for line in sys.stdin.buffer:
        text, schema, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            answer = json.dumps(["", parse_answer(text, schema)])
        except ValueError as problem:
            answer = json.dumps([str(problem), None])
        except Exception as error:  # jsonschema raises all sorts for a schema that is not valid
            answer = json.dumps([f"the schema is not valid: {one_line(str(error), 200)}", None])
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(answer, flush=True)


if __name__ == "__main__":
    main()
