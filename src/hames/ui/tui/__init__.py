"""The terminal UI. It is a client: all work happens in background hosts, and outlives it. What is
stored, it asks a desk for.

`link` follows one session and `roster` all of them. `ui.story` turns events into blocks, which
`blocks` and `markdown` turn into lines of `ink`, which a `canvas` paints. The screens are `chat`
(its `transcript`, `panel`, `composer` and `status`), `agents`, and the sheets in `picker` and
`sheets`. `slash` lists what is in `commands`, and `prompts` finds the user's own. Every key goes
through `typeahead`.
"""

import gc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hames.ui.launch import Launch


def chat(order: "Launch", *, agents: bool = False) -> int:
    """Run until the user quits. With `agents`, begin in the Agents View."""
    gc.disable()  # until the imports are done, which leave no garbage
    from hames.ui.tui.app import run

    gc.freeze()  # a collection that walked all of them would hold up a key
    gc.enable()
    return run(order, agents=agents)
