"""`hames diff`, `/diff` and the operations behind it."""

import asyncio
import json
import random
import shutil
import subprocess

import pytest
from support.hosts import blocked_on, by_turn
from support.server import Server, cell
from support.terminal import Terminal
from support.world import until

import hames
from hames.host import visit
from hames.workspace.hunks import hunks

ODD_WORK = r"""
Path('text').write_text('one\n2\nthree')
Path('latin').write_bytes('caf\xe9 cr\xe8me\r\nna\xefve\r\n'.encode('latin-1'))
Path('wide').write_text('one\ntwo\n', 'utf-16')
Path('image').write_bytes(bytes(range(256)) * 9)
Path('a b').write_text('\x1b[2Jred\n')
Path(os.fsdecode(b'\xff\n')).write_text('x\n')
Path('empty').touch()
!rm gone link; ln -s text link; chmod +x run
"""


def files_of(folder):
    return {
        path.name: (path.lstat().st_mode & 0o170100, path.read_bytes()) for path in folder.iterdir()
    }


def diff(world, *args):
    return json.loads(world.hames("diff", "--json", *args).out)


def test_the_piped_diff_is_a_patch_and_looking_changes_nothing(world):
    for name in ("text", "gone", "link", "run", "latin"):
        world.write(name, "one\ntwo\n")
    world.write("image", b"\0old")
    world.write("wide", "one\n".encode("utf-16"))
    copy = shutil.copytree(world.project, world.folder / "copy")
    world.cells(ODD_WORK)
    work = files_of(world.project)
    world.write("text", "the user's own, later")
    stored = {path: path.read_bytes() for path in world.home.glob("checkpoints/*")}
    journal = world.journals()[0].read_bytes()

    patch, _ = world.start("diff").communicate()
    subprocess.run(["git", "apply"], input=patch, cwd=copy, env=world.env, check=True)
    assert files_of(copy) == work

    files = {each["path"]: each for each in diff(world)["files"]}
    assert "+café crème" in files["latin"]["diff"] and " one\n+two\n" in files["wide"]["diff"]
    assert (files["image"]["note"], files['"\\377\\012"']["added"]) == ("binary", 1)
    assert "  edited  text  +2 -1\n" in world.hames("diff", "--stat", "text").out
    assert stored == {path: path.read_bytes() for path in world.home.glob("checkpoints/*")}
    assert journal == world.journals()[0].read_bytes()


@pytest.mark.slow
def test_a_terminal_gets_colours_a_pager_and_no_control_characters(world):
    world.cells("Path('a').write_text('\\x1b[2Jred\\n')")
    with Terminal(world, "diff", env={"PAGER": "sed 's/^/paged /'"}) as terminal:
        terminal.see("ended with 0")
        assert "paged \x1b[32m+\\x1b[2Jred" in terminal.screen("-e")


def test_turns_forks_rewinds_and_the_users_edits(world):
    world.write("a", "0\n")
    turns = [cell("!echo 1 >> a; echo x > b"), "done", cell("!echo 2 >> a; rm b"), "done", "done"]
    with Server(turns) as server:
        root = world.run(server).result["session"]
        world.write("a", "0\n1\nmine\n")
        world.write("users", "")
        world.hames("-c", "-p", "More.")
        fork = world.hames("--fork", root, "--mode", "json", "-p", "Talk.").result["session"]
    assert world.hames("diff", root, "--turn", "1", "--stat").out == (
        "Turn 1 changed 2 files, +2 -0:\n  edited  a  +1 -0\n  added   b  +1 -0\n"
    )
    assert world.hames("diff", root, "--turn", "a").out.endswith(" mine\n+2\n")
    (whole,) = diff(world, fork)["files"]
    assert (whole["path"], whole["added"], whole["note"]) == ("a", 3, "someone else changed it too")
    assert "Turn 3 changed no file" in world.hames("diff", fork, "--turn").err
    assert world.hames("diff", "nonesuch").code == 2
    assert world.hames("rewind", root, "1", "--force").code == 0
    assert diff(world, root)["files"] == []


def test_changes_that_are_not_on_record_are_an_error(world):
    world.cells("!touch a")
    shutil.rmtree(world.home / "checkpoints")
    for ran in (world.hames("diff"), world.hames("diff", "--turn")):
        assert ran.code == 1 and "no longer kept" in ran.err and "no file" not in ran.err
    assert not (world.home / "checkpoints").exists()


def test_the_operations_give_a_page_of_files_and_then_one_diff(world, hosts):
    code = "for n in range(30): Path(f'f{n:02}').write_text('line\\n' * 100)\n!truncate -s 50M big"
    world.cells(code)
    root = world.journals()[0].stem

    async def look():
        async with visit(hosts.home, world.env, root) as client:
            page = await client.call("changes", limit=2)
            one = await client.call("changes.file", path="f29", turn=0, limit=200)
            texts = [(await client.command("diff", text)).text for text in ("turn", "f07")]
            return page, one, texts

    page, one, (listed, shown) = asyncio.run(look())
    assert (page["total"], page["complete"]) == (31, True)
    assert [(each["path"], each["added"], each["note"]) for each in page["files"]] == [
        ("big", None, "too large to compare"),
        ("f00", 100, ""),
    ]
    assert one["text"].count("+line\n") + one["cut"] == 100 and len(one["text"]) <= 200
    assert listed.startswith("Turn 1 changed 31 files, +3000 -0:") and "+++ b/f07" in shown
    ran = world.hames("diff")
    assert ran.code == 1 and "Left out of the patch: added   big" in ran.err


def test_the_python_api_gives_diffs(world):
    async def run():
        options = {"model": "openai-chat/m", "base_url": server.url}
        async with hames.Session(cwd=world.project, env=world.env, **options) as session:
            await session.prompt("Go.")
            return await session.diff()

    with Server(by_turn(cell("!echo x > a"))) as server:
        assert asyncio.run(run())["a"].endswith("@@ -0,0 +1 @@\n+x\n")


def test_a_long_file_with_many_changes_gets_an_exact_diff():
    old = [f"{random.Random(n).random()}\n" for n in range(20_000)]
    new = [line if n % 10 else "changed\n" for n, line in enumerate(old)]
    signs = [line[0] for line in hunks("".join(old), "".join(new))]
    assert (signs.count("+"), signs.count("-")) == (2000, 2000)


def test_a_fork_of_a_session_at_work_knows_its_own_changes(world, hosts):
    with Server([blocked_on("never"), cell("!echo b > b"), "done"]) as server:
        root = hosts.detach(server)
        until((world.project / "started").exists)
        result = world.hames("--fork", root, "--mode", "json", "-p", "Write b.").result
    assert (result["changed"], result["changed_note"]) == ({"b": "added"}, "")
    assert world.hames("diff", result["session"]).code == 0
