"""Scripts for trees of agents."""

import inspect
import re

from support.server import cell


def name_of(seen):
    """The asking session's name; "root" for the root."""
    found = re.search(r"You are the sub-agent '([^']*)'", seen.text)
    return found[1] if found else "root"


def family(**roles):
    """A script with one list of steps, or one callable, for each role.

    A child's role is its name without trailing digits. A list is indexed by the session's turn,
    and its last step repeats. A step may be a callable of the request.
    """

    async def script(seen):
        if seen.purpose != "turn":
            return "summary"
        step = roles[name_of(seen).rstrip("0123456789")]
        step = step[min(seen.turn, len(step) - 1)] if isinstance(step, list) else step
        step = step(seen) if callable(step) else step
        return await step if inspect.isawaitable(step) else step

    return script


def asked(server, name):
    return [seen for seen in server.requests if seen.purpose == "turn" and name_of(seen) == name]


def wait_for(path):
    """A cell that ends once a file exists."""
    return cell(f"while not os.path.exists({path!r}): await asyncio.sleep(0.02)")
