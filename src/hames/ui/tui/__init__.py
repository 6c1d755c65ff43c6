"""The terminal UI. It is only a client: work runs in background hosts, and stored data comes from a
desk.

`link` follows one session and `roster` all of them. `ui.story` turns events into blocks, `blocks`
and `markdown` turn those into `lines` of styled text, and a `canvas` paints them. The screens are
`chat` (with `transcript`, `panel`, `composer` and `status`), `agents`, `pager`, and the dialogs in
`picker`, `choice` and `dialogs`. `asking` decides when the chat shows a question, `forms` how it
looks, and `answering` what a reply does. `elsewhere` follows the other sessions. `slash` lists the
commands in `commands`, and `prompts` finds the user's own. Every key goes through `typeahead`.
"""

from typing import TYPE_CHECKING

from hames.base.imports import loading

if TYPE_CHECKING:
    from hames.ui.launch import Launch


def chat(launch: "Launch", *, agents: bool = False) -> int:
    """Run until the user quits. With `agents`, begin in the Agents View."""
    with loading():  # a collection over the imports would delay a key
        from hames.ui.tui.app import run

    return run(launch, agents=agents)
