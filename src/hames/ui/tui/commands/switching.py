"""Commands that switch sessions or quit."""

from hames.agent import Opening
from hames.journal.catalog import Found
from hames.journal.catalog import Row as Session
from hames.ui.tui import labels
from hames.ui.tui.agents import AgentsView
from hames.ui.tui.chat import Chat
from hames.ui.tui.lines import DIM, styled
from hames.ui.tui.picker import Picker, Row
from hames.ui.tui.roster import Roster
from hames.wire.text import one_line


async def new(chat: Chat, _: str) -> None:
    left = chat.link
    await chat.switch(await left.root_opening())
    if left.tree_busy:
        chat.flash("The other session keeps working. ctrl+t shows it.")


async def resume(chat: Chat, name: str) -> None:
    link = chat.link
    if name:
        found = await link.desk.get(Found, "find", name=name)
        return await chat.switch(Opening(resume=found.root), found.id)
    sessions = await link.desk.all(list[Session], "sessions", children=False)
    rows = []
    for each in sorted(sessions, key=lambda each: each.cwd != str(link.project)):
        glyph, style = labels.mark(each.status)
        title = one_line(each.title, 200)
        left = [styled(f"{glyph} ", style)]
        left += [styled(f"{each.name}  "), styled(title, DIM)] if each.name else [styled(title)]
        place = "" if each.cwd == str(link.project) else each.cwd.rpartition("/")[2]
        if each.id != link.session and (each.title or each.name):
            right = [styled(f"{one_line(place, 20)} {labels.age(each.updated):>4}", DIM)]
            rows.append(Row(each.id, left, right, f"{each.id} {each.cwd}"))
    if picked := await chat.ask(Picker("Resume a session", rows, {"enter": "resume"})):
        await chat.switch(Opening(resume=picked[1]))
    return None


async def agents(chat: Chat, _: str, *, first: bool = False) -> None:
    """Show the Agents View. With `first`, the program started here, so leaving the view quits."""
    link = chat.link
    picked = await chat.ask(AgentsView(Roster(link.desk), chat.typeahead, link.session))
    chat.elsewhere.dismiss()
    if not picked:
        if first:
            chat.app.exit()
    elif picked[0] == "c":
        await new(chat, "")
    elif (row := picked[1]).id != link.session:
        await chat.switch(Opening(resume=row.root), row.id)


async def quit_(chat: Chat, _: str) -> None:
    await chat.quit()
