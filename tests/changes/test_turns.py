"""The list of changed files with which each turn ends."""

import asyncio
import sys

import pytest
from support.family import family
from support.hosts import blocked_on, by_turn
from support.server import Server, cell
from support.world import until

import hames

EVERY_WAY = """
await edit('edited.txt', 'one', 'two')
await write('written.txt', 'x')
Path('python.txt').write_text('x')
Path('back.txt').write_text('for a while')
Path('brief.txt').touch()
await bash('rm deleted.txt; mkdir build late; touch build/ignored late/ignored')
await bash('touch job.txt', background=True)
await (await rlm('x', name='shared')).result()
child = await rlm('y', name='apart', workspace='worktree')
await child.result()
await child.merge()
"""
TIDYING = "!echo one > back.txt; rm brief.txt; echo late >> .git/info/exclude; touch late/more"


def test_a_turn_lists_its_files_however_they_were_changed(world):
    for name in ("edited.txt", "deleted.txt", "back.txt", "users.txt"):
        world.write(name, "one\n")
    world.write(".gitignore", "build\n")
    world.commit()

    def the_user_edits(seen):
        world.write("users.txt", "mine\n")
        return cell(TIDYING)

    script = family(
        root=[cell(EVERY_WAY), the_user_edits, "done"],
        shared=[cell("!touch child.txt"), "done"],
        apart=[cell("!touch merged.txt"), "done"],
    )
    with Server(script) as server:
        ran = world.run(server, "--sandbox", "off")
    added = ("written.txt", "python.txt", "job.txt", "child.txt", "merged.txt")
    expected = dict.fromkeys(added, "added") | {"edited.txt": "edited", "deleted.txt": "deleted"}
    assert (ran.result["changed"], ran.result["changed_note"]) == (expected, "")
    assert [event["files"] for event in ran.of("changed")] == [expected]


def test_the_list_is_printed_and_covers_only_this_invocation(world):
    with Server([cell("!touch first"), "done", cell("!touch $'밤\\e[2J'"), "done"]) as server:
        first = world.hames(*world.flags(server), "-p", "Go.")
        world.write("users", "")
        second = world.hames("-c", "--mode", "json", "-p", "More.")
    assert first.out == "done\n" and "Turn 1 changed 1 file:\n  added   first\n" in first.err
    assert second.result["changed"] == {"밤\x1b[2J": "added"}
    assert 'Turn 2 changed 1 file:\n  added   "밤\\u001b[2J"' in world.hames("attach").out
    assert world.hames("-c", "--mode", "json").result["changed"] == {}


def test_a_turn_that_a_limit_ends_lists_its_files_and_its_doubts(world):
    with Server(by_turn(cell("!head -c 3000 /dev/zero > big; touch small"))) as server:
        ran = world.run(server, "--max-turns", "1", "--set", "checkpoint_file_size=1000")
    assert ran.result["status"] == "limit"
    assert ran.result["changed"] == {"big": "added", "small": "added"}
    assert ran.result["changed_note"] == "Too large to compare: big."


@pytest.mark.parametrize(
    ("setting", "why"), [("checkpoints=false", "are off"), ("checkpoint_files=1", "have failed")]
)
def test_what_cannot_be_known_is_not_called_no_change(world, setting, why):
    world.write("a", "")
    world.write("b", "")
    with Server(by_turn(cell("!touch c"))) as server:
        ran = world.run(server, "--set", setting)
    assert (ran.result["changed"], ran.result["changed_note"]) == (None, f"Checkpoints {why}.")
    assert "It is not known which files turn 1 changed" in world.hames("attach").out


def test_edits_between_turns_are_the_users_though_a_server_runs(world):
    async def run():
        options = {"model": "openai-chat/m", "base_url": server.url}
        async with hames.Session(cwd=world.project, env=world.env, **options) as session:
            first = await session.prompt("Serve.")
            world.write("users", "")
            return first.changed, (await session.prompt("More.")).changed

    serve = cell("!touch a\nbash('sleep 60', background=True, wake=False)")
    with Server([serve, "done", cell("!touch b"), "done"]) as server:
        assert asyncio.run(run()) == ({"a": "added"}, {"b": "added"})


@pytest.mark.slow
def test_a_turn_lists_what_it_wrote_before_a_crash(world, hosts):
    with Server(by_turn(blocked_on("never"))) as server:
        root = hosts.detach(server)
        until((world.project / "started").exists)
        hosts.kill(root)
        (changed,) = until(lambda: hosts.events(root, "changed"))
    assert changed["files"] == {"started": "added"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the write filter")
@pytest.mark.parametrize("gate", [("--gate", "true"), ()], ids=["gated", "ungated"])
def test_your_edits_to_protected_files_during_a_cell_are_marked(world, gate):
    world.write("tests/old.txt", "one\n")
    with Server(by_turn(blocked_on("go", "open('tests/agents.txt', 'w').close()"))) as server:
        flags = [*world.flags(server), "--protect", "tests/**", *gate]
        run = world.start(*flags, "-p", "Go.")
        until((world.project / "started").exists)
        world.write("tests/old.txt", "two\n")
        world.write("tests/mine.txt", "mine\n")
        world.write("go", "")
        ran = world.finish(run)
    for text in (
        ran.err,
        world.hames("diff", "--stat").out,
        world.hames("diff", "--turn", "--stat").out,
    ):
        marked = [line.split()[1] for line in text.splitlines() if "by someone else" in line]
        assert marked == ["tests/mine.txt", "tests/old.txt"], text
    summary = world.hames("attach", "--summary").out
    assert "someone else: tests/mine.txt, tests/old.txt." in summary
