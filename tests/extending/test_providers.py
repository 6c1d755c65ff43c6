import asyncio
import json
import signal
import sys

import pytest
from support.editor import editor
from support.hosts import Hosts
from support.manual import ROOT
from support.pilot import chat, piloted
from support.server import Server
from support.world import until

HEAD = "import asyncio, json, pathlib, time\nfrom hames.extending import *\n"


def provide(world, source, options="", settings=""):
    """Offers the function `own` in `source` as a provider."""
    world.home.mkdir(exist_ok=True)
    setup = f"\ndef setup(hames): hames.provider(own{options})\n"
    (world.home / "e.py").write_text(HEAD + source + setup)
    (world.home / "config.toml").write_text(
        f'extensions = ["e.py"]\nretry_delay = 0.01\n{settings}'
    )


def run(world, *args):
    return world.hames("--mode", "json", "-m", "own/m", *args, "-p", "Go.")


def test_the_example_runs_cells_in_text_mode(world):
    program = world.write(
        "model.py",
        "import sys\nprint('It is 42.' if '<output>\\n42' in sys.stdin.read() "
        "else '```python\\nprint(6 * 7)\\n```')",
    )
    example = ROOT / "examples/extensions/piped.py"
    ran = run(world, "--set", f"extensions={example}", "-m", f"piped/{sys.executable} {program}")
    assert (ran.outputs, ran.result["text"].strip()) == (["42"], "It is 42.")
    assert ran.of("equipped")[0]["tool_mode"] == "text"
    assert ran.result["usage"]["input_tokens"] > 500 and ran.result["usage"]["cost"] is None


FAMILY = """
async def own(request):
    if request.model != "m":
        yield f"{request.model} for {request.purpose}"
    elif isinstance(request.messages[-1], User) and len(request.messages) < 3:
        code = "print(await llm('x')); print(await (await rlm('x', model='own/child')))"
        yield Call("", request.tools[0].name, json.dumps({"code": code}))
    else:
        yield "All "
        yield "done."
    yield Usage(1000, 100)
"""


def test_native_calls_side_calls_children_and_prices(world):
    prices = "".join(
        f'prices."own/{m}" = {{input = 1, output = 10}}\n' for m in ("m", "side", "child")
    )
    provide(world, FAMILY, ", tools=True", prices)
    ran = run(world, "--set", "side_model=own/side", "--max-cost", "1")
    assert "side for llm" in ran.outputs[0] and "child for turn" in ran.outputs[0]
    calls = len(ran.of("reply")) + len(ran.of("charged"))
    assert (ran.result["text"], ran.result["usage"]["input_tokens"]) == ("All done.", 1000 * calls)
    assert ran.result["usage"]["cost"] == pytest.approx(0.002 * calls)


FLAKY = """
class Busy(Exception): status_code = 503
steps = [ConnectionResetError("cut"), Busy("busy"), ModelError("rate_limit", "slow down"), None]
def own(request):
    yield Usage(10, 1)
    yield "Hel"
    if steps:
        if error := steps.pop(0):
            raise error
        time.sleep(1000)
    yield "lo."
"""


@pytest.mark.slow
def test_passing_failures_and_a_stall_are_retried_and_charged(world):
    provide(world, FLAKY, settings="stall_timeout = 1")
    ran = run(world)
    retries = [each["text"] for each in ran.of("notice") if each.get("kind") == "retry"]
    for text, cause in zip(retries, ("cut", "busy", "slow down", "stall_timeout"), strict=True):
        assert text.startswith("own/m ") and cause in text
    assert (ran.result["text"], ran.result["usage"]["input_tokens"]) == ("Hello.", 50)


def test_a_reply_is_cut_after_its_cell_and_the_budget_holds(world):
    source = "async def own(request):\n  yield '```python\\nprint(1)\\n```\\n'\n"
    provide(world, source + "  while True:\n    yield 'and so it goes on and on '")
    ran = run(world, "--max-turns", "2")
    assert (ran.result["status"], ran.outputs[0], ran.result["turns"]) == ("limit", "1", 2)
    assert ran.result["usage"]["output_tokens"] < 50


def test_a_provider_that_never_waits_or_ends_is_stopped_by_the_time_limit(world):
    provide(world, "async def own(request):\n  while True:\n    yield 'and on '")
    assert run(world, "--max-time", "0.5s").result["status"] == "limit"


@pytest.mark.parametrize(
    ("body", "said"),
    [("json.loads('{')", "e.py, line 3)"), ("None", "it gave None, which is not text")],
)
def test_a_provider_that_fails_is_named(world, body, said):
    provide(world, f"def own(request): return {body}")
    ran = run(world)
    assert (ran.code, ran.result["failure"]) == (1, "bad_request")
    assert ran.result["text"].startswith("own/m failed: ") and said in ran.result["text"]


@pytest.mark.slow
def test_hames_models_lists_it(world):
    provide(world, "def own(request): return 'Hello.'")
    assert f"The extension {world.home / 'e.py'} adds own." in world.hames("models").out
    last = json.loads(world.hames("models", "--json").out)["providers"][-1]
    assert (last["name"], last["protocol"]) == ("own", None)


def test_hames_models_goes_on_without_an_extension_that_does_not_load(world):
    provide(world, "def own(")
    ran = world.hames("models")
    assert ran.code == 0 and "anthropic" in ran.out and "e.py did not load" in ran.err


def test_hames_models_runs_no_untrusted_extension(world):
    world.write("e.py", "open('ran', 'w')\ndef setup(hames): pass")
    world.write(".hames/config.toml", 'extensions = ["../e.py"]')
    assert world.hames("models").code == 0
    assert not (world.project / "ran").exists()


def test_an_unknown_provider_names_the_extension_that_did_not_load(world):
    provide(world, "def own(")
    ran = world.hames("-m", "own/m", "-p", "Go.")
    assert ran.code == 2 and "e.py did not load: SyntaxError" in ran.err


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_function_that_hangs(world):
    provide(world, "def own(request): open('asked', 'w'); time.sleep(1000)")
    process = world.start("--mode", "json", "-m", "own/m", "-p", "Go.")
    until((world.project / "asked").exists)
    process.send_signal(signal.SIGINT)
    assert world.finish(process).code == 130


@pytest.mark.slow
def test_a_background_host_uses_it(world):
    provide(world, "def own(request): return json.dumps(request.chat[-1])")
    root = world.hames("--detach", "-m", "own/m", "Go on.").out.strip()
    (ended,) = until(lambda: Hosts(world).events(root, "ended"))
    assert json.loads(ended["text"])["content"].endswith("Go on.")


@piloted
async def test_the_terminal_ui_accepts_it(world):
    provide(world, "async def own(request): return f'I am {request.model}.'")
    async with chat(world, model="own/first") as user:
        await user.say("/model own/second", "own/second")
        await user.say("Who?", "I am second.")


@pytest.mark.parametrize(
    "part",
    [
        "Call(1, 'ipython', '{\"code\": \"6 * 7\"}')",
        "Call('', 7, '{}')",
        "Reply(Assistant('hi'), None)",
        "Reply(Assistant('hi'), Usage(), 'stop')",
        "Reply(Assistant('hi', reasoning=None), Usage())",
    ],
)
def test_nothing_that_a_provider_gives_damages_the_journal(world, part):
    source = f"def own(request): return {part} if len(request.messages) < 3 else 'Done.'"
    provide(world, source, ", tools=True")
    run(world)
    assert "damaged" not in run(world, "-c").out


NAMING = "async def own(request): return f'I am {request.model}.'"
PRICED = 'prices."own/big" = {input = 1, output = 2}\n'


@pytest.mark.slow
@piloted
async def test_the_terminal_uis_list_of_models_has_it(world):
    provide(world, NAMING, settings=PRICED)
    with Server() as server:
        async with chat(world, server) as user:
            user.enter("/model")
            await user.see("own/big", "from an extension")
            await user.say("own/…", "The model's name")
            await user.say("small", "The model is now own/small.")
            await user.say("Who?", "I am small.")


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "offered"), [("", "own/default"), (PRICED, "own/big")])
def test_an_editors_list_of_models_has_it(world, settings, offered):
    async def models(server):
        async with editor(world, server) as client:
            made = await client.agent.new_session(cwd=str(world.project), mcp_servers=[])
            return [each.value for each in made.config_options[0].options]

    provide(world, NAMING, settings=settings)
    with Server() as server:
        assert offered in asyncio.run(models(server))


@pytest.mark.parametrize(("settings", "offered"), [("", "own/"), (PRICED, "own/big")])
def test_the_shell_completes_it(world, settings, offered):
    provide(world, f"print('own noise')\n{NAMING}", settings=settings)
    assert world.hames("completion", "--next", "-m", "ow").out.split() == [offered]


OTHERS = 'model = "ollama/usual"\nprices."ollama/priced" = {input = 1, output = 2}\n'


@pytest.mark.slow
@piloted
async def test_the_terminal_ui_offers_the_models_of_the_settings_after_a_switch(world):
    provide(world, NAMING, settings=OTHERS)
    with Server() as server:
        async with chat(world, server) as user:
            await user.say("/model own/small", "The model is now own/small.")
            await user.say("Who?", "I am small.")
            user.enter("/model")
            await user.see("ollama/usual", "ollama/priced")


@pytest.mark.slow
def test_an_editor_is_offered_the_models_of_the_settings(world):
    async def models(server):
        async with editor(world, server) as client:
            made = await client.agent.new_session(cwd=str(world.project), mcp_servers=[])
            return {each.value for each in made.config_options[0].options}

    provide(world, NAMING, settings=OTHERS)
    with Server() as server:
        assert {"ollama/usual", "ollama/priced"} <= asyncio.run(models(server))


def test_the_shell_completes_the_models_of_the_settings(world):
    provide(world, NAMING, settings=OTHERS)
    offered = world.hames("completion", "--next", "-m", "oll").out.split()
    assert {"ollama/usual", "ollama/priced"} <= set(offered)


def test_the_shell_completes_a_provider_of_the_settings(world):
    provide(world, NAMING, settings='providers.mine.base_url = "http://127.0.0.1:9"')
    assert world.hames("completion", "--next", "login", "mine").out.split() == ["mine"]


def test_completion_runs_no_untrusted_extension(world):
    world.write("e.py", "open('ran', 'w')\ndef setup(hames): pass")
    world.write(".hames/config.toml", 'extensions = ["../e.py"]')
    assert "anthropic/" in world.hames("completion", "--next", "-m", "").out
    assert not (world.project / "ran").exists()
