"""Choosing a server and a key, prices and windows, and the commands that manage them."""

import io
import json
import os
import pty
import subprocess
import sys

import msgspec
import pytest
from support.server import CHAT, Server, say
from support.server_client import Client

from hames.config import Home, Settings, UsageError, save_key, saved_keys
from hames.models import Models, providers
from hames.models.variables import key_variables
from hames.ui.commands import providers as commands

URL = "http://127.0.0.1:1/v1"  # never contacted


@pytest.fixture
def resolve(tmp_path):
    def resolve(env=None, name=None, **settings):
        models = Models(Home(tmp_path, tmp_path), env or {}, print)
        return models.resolve(msgspec.convert(settings, Settings), name)

    return resolve


def test_a_key_is_enough_to_choose_a_model(resolve, tmp_path):
    endpoint = resolve({"OPENAI_API_KEY": " k\n", "ANTHROPIC_API_KEY": ""})
    assert (endpoint.provider, endpoint.protocol, endpoint.key) == (
        "openai",
        "openai-responses",
        "k",
    )
    save_key(Home(tmp_path, tmp_path), "groq", "saved")
    assert (resolve().name, resolve().key) == ("groq/openai/gpt-oss-120b", "saved")
    assert resolve({"GROQ_API_KEY": "set"}, model="Groq").key == "set"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "hames login"),
        ({"model": "antropic/x"}, "Did you mean 'anthropic'"),
        ({"model": "claude-opus-5"}, "Did you mean 'anthropic/claude-opus-5'"),
        ({"model": "qwen", "base_url": URL}, "openai-chat/qwen"),
        ({"model": "openai/x"}, "OPENAI_API_KEY"),
        ({"model": "ollama"}, "ollama/NAME"),
        ({"model": "openai-chat/x"}, "--base-url"),
        ({"base_url": URL}, "--model"),
        ({"model": "openai-chat/x", "base_url": "localhost:80"}, "not an http"),
        ({"model": "openai-chat/x", "base_url": "http://h:port"}, "not an http"),
        ({"model": "openai-chat/x", "base_url": "http://u:p@h"}, "password"),
        ({"model": "a/x", "providers": {"a": {}}}, "providers.a.base_url"),
        (
            {"model": "a/x", "providers": {"a": {"base_url": URL, "headers": {"h": "\n"}}}},
            "one line",
        ),
    ],
)
def test_a_wrong_choice_gets_a_remedy(resolve, settings, words):
    with pytest.raises(UsageError, match=words):
        resolve(**settings)


def test_keys_and_addresses_stay_with_their_provider(resolve):
    env = {"OPENAI_API_KEY": "openai", "ANTHROPIC_API_KEY": "anthropic"}
    main = {"model": "openai-chat/m", "base_url": URL, "context_window": 99}
    assert (resolve(env, **main).key, resolve(env, **main).context_window) == ("", 99)
    env["HAMES_API_KEY"] = "gateway"
    sibling, other = (resolve(env, name, **main) for name in ("openai-responses/n", "anthropic/n"))
    assert (sibling.base_url, sibling.key, sibling.context_window) == (URL, "gateway", None)
    assert (other.base_url, other.key) == ("https://api.anthropic.com/v1", "anthropic")
    with pytest.raises(UsageError, match="GROQ_API_KEY"):
        resolve(env, "groq/n", **main)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("box:81", "http://box:81/v1"),
        ("https://box/", "https://box/v1"),
    ],
)
def test_ollama_host_is_honoured(resolve, host, url):
    assert resolve({"OLLAMA_HOST": host}, model="ollama/m").base_url == url


def test_a_custom_provider_has_its_own_key_and_headers(tmp_path):
    with Server(["ok"]) as server, Client(tmp_path, {"CORP": "k"}) as client:
        url = f"{server.url}/chat/completions/?v=1"
        corp = {
            "base_url": url,
            "key_variable": "CORP",
            "default_model": "m",
            "headers": {"X-Team": "a"},
        }
        assert client.use(None, providers={"corp": corp}).call().model == "corp/m"
    (seen,) = server.requests
    assert (seen.headers["authorization"], seen.headers["x-team"]) == ("Bearer k", "a")
    assert seen.target == "/v1/chat/completions?v=1"


@pytest.mark.setting("prices")
def test_prices_come_from_the_provider_then_the_settings(client):
    usage = {"input_tokens": 3000, "cache_read_tokens": 1000, "output_tokens": 100}
    with Server(
        [say("", usage=usage), say("", usage=usage), say("", usage=usage | {"cost": 7})]
    ) as server:
        assert client.use(f"{CHAT}/m", server.url).call().usage.cost is None
        assert msgspec.structs.astuple(client.describe()) == (128_000, False)
        client.use(
            f"{CHAT}/m",
            server.url,
            prices={f"{CHAT}/m": {"input": 2, "output": 10, "cache_read": 1}},
        )
        assert [client.call().usage.cost for _ in range(2)] == [pytest.approx(0.006), 7]
    assert client.describe().priced and not client.home.cache.exists()


def test_the_catalog_is_read_once_in_another_process(tmp_path, monkeypatch):
    from genai_prices import Usage, calc_price

    (tmp_path / "json.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    name, counts = "gpt-6.2-sol", {"output_tokens": 50, "cache_read_tokens": 400}
    with Server(lambda seen: say("", usage=counts | {"input_tokens": int(seen.last)})) as server:
        with Client(tmp_path) as client:
            client.use(f"{CHAT}/{name}", server.url)
            assert not client.describe(tokens=100).priced  # it did not wait
            assert client.describe().context_window == 272_000  # above it, input costs double
        monkeypatch.setattr(sys, "executable", "/nonexistent")
        with Client(tmp_path) as client:
            client.use(f"{CHAT}/{name}", server.url)
            for tokens in (1000, 272_000, 272_001):
                price = calc_price(Usage(input_tokens=tokens, **counts), name).total_price
                assert client.turn(str(tokens)).usage.cost == pytest.approx(float(price))


def test_importing_loads_nothing_heavy():
    code = "import sys, hames.models; print({'httpx2', 'PIL', 'genai_prices'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    known = providers(Settings()).items()
    for variable in ["HAMES_API_KEY", *(name for each in known for name in key_variables(*each))]:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HAMES_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Home.find(os.environ)


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(
    "data", [b"sk-1\n", "sk-1\r\n".encode("utf-16"), b'export GROQ_API_KEY="sk-1"']
)
def test_login_and_logout(home, monkeypatch, capsys, data):
    pipe(monkeypatch, data)
    assert commands.login(["Groq"]) == 0
    assert saved_keys(home) == {"groq": "sk-1"} and "sk-1" not in capsys.readouterr().out
    assert (home.config / "credentials.json").stat().st_mode & 0o777 == 0o600
    assert (commands.logout([]), saved_keys(home)) == (0, {})


@pytest.mark.parametrize(
    ("argv", "data"),
    [([], b"k"), (["grok"], b"k"), (["groq"], b""), (["groq"], b"a b"), (["groq", "k"], b"k")],
)
def test_a_bad_login_saves_nothing(home, monkeypatch, argv, data):
    pipe(monkeypatch, data)
    with pytest.raises(UsageError):
        commands.login(argv)
    assert saved_keys(home) == {}


def test_login_on_a_terminal_hides_the_key(home):
    ours, theirs = pty.openpty()
    code = "from hames.ui.commands.providers import login; login([])"
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **ends):
        screen = b""
        for prompt, typed in ((b"Provider: ", b"groq\n"), (b"hidden", b"sk-1\n"), (b"Saved", b"")):
            while prompt not in screen:
                screen += os.read(ours, 1000)
            os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert saved_keys(home) == {"groq": "sk-1"} and b"sk-1" not in screen


def test_models_lists_a_priced_default_for_every_keyed_preset(home, monkeypatch, capsys):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-1")
    commands.models(["--json"])
    listing = json.loads(out := capsys.readouterr().out)
    known = {model["name"]: model for model in listing["models"]}
    assert listing["default"].startswith("deepseek/") and "sk-1" not in out
    assert [p["name"] for p in listing["providers"] if p["has_key"]] == ["deepseek"]
    for provider in listing["providers"]:
        if provider["key_variable"]:
            model = known[f"{provider['name']}/{provider['default_model']}"]
            assert model["price"]["output"] > 0 and model["context_window"] > 100_000, model
    commands.models(["anthropic/", "OPUS-5-5"])
    assert "1,000,000" in capsys.readouterr().out
