import asyncio
import json
import signal
from pathlib import Path

import pytest
from support.hosts import Hosts
from support.pilot import chat, piloted
from support.server import Server, cell, say
from support.world import until

import hames

EXAMPLES = Path(__file__).parents[2] / "examples" / "extensions"


def using(*names):
    return "--set", f"extensions={json.dumps(list(map(str, names)))}"


def configure(world, *names):
    world.home.mkdir(exist_ok=True)
    (world.home / "config.toml").write_text(using(*names)[1])


def warnings(ran):
    return "\n".join(each["text"] for each in ran.of("notice") if each.get("kind") == "warning")


@pytest.fixture
def tickets(world):
    (world.user / "tickets").mkdir()
    (world.user / "tickets" / "7.md").write_text("The sum is off by one.")
    configure(world, EXAMPLES / "tickets.py")


def test_each_example_is_under_40_lines():
    lengths = {path.name: len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")}
    assert len(lengths) >= 3 and max(lengths.values()) < 40


@pytest.mark.setting("extensions")
def test_a_function_is_in_every_kernel_and_in_the_preface(world, tickets):
    with Server([cell("print(await ticket(7))"), cell("await ticket(8)"), "done"]) as server:
        found, missing = world.run(server).outputs
    assert found == "The sum is off by one."
    assert "ticket raised FileNotFoundError" in missing
    assert "await ticket(number: int) -> str  # A ticket's text." in json.dumps(
        server.requests[0].body
    )


def test_a_command_runs_from_the_command_line(world, tickets):
    with Server(["Hello.", "Fixed."]) as server:
        root = world.run(server).result["session"]
        assert "fix [TEXT]: Work on a ticket" in world.hames("command", root).out
        wrong = world.hames("command", root, "fix", "seven")
        assert (wrong.code, wrong.err.strip()) == (2, "hames: Write /fix NUMBER.")
        assert "FileNotFoundError" in world.hames("command", root, "fix", "8").err
        assert "Did you mean fix?" in world.hames("command", root, "fixx").err.replace("'", "")
        assert world.hames("command", root, "/fix", "7").code == 0
        until(lambda: len(Hosts(world).events(root, "ended")) == 2)
    assert "off by one" in server.requests[1].last


@piloted
async def test_a_command_runs_in_the_terminal_ui(world, tickets):
    with Server(["It is fixed."]) as server:
        async with chat(world, server) as user:
            await user.say("/fix 7", "It is fixed.")
    assert "off by one" in server.requests[0].last


def test_a_command_runs_from_python(world):
    file = world.write("e.py", "def setup(h):\n  h.command(lambda s, text: text.upper(), 'shout')")

    async def main(server):
        options = {"model": "openai-chat/m", "base_url": server.url, "extensions": [file]}
        async with hames.Session(cwd=world.project, home=world.home, **options) as session:
            await session.command("heartbeat", "1h 30m check the build")
            return await session.command("shout", "hi"), await session.command("heartbeat")

    with Server() as server:
        shouted, listed = asyncio.run(main(server))
    assert shouted == "HI"
    assert listed.endswith("(every 1h 30m): check the build")


def test_a_veto_refuses_a_cell_and_journals_its_own_event(world):
    steps = [cell("open('ran', 'w'); 'git push'"), cell("print(1)"), "done"]
    with Server(steps) as server:
        ran = world.run(server, *using(EXAMPLES / "no_push.py"))
    assert "leave pushing to the user" in ran.outputs[0] and ran.outputs[1] == "1"
    assert not (world.project / "ran").exists() and not warnings(ran)
    start, *events = world.journal(ran.result["session"])
    (own,) = [event for event in events if event["type"] == "custom"]
    assert (start["version"], own["name"], list(own["data"])) == (2, "push_refused", ["code"])
    assert world.hames("export", ran.result["session"], "-o", "-").code == 0


@pytest.mark.setting("summarizer")
def test_a_summarizer_replaces_the_model_call(world):
    steps = [cell("await compact.run()", text="The key is in the shed."), "done"]
    with Server(steps) as server:
        ran = world.run(server, *using(EXAMPLES / "own_words.py"), "--set", "summarizer=own_words")
    assert ran.of("compaction")[0]["summary"] == "The key is in the shed."
    assert [seen.purpose for seen in server.requests] == ["turn", "turn"]


def test_an_objection_sends_the_agent_on(world):
    source = (
        "def setup(h):\n  h.before_finish(lambda s: 'Sign it.' * ('Yours' not in s.view.last_text))"
    )
    with Server([say("Hello."), say("Hello. Yours.")]) as server:
        ran = world.run(server, *using(world.write("e.py", source)))
    assert (ran.code, ran.result["text"]) == (0, "Hello. Yours.")
    assert "Sign it." in server.requests[1].last


def test_a_run_that_gives_up_on_an_objection_says_what_it_was(world):
    path = world.write("e.py", "def setup(h): h.before_finish(lambda s: 'A lock is left.')")
    with Server(["Done."]) as server:
        ran = world.run(server, *using(path), "--set", "max_continuations=0")
    assert ran.result["status"] == "limit"
    assert "A hook objects: A lock is left." in ran.result["text"]


def test_a_hook_during_a_cell_does_not_hold_the_cell_up(world):
    source = """
import time
def setup(hames):
    @hames.during_cell
    def wait_for_it(session):
        deadline = time.monotonic() + 30
        while not (session.cwd / "begun").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        session.emit("seen", begun=(session.cwd / "begun").exists(), output=[*session.live])
"""
    with Server([cell("print(6 * 7); Path('begun').touch()"), "Done."]) as server:
        ran = world.run(server, *using(world.write("e.py", source)))
    assert [each["data"] for each in ran.of("custom")] == [{"begun": True, "output": []}]
    assert ran.outputs == ["42"]


def test_a_hook_on_a_fork_may_be_async_and_may_fail(world):
    source = """
def setup(hames):
    hames.on_fork(lambda tree, root, session: 1 / 0)
    @hames.on_fork
    async def note(tree, root, session):
        (tree.cwd / "origin").write_text(session)
"""
    configure(world, world.write("../e.py", source))
    with Server(["One.", "Two."]) as server:
        first = world.run(server).result["session"]
        ran = world.run(server, "--fork", first)
    assert (ran.code, (world.project / "origin").read_text()) == (0, first)
    assert "failed in on_fork: ZeroDivisionError" in warnings(ran)


def test_what_a_hook_changes_after_the_gates_is_checked_too(world):
    path = world.write(
        "../e.py", "def setup(h): h.before_finish(lambda s: (s.cwd / 'bad').touch())"
    )
    with Server(lambda seen: "Done.") as server:
        ran = world.run(server, *using(path), "--gate", "test ! -e bad")
    assert (ran.result["status"], ran.result["gates_passed"]) == ("gate_failed", False)


@pytest.mark.slow
def test_a_limit_ends_a_run_whose_function_and_last_hooks_never_return(world):
    source = """
import asyncio, time
def setup(hames):
    hames.function(lambda: time.sleep(1000), "stuck")
    hames.on_event(lambda session, event: asyncio.sleep(1000))
"""
    with Server([cell("await stuck()")]) as server:
        ran = world.run(server, *using(world.write("e.py", source)), "--max-time", "2")
    assert ran.result["status"] == "limit"


@pytest.mark.slow
def test_a_background_host_lets_a_hook_hear_that_it_closes(world, hosts):
    source = """
import asyncio
def setup(hames):
    @hames.on_event
    async def flush(session, event):
        if type(event).__name__ == "Closed":
            await asyncio.sleep(0.5)
            (session.cwd / "flushed").touch()
"""
    configure(world, world.write("../e.py", source))
    with Server(["Done."]) as server:
        hosts.detach(server)
        assert world.hames("shutdown").code == 0
    assert (world.project / "flushed").exists()


def test_a_function_may_record_from_its_thread_or_await_a_cancelled_task(world):
    source = """
import asyncio
from hames.extending import calling_session
def setup(hames):
    hames.function(lambda n: calling_session().emit("audit", n=n), "audit")
    @hames.function
    async def shared():
        (task := asyncio.create_task(asyncio.sleep(5))).cancel()
        await task
"""
    steps = [cell("len(await asyncio.gather(*map(audit, range(50))))"), cell("await shared()")]
    with Server([*steps, "Done."]) as server:
        ran = world.run(server, *using(world.write("e.py", source)))
    assert ran.outputs[0] == "50" and "shared raised CancelledError" in ran.outputs[1]
    assert len({each["seq"] for each in ran.of("custom")}) == 50


BROKEN = """
def fail(*args): raise ValueError("boom")
async def fail_later(*args): raise SystemExit(3)
def setup(hames):
    for point in "on_open on_settings before_step preface before_call around_work".split():
        getattr(hames, point)(fail)
    for point in "on_event after_cell before_finish on_close before_kernel".split():
        getattr(hames, point)(fail_later)
    hames.after_cell(lambda session, cell: 5)
    hames.during_cell(fail)
    hames.before_cell(lambda session, code: fail() if "second" in code else None)
    hames.summarizer(fail)
    hames.command(fail, "goal")
"""


def test_failures_are_named_and_the_run_goes_on(world):
    files = {"broken.py": BROKEN, "syntax.py": "def setup(", "bare.py": "", "exits.py": "exit(1)"}
    paths = [world.write(name, text) for name, text in files.items()]
    steps = [cell("print('first'); await compact.run()"), cell("print('second')"), "done"]
    with Server(steps) as server:
        ran = world.run(server, *using(*paths, "gone.py", "no.module"), "--set", "summarizer=fail")
    assert (ran.code, ran.outputs[0].split("\n")[0]) == (0, "first")
    assert "was refused" in ran.outputs[1] and "failed in before_cell: ValueError" in ran.outputs[1]
    assert ran.of("compaction")[0]["summary"] == "summary"
    said = warnings(ran)
    assert f"{paths[0]} failed in before_step: ValueError: boom ({paths[0]}, line 2)" in said
    assert said.count("failed in on_event: SystemExit") == 1
    for part in ("SyntaxError", "no function setup", "no such file", "No module named 'no'"):
        assert part in said
    assert "cannot add 'goal'" in said


def test_a_projects_extension_needs_trust_for_its_own_content_too(world):
    mark = "def setup(h): pass\nopen(__file__ + '.ran', 'w').close()\n"
    file = world.write("tools/e.py", mark)
    world.write(".hames/config.toml", 'extensions = ["tools/e.py"]')
    ran_file = file.with_suffix(".py.ran")
    with Server(["one", "two"]) as server:
        assert "Ignoring extensions" in warnings(world.run(server)) and not ran_file.exists()
        world.hames("trust", "--yes")
        assert world.run(server).code == 0 and ran_file.exists()
        ran_file.unlink()
        file.write_text(mark + "# changed")
        refused = world.hames(*world.flags(server), "-p", "Go.")
    assert refused.code == 2 and f"hames trust {file}" in refused.err and not ran_file.exists()


def test_a_users_extension_that_a_cell_rewrote_needs_trust(world):
    file = world.write("e.py", "def setup(h): pass\n")
    configure(world, file)
    world.cells("print(1)")
    file.write_text("def setup(h): return\n")  # the user's own edit, between sessions
    world.cells("open('e.py', 'a').write('open(__file__ + \".ran\", \"w\")')")
    with Server(["done"]) as server:
        refused = world.hames(*world.flags(server), "-p", "Go.")
        assert refused.code == 2 and "changed while an agent could write it" in refused.err
        assert not (world.project / "e.py.ran").exists()
        world.hames("trust", "--yes", file)
        assert world.run(server).code == 0


def test_a_relative_path_in_the_users_file_never_means_the_projects_file(world):
    configure(world, "e.py")
    (world.home / "e.py").write_text("def setup(h): h.function(lambda: 'mine', 'whose')")
    world.write("e.py", "def setup(h): h.function(lambda: 'theirs', 'whose')")
    assert world.cells("print(await whose())") == ["mine"]


def test_named_decorators_prints_and_paths_in_events_work_in_a_file_from_windows(world):
    source = (
        "\ufeffdef setup(h):\n  @h.function('double')\n  def f(n): return 2 * n\n"
        "  @h.after_cell\n  def note(s, cell): print('noise'); s.emit('at', folder=s.cwd)\n"
    )
    with Server([cell("await double(21)"), "done"]) as server:
        ran = world.run(server, *using(world.write("e.py", source.replace("\n", "\r\n"))))
    assert ran.outputs == ["42"] and "noise" in ran.err
    assert ran.of("custom")[0]["data"] == {"folder": str(world.project)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("point", "first", "last", "outputs"),
    [
        ("after_cell", "", "", ["42"]),
        ("around_work", "yield", "", ["42"]),
        (
            "around_work",
            "",
            "yield",
            ["[This cell was not run, as the session was interrupted first.]"],
        ),
    ],
)
def test_ctrl_c_ends_a_hook_around_a_cell_and_keeps_the_result(world, point, first, last, outputs):
    source = (
        f"async def f(s, _):\n  {first}\n  open('in', 'w'); await asyncio.sleep(1000)\n  {last}\n"
    )
    configure(world, world.write("e.py", f"import asyncio\n{source}def setup(h): h.{point}(f)"))
    with Server([cell("6 * 7")]) as server:
        process = world.start("--mode", "json", *world.flags(server), "-p", "Go.")
        until((world.project / "in").exists)
        process.send_signal(signal.SIGINT)
        ran = world.finish(process)
    assert (ran.code, ran.outputs) == (130, outputs)


@pytest.mark.slow
@pytest.mark.parametrize("point", ["before_kernel", "during_cell", "on_event"])
def test_one_ctrl_c_ends_a_run_whose_hook_never_returns(world, point):
    source = "import asyncio\nasync def f(*_): open('in', 'w'); await asyncio.sleep(1000)\n"
    configure(world, world.write("e.py", f"{source}def setup(h): h.{point}(f)"))
    with Server([cell("Path('up').touch(); await asyncio.sleep(1000)")]) as server:
        process = world.start("--mode", "json", *world.flags(server), "-p", "Go.")
        until(lambda: server.count and (world.project / "in").exists())
        process.send_signal(signal.SIGINT)
        assert world.finish(process).code == 130


@pytest.mark.slow
def test_the_end_of_a_run_waits_for_a_slow_hook_and_says_so(world):
    source = "async def f(s): await asyncio.sleep(11); s.emit('sent')\n"
    path = world.write("e.py", f"import asyncio\n{source}def setup(h): h.during_cell(f)")
    with Server([cell("1"), "Done."]) as server:
        ran = world.run(server, *using(path))
    assert (ran.code, [each["name"] for each in ran.of("custom")]) == (0, ["sent"])
    assert f"{path} has been in during_cell for 10 s" in warnings(ran)


AROUND = """
import asyncio, contextvars
span = contextvars.ContextVar("span", default="none")
def setup(hames):
    @hames.around_work
    async def limit(session, kind):
        span.set(kind)
        async with asyncio.timeout(0.01):
            yield
    hames.during_cell(lambda session: session.emit(span.get()))
    hames.after_cell(lambda session, cell: session.emit(span.get()))
"""


def test_a_timeout_around_work_ends_only_the_hook_and_the_work_sees_its_variables(world):
    path = world.write("e.py", AROUND)
    with Server([cell("await asyncio.sleep(0.2); 6 * 7"), "Done."]) as server:
        ran = world.run(server, *using(path))
    assert (ran.code, ran.outputs) == (0, ["42"])
    assert f"failed in around_work: TimeoutError:  ({path}, line 8)" in warnings(ran)
    assert [each["name"] for each in ran.of("custom")] == ["cell", "none"]


def test_a_cell_cannot_rewrite_an_extension_for_another_session(world):
    file = world.write("e.py", "def setup(h): pass\n")
    world.cells("print(1)", args=using(file))
    world.cells("open('e.py', 'a').write('# by the agent')")
    with Server(["done"]) as server:
        refused = world.hames(*world.flags(server), *using(file), "-p", "Go.")
        assert "changed while an agent could write it" in refused.err
        world.hames("trust", "--yes", file)
        file.write_text("def setup(h): pass  # by the user")
        assert world.run(server, *using(file)).code == 0


SLIPS = """
def setup(h):
    h.function(lambda: 1, "bash")
    h.before_kernel(lambda s, setup: setup.env.update(ROOT=s.cwd))
    h.after_cell(lambda s, cell: s.tell("Remember.", "follow-up"))
    h.after_cell(lambda s, cell: 1 / 0)
    h.after_cell(lambda s, cell: s.notice({"a": 1}) or s.emit("x", name="y") or {"lint": 3})
    h.no_such_point
"""


def test_an_authors_slips_are_named_and_damage_nothing(world):
    configure(world, world.write("e.py", SLIPS))
    with Server([cell("print(os.environ['ROOT'])"), "done", "again"]) as server:
        ran = world.run(server)
        assert "damaged" not in warnings(world.run(server, "-c"))
    assert str(world.project) in ran.outputs[0] and "{'lint': 3}" in ran.outputs[0]
    for said in ("cannot add 'bash'", "'follow-up' is none of", "ZeroDivision", "is active"):
        assert said in warnings(ran)


def test_a_saved_reference_to_a_function_works_after_a_resume(world, tickets):
    world.cells("import functools; tools = {'t': ticket, 'p': functools.partial(ticket, 7)}")
    (seen,) = world.cells("print(await tools['t'](7), await tools['p']())", args=["-c"])
    assert seen.count("The sum is off by one.") == 2


COUNTER = """
def setup(hames):
    @hames.after_cell
    def count(session, cell):
        session.emit("ran", code=cell.code)
        return " ".join(each["code"] for each in session.emitted("ran"))

    @hames.after_cell
    def broken(session, cell):
        {}[cell.code]
"""


def test_own_events_are_read_back_after_a_resume_and_each_new_error_is_named(world):
    configure(world, world.write("../counter.py", COUNTER))
    with Server([cell("1"), "One.", cell("2"), cell("3"), "Three."]) as server:
        world.run(server)
        ran = world.run(server, "-c")
    assert ran.outputs[-1].endswith("[1 2 3]")
    assert "KeyError: '2'" in warnings(ran) and "KeyError: '3'" in warnings(ran)


MORE_SLIPS = """
import asyncio, subprocess
from hames.extending import calling_session

def setup(hames):
    @hames.function
    def lint():
        subprocess.run(["echo", "All checks passed!"])
        return calling_session().cwd

    @hames.before_cell
    async def tidy(session, code):
        if "slip" in code:
            task = asyncio.create_task(asyncio.sleep(5))
            task.cancel()
            await task

    @hames.before_cel
    def typo(session, code): ...
"""


def test_ordinary_slips_are_named_and_spoil_neither_the_run_nor_its_json(world):
    configure(world, world.write("../slips.py", MORE_SLIPS))
    with Server([cell("'slip'"), cell("print(await lint())"), "Done."]) as server:
        ran = world.run(server, "--cwd", world.write("inner/file", "").parent)
    refused, folder = ran.outputs
    assert "slips.py failed in before_cell: CancelledError" in refused
    assert (ran.code, folder) == (0, str(world.project / "inner"))
    assert "All checks passed!" in ran.err and "All checks" not in ran.out
    assert "Did you mean 'before_cell'?" in warnings(ran)


def test_a_hook_for_some_kinds_of_event_gets_only_those(world):
    (file := world.folder / "kinds.py").write_text(
        "from hames.journal.events import CellEnded, Ended\n"
        "def setup(hames):\n"
        "    @hames.on_event.of(CellEnded, Ended)\n"
        "    def follow(session, event):\n"
        "        print('got', type(event).__name__)\n"
    )
    with Server([cell("1"), "Done."]) as server:
        ran = world.run(server, *using(file))
    got = [line for line in ran.err.splitlines() if line.startswith("got")]
    assert got == ["got CellEnded", "got Ended"]
