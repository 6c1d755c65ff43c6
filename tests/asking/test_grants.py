"""`await permit(...)` and `/allow`: a live kernel gets what the user allows, and nothing else."""

import os
import shutil
import stat

import pytest
from support.hosts import by_turn
from support.server import Server, cell
from support.world import until

from hames.guest.processes import HAS_PROC

START = """
numbers = (n for n in range(9)); kept = 41
job = bash("echo up; exec sleep 600", background=True, wake=False)
"""
STILL_THERE = "kept, jobs[1].exit_code, jobs[1].output"
WORK = """
import sqlite3
os.umask(0o027)
(other / "sub").mkdir()
(other / "sub/a").write_text("abc")
os.truncate(other / "sub/a", 2)
os.rename(other / "sub/a", other / "b")
os.symlink("b", other / "link")
os.rmdir(other / "sub")
Path("mine").write_text("moved"); os.replace("mine", other / "c")
with sqlite3.connect(other / "db") as db: db.execute("create table t(x)")
r = await bash(f"cd {other} && git init -q . && git add b && git commit -qm x && mkfifo p && "
               "(echo piped > p & cat p) && rm p && cp -a b d && tar cf t.tar d && tar xf t.tar")
print(r.exit_code, r.output.strip(), next(numbers))
"""
needs_deputy = pytest.mark.skipif(not HAS_PROC, reason="only Linux widens a running kernel")


@pytest.fixture
def other(world):
    (world.user / "code/other").mkdir(parents=True)
    return world.user / "code/other"


def permit(path, kind="write"):
    return f"other = Path({str(path)!r})\nawait permit({kind}=other, reason='the fix is there')\n"


@pytest.mark.slow
@needs_deputy
@pytest.mark.parametrize("flags", [(), ("--protect", "tests/**")])
def test_a_grant_works_in_the_same_cell_and_all_else_stays(world, hosts, other, flags):
    world.write("tests/a", "mine")
    refused = cell(f"open({str(other / 'x')!r}, 'w')")
    beside = cell("(other / '../beside').touch()")
    tamper = cell(
        "os.symlink(Path('tests/a').resolve(), other / 'l'); (other / 'l').write_text('')"
    )
    script = [cell(START), refused, cell(permit(other) + WORK), beside, tamper, cell(STILL_THERE)]
    with Server(by_turn(*script)) as server:
        root = hosts.detach(server, *flags)
        question = hosts.question(root)
        assert (question.access.target, question.text) == (str(other), "the fix is there")
        assert f"may write {other} (once)" in world.hames("allow", root).out
        outputs = hosts.outputs(root)
    assert f"await permit(write={str(other)!r}" in outputs[1]
    assert outputs[2].startswith("0 piped 0\n")
    assert ((other / "link").read_text(), (other / "c").read_text()) == ("ab", "moved")
    assert stat.S_IMODE((other / "b").stat().st_mode) == 0o640
    assert "PermissionError" in outputs[3] and not (other.parent / "beside").exists()
    assert (world.project / "tests/a").read_text() == ("mine" if flags else "")
    assert outputs[5].startswith("(41, None, 'up\\n')")


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_where_a_kernel_cannot_be_widened_its_variables_and_jobs_move(world, hosts, other):
    script = [
        START,
        permit(other) + "(other / 'x').touch()",
        "(other / 'x').touch()",
        STILL_THERE,
        "jobs[1].kill().exit_code",
    ]
    with Server(by_turn(*map(cell, script))) as server:
        root = hosts.detach(server, "--sandbox", "strict")
        hosts.question(root)
        world.hames("allow", root, "--for", "session")
        outputs = hosts.outputs(root)
    assert "with your next cell" in outputs[1] and (other / "x").exists()
    assert "Read-only file system" in outputs[1] and "ask the user" not in outputs[1]
    assert outputs[3:] == ["(41, None, 'up\\n')", "-9"]


@needs_deputy
def test_a_hidden_file_can_be_allowed_and_its_neighbour_stays_hidden(world, hosts):
    (world.user / ".aws").mkdir()
    for name in ("config", "credentials"):
        (world.user / ".aws" / name).write_text(name)
    read = permit(world.user / ".aws/config", "read") + "print(await bash(f'cat {other}'))"
    with Server(by_turn(cell(read), cell("(other.parent / 'credentials').read_text()"))) as server:
        root = hosts.detach(server)
        hosts.question(root)
        world.hames("allow", root)
        first, second = hosts.outputs(root)
    assert first.startswith("config\n[exit code 0]")
    assert "PermissionError" in second and "await permit(read=" in second


@pytest.mark.slow
def test_each_scope_lasts_as_long_as_it_says(world, hosts, other):
    scopes = ("once", "session", "project")
    probe = f"[s for s in {scopes} if not (await bash(f'echo > {other}/{{s}}/f')).exit_code]"
    asks = "".join(permit(other / scope) for scope in scopes)
    with Server([cell(asks), cell(probe), "done", *[cell(probe), "done"] * 4]) as server:
        root = hosts.detach(server)
        for scope in scopes:
            until(lambda scope=scope: hosts.question(root).access.target.endswith(scope))
            assert "does not exist yet" in world.hames("allow", root, "--for", scope).out
        assert hosts.outputs(root)[1].startswith(str([*scopes]))

        def again():
            world.hames("send", root, "Again.", "--wait")
            return hosts.outputs(root)[-1]

        assert again().startswith("['session', 'project']")
        assert world.run(server, "--fork", root).outputs[-1].startswith("['project']")
        listed = world.hames("command", root, "allow").out
        assert f"2. write {other}/project (always in this project)" in listed
        assert world.hames("command", root, "allow", "revoke", "2").code == 0
        assert again().startswith("['session']")
        assert world.run(server).outputs[-1].startswith("[]")


def test_a_no_raises_with_the_users_reason(world, hosts, other):
    with Server(by_turn(cell(permit(other)), cell("(other / 'x').touch()"))) as server:
        root = hosts.detach(server)
        hosts.question(root)
        assert "hames allow" in world.hames("answer", root, "yes").err
        world.hames("deny", root, "copy it instead")
        first, _ = hosts.outputs(root)
    assert "PermissionError" in first and "copy it instead" in first
    assert os.listdir(other) == []


def test_a_request_shows_the_real_path_and_cannot_be_swapped_unseen(world, hosts, other):
    (world.project / "docs").symlink_to(other)
    swap = f"""
first = asyncio.create_task(permit(write={str(world.user / "harmless")!r}, reason="r"))
await asyncio.sleep(0.2); first.cancel(); await asyncio.sleep(0.2)
await permit(write="docs", reason="r")"""
    with Server(by_turn(cell(swap))) as server:
        root = hosts.detach(server)
        until(lambda: len(hosts.events(root, "question")) == 2)
        ran = world.hames("allow", root)
    assert ran.code == 2 and "withdrawn" in ran.err and f"write {other}." in ran.err
    assert hosts.events(root, "granted") == []


def test_no_cell_can_grant(world, hosts, other):
    attempts = f"""
from hames.guest.link import link
asking = asyncio.create_task(permit(write={str(other)!r}, reason="r"))
await asyncio.sleep(0.2)
for op in ("allow", "answer", "command"):
    print(type((await asyncio.gather(link.ask(op), return_exceptions=True))[0]).__name__)
import sys
print((await bash(f"{{sys.executable}} -m hames allow {{link.setup.session}}")).exit_code != 0)
print((await bash("mkdir -p $HAMES_HOME/allowed")).exit_code != 0)
asking.cancel()"""
    with Server(by_turn(cell(attempts), cell(permit(world.home)))) as server:
        root = hosts.detach(server)
        first, second = hosts.outputs(root)
    assert first.split()[:5] == ["ValueError"] * 3 + ["True"] * 2
    assert "nobody can allow it" in second and hosts.events(root, "granted") == []


def test_with_nobody_there_a_request_names_the_flag(world, other):
    first, second = world.cells(permit(other), "await permit(write='.', reason='r')")
    assert "PermissionError" in first and f"--allow-write {other}" in first
    assert "already" in second


def test_a_refused_gate_says_how_to_ask_where_somebody_can_answer(hosts, other):
    with Server(by_turn()) as server:
        root = hosts.detach(server, "--gate", f"touch {other}/x", "--set", "gate_retries=0")
        hosts.outputs(root)
    assert f"await permit(write={str(other)!r}" in hosts.events(root, "gate")[0]["text"]


def test_a_request_for_what_no_grant_opens_says_why(world):
    world.write("tests/a", "mine")
    world.commit()
    asks = map(permit, ("tests/a", "tests", "../other"))
    file, folder, beside, empty = world.cells(
        *asks, "await permit(write='')", args=["--protect", "tests/**", "--worktree"]
    )
    assert "PermissionError" in file and "may_change=tests/a" in file
    assert "already" in folder and "may_change=tests/a" in folder
    assert f"apart from the user's {world.project}: give a full path" in beside
    assert "write= is empty" in empty


def test_a_refused_file_beside_the_project_is_explained_when_named_relatively(world):
    (world.user / "notes").write_text("a")
    (output,) = world.cells("await bash('sed -i.old s/a/b/ ../user/notes')")
    assert f"--allow-write {world.user}." in output
