import asyncio
import dataclasses
import datetime
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.editor import eventually
from support.server import Server, cell, fail, stall

import hames

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"


@dataclasses.dataclass
class Finding:
    name: str
    day: datetime.date


def options(world, server):
    return {
        "cwd": world.project,
        "home": world.home,
        "env": {"HOME": str(world.user)},
        "model": "openai-chat/m",
        "base_url": server.url,
    }


def python(world, *args, env=None):
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=world.project,
        env=world.env | (env or {}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_importing_hames_loads_nothing_else(world):
    code = "import sys; old = set(sys.modules); import hames; print(*set(sys.modules) - old)"
    assert sorted(python(world, "-c", code).split()) == ["hames", "hames.version"]
    assert all(getattr(hames, name) for name in hames.__all__)


def test_values_functions_hooks_and_a_typed_answer(world):
    heard, cells = [], []

    def price(item: str, *, count: int = 1) -> Finding:
        """What an item costs."""
        return Finding(f"{count} {item}", datetime.date(2020, 1, 2))

    async def broken():
        raise KeyError("no such row")

    def first():
        return next(iter(()))

    def leave():
        sys.exit(2)

    async def veto(cell):
        cells.append(cell)
        return "No deleting." if "unlink" in cell.code else None

    script = [
        cell("Path('keep').unlink()", "await broken()", "await first()", "await leave()"),
        cell("await rlm.answer([await price(context['rows'].pop(), count=context['f'](1))])"),
        "That is it.",
    ]
    kept = world.write("keep", "")
    with Server(script) as server:
        result = asyncio.run(
            hames.run(
                "Look it up.",
                context={"rows": {"nail"}, "f": lambda n: n + 1},
                returns=list[Finding],
                functions=[price, broken, first, leave],
                on_event=heard.append,
                veto=veto,
                gates=["test -f keep"],
                max_time=datetime.timedelta(minutes=5),
                **options(world, server),
            )
        )
    assert result.value == [Finding("2 nail", datetime.date(2020, 1, 2))]
    assert (result.ok, result.gates_passed, result.text) == (True, True, "That is it.")
    assert result.usage.tokens == server.usage.tokens and kept.exists()
    assert "await price(item: str, *, count: int = 1)" in server.requests[0].text
    assert "No deleting." in server.requests[1].last and "no such row" in server.requests[1].last
    assert "StopIteration" in server.requests[1].last and "SystemExit(2)" in server.requests[1].last
    assert [cell.session for cell in cells] == [result.session] * 5
    stored = [event.as_dict() for event in heard if event.type not in ("delta", "result")]
    assert json.loads(json.dumps(stored)) == [
        line | {"session": result.session} for line in world.journal(result.session)
    ]
    assert list(world.home.glob("cache/input-*")) == []


@pytest.mark.unforked
def test_a_conversation_streams_is_cancelled_and_resumes(world):
    busy = "n = len(context)\nPath('up').touch()\nawait asyncio.sleep(600)"
    forged = (
        "await rlm.answer({})\n"
        "from hames.guest.link import link\n"
        "for file in Path(link.setup.scratch, 'values').iterdir(): {}"
    )

    async def main(server):
        async with hames.Session(name="talk", **options(world, server)) as session:

            async def watch():
                async for _ in session.prompt("Wait.", context="a\r\nb"):
                    pass

            watching = asyncio.create_task(watch())
            await eventually((world.project / "up").exists)
            watching.cancel()
            with pytest.raises(asyncio.CancelledError):
                await watching
            events = [event async for event in session.prompt("How long?", returns=int)]
            assert [event.text for event in events if event.type == "output"] == ["4"]
            assert "".join(e.text for e in events if e.type == "delta" and e.kind == "text") == "4"
            assert (events[-1].type, events[-1].value) == ("result", 4)

            # An answer that was changed after its check, or made a link, is not believed.
            secret = world.folder / "secret.json"
            secret.write_text("5")
            for value, change, words in [
                (1, "file.write_text('[]')", "not of type 'integer'"),
                (2, f"file.unlink(); file.symlink_to({str(secret)!r})", "no plain JSON file"),
            ]:
                server.script += [cell(forged.format(value, change)), "Done."]
                result = await session.prompt("Again.", returns=int)
                with pytest.raises(hames.NotDone, match=words):
                    print(result.value)

            server.script += [stall("Hm"), "Second."]
            first, second = session.prompt("First."), session.prompt("Second.")
            await eventually(lambda: "First." in server.requests[-1].last)
            await session.interrupt()
            assert [(await first).status, (await second).value] == ["interrupted", "Second."]
        with pytest.raises(hames.UsageError, match="not open"):
            session.prompt("Late.")
        server.script += [fail(401, "bad key")]
        failed = await hames.run("More.", resume="talk", **options(world, server))
        assert (failed.session, failed.status) == (session.id, "error")
        assert "How long?" in server.requests[-1].text
        assert asyncio.all_tasks() == {asyncio.current_task()}

    before = psutil.Process().children(recursive=True)
    with Server([cell(busy), cell("n"), "4"]) as server:
        asyncio.run(main(server))
    assert server.refusals == []
    assert psutil.Process().children(recursive=True) == before


def test_a_goal_keeps_the_agent_going(world):
    with Server(["Done?", cell("await goal.block('No key.')"), "Stuck."]) as server:
        result = asyncio.run(hames.run("Begin.", goal="It is deployed", **options(world, server)))
    assert (result.status, "No key." in result.text) == ("blocked", True)
    assert "The goal is not complete: It is deployed" in server.requests[1].last


def test_calls_made_without_a_pause_keep_their_order(world):
    async def main(server):
        async with hames.Session(**options(world, server)) as session:
            run = session.prompt("One.")
            await session.steer("Two.")
            await run
            assert server.requests[-1].text.index("One.") < server.requests[-1].text.index("Two.")
            assert [event.type async for event in run][-1] == "result"

            run = session.prompt("Hang.")
            await session.interrupt()
            assert (await run).status == "interrupted"
            forgotten = session.prompt("Hang.")
        with pytest.raises(hames.UsageError, match="closed before"):
            await forgotten

    with Server(lambda seen: stall("Hm") if "Hang." in seen.last else "Done.") as server:
        asyncio.run(main(server))


@pytest.mark.parametrize("hook", ["veto", "on_event"])
def test_a_hook_that_raises_stops_the_run(world, hook):
    def broken(given):
        if hook == "veto" or given.type == "delta":
            raise LookupError("my own bug")

    step = cell("Path('ran').touch()") if hook == "veto" else stall("Well")
    with Server([step]) as server, pytest.raises(LookupError, match="my own bug"):
        asyncio.run(hames.run("Go.", **{hook: broken}, **options(world, server)))
    assert server.count == 1 and not (world.project / "ran").exists()


def test_a_hook_that_closes_its_session_gets_an_error_and_no_deadlock(world):
    async def main(server):
        async def close(event):
            if event.type == "delta":
                await session.close()

        async with hames.Session(on_event=close, **options(world, server)) as session:
            await session.prompt("Go.")

    with Server([stall("Well")]) as server, pytest.raises(hames.UsageError, match="interrupt"):
        asyncio.run(main(server))


@pytest.mark.unforked
def test_wrong_arguments_are_named_and_cost_nothing(world):
    async def main(server):
        for wrong, words in [
            ({"max_turn": 3}, "Did you mean 'max_turns'"),
            ({"functions": [lambda: 1]}, "Pass a dict"),
            ({"functions": {"bash": print}}, "taken in the kernel"),
            ({"functions": print}, "functions must be a list or a dict"),
            ({"veto": "git push"}, "veto must be a function, not str"),
            ({"name": 7}, "name must be a string, not int"),
            ({"files": [7]}, "files= takes paths"),
            ({"api_key": "made-up"}, "HAMES_API_KEY"),
            ({"resume": "nobody"}, "nobody"),
            ({"cwd": world.folder / "absent"}, "does not exist"),
            ({"returns": object()}, "no JSON form"),
            ({"context": (n for n in "ab")}, "cannot be pickled"),
            ({"context": Path("absent.txt")}, "absent.txt, which does not exist"),
            ({"files": ["absent.txt"]}, "Cannot attach absent.txt"),
        ]:
            with pytest.raises(hames.UsageError, match=words):
                await hames.run("Go.", **options(world, server) | wrong)

    with Server() as server:
        asyncio.run(main(server))
    assert server.count == 0


NOTEBOOK = """
import asyncio, os, resource, signal, sys, psutil, hames
from IPython.core.interactiveshell import InteractiveShell

def state():
    limits, handler = resource.getrlimit(resource.RLIMIT_NOFILE), signal.getsignal(signal.SIGINT)
    process = psutil.Process()
    return limits, handler, dict(os.environ), os.getcwd(), sys.stdout, process.children()

async def main():
    shell, before = InteractiveShell.instance(), state()
    for code in sys.argv[1:]:
        (await shell.run_cell_async(code, transformed_cell=code, silent=True)).raise_error()
    assert state() == before

resource.setrlimit(resource.RLIMIT_NOFILE, (500, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
asyncio.run(main())
"""


@pytest.mark.slow
def test_runs_share_a_notebooks_loop_and_change_nothing_in_it(world):
    def script(seen):
        if "Hang." in seen.last:
            return cell("await bash('sleep 600')")
        return seen.last if seen.turn else cell("print(os.environ['MARK'])")

    with Server(script) as server:
        cells = [
            f"import asyncio, hames; given = dict(model='openai-chat/m', base_url='{server.url}')",
            "hang = asyncio.create_task(hames.run('Hang.', **given))",
            "runs = [hames.run('Say.', env={'MARK': mark}, **given) for mark in 'ab']",
            "print([result.value for result in await asyncio.gather(*runs)])",
            "while not hang.done(): hang.cancel(); await asyncio.sleep(0.001)",
        ]
        assert python(world, "-c", NOTEBOOK, *cells) == "['a', 'b']\n"


def example_script(seen):
    """A scripted stand-in for the model, which gives each example what it asks for."""
    if seen.turn:
        return "Done."
    if "overdue" in seen.last:
        return cell(
            "late = [row for row in context if (await account(row['customer']))['overdue']]\n"
            "await rlm.answer([{'customer': r['customer'], 'amount': r['amount']} for r in late])"
        )
    if "test_total.py" in seen.last:
        return cell("await edit('total.py', '[1:]', '')")
    return cell("await bash('git push')", "print('three files')")


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_the_examples_run(world, example):
    expected = {
        "fix_a_test.py": "done; the gate passed: True",
        "typed_answer.py": "Hold(customer='globex', amount=310.0)",
        "watch_and_veto.py": "Pushing is the user's job.",
    }
    with Server(example_script) as server:
        world.home.mkdir()
        world.home.joinpath("config.toml").write_text(
            f'model = "openai-chat/m"\nbase_url = "{server.url}"'
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{world.env['PATH']}"
        assert expected[example] in python(world, EXAMPLES / example, env={"PATH": path})


@pytest.mark.slow
def test_a_type_checker_follows_the_api(world):
    world.write(
        "use.py",
        "import hames\n"
        "async def main() -> None:\n"
        "    reveal_type((await hames.run('x', returns=list[int], cell_timeout=5)).value)\n"
        "    await hames.Session(veto=3).close()\n"
        "    hames.Sesion\n",
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    said = subprocess.run(command, cwd=world.project, capture_output=True, text=True).stdout
    assert 'use.py:3: note: Revealed type is "list[int]"' in said.replace("builtins.", "")
    assert [line[:9] for line in said.splitlines() if ": error:" in line] == [
        "use.py:4:",
        "use.py:5:",
    ]


@pytest.mark.parametrize(("given", "text"), [("'3.18.0'", "3.18.0"), ("[3, 18]", "[3,18]")])
def test_an_answer_that_was_asked_for_as_text_is_not_the_note_on_it(world, given, text):
    with Server([cell(f"await rlm.answer({given})"), "That is it."]) as server:
        result = asyncio.run(hames.run("Which?", returns=str, **options(world, server)))
    assert result.value == text


def test_a_type_that_json_lacks_is_named(world):
    lock = dataclasses.make_dataclass("Lock", [("path", Path)])
    with Server([]) as server, pytest.raises(hames.UsageError, match=r"Path.* not supported"):
        asyncio.run(hames.run("Which?", returns=lock, **options(world, server)))


def test_a_class_of_the_callers_goes_in_as_context_and_comes_back(world):
    @dataclasses.dataclass
    class Row:
        count: int

    with Server([cell("await rlm.answer(context * 2)"), "Doubled."]) as server:
        asked = hames.run("Double.", context=[Row(1)], returns=list[Row], **options(world, server))
        assert asyncio.run(asked).value == [Row(1), Row(1)]
