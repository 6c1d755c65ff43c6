"""The terminal UI. It is only a client: work runs in background hosts, and stored data comes from a
desk.

`link` follows one session and `roster` all of them. `ui.story` turns events into blocks, `blocks`
and `markdown` turn those into `lines` of styled text, and a `canvas` paints them. The screens are
`chat` (with `transcript`, `panel`, `composer` and `status`), `agents`, `pager`, and the dialogs in
`picker`, `choice` and `dialogs`. `asking` decides when the chat shows a question, `forms` how it
looks, and `answering` what a reply does. `elsewhere` follows the other sessions. `slash` lists the
commands in `commands`, and `prompts` finds the user's own. Every key goes through `typeahead`.
"""

import gc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hames.ui.launch import Launch


def chat(launch: "Launch", *, agents: bool = False) -> int:
    """Run until the user quits. With `agents`, begin in the Agents View."""
    gc.disable()  # until the imports are done, which leave no garbage
    from hames.ui.tui.app import run

    gc.freeze()  # a collection over the imports would delay a key
    gc.enable()
    return run(launch, agents=agents)
