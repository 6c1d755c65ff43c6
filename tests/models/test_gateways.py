"""The variables that the providers' SDKs read: addresses, tokens and headers."""

import asyncio

import acp
import msgspec
import pytest
from acp import schema
from support.editor import editor
from support.server import MESSAGES, Server, cell, fail
from support.server_client import Client

from hames.config import Home, Settings, UsageError
from hames.models import MissingKey, ModelError, Models
from hames.ui.commands import providers as commands

HOST = "https://gateway.invalid"  # never contacted
PRICES = {"m": {"input": 1, "output": 1}}


@pytest.fixture
def resolve(tmp_path):
    def resolve(env, **settings):
        models = Models(Home(tmp_path, tmp_path), env, print)
        return models.resolve(msgspec.convert(settings, Settings))

    return resolve


def sent(tmp_path, env, model, **settings):
    with Server(["ok"]) as server:
        env = {name: value.replace("URL", server.url) for name, value in env.items()}
        with Client(tmp_path, env) as client:
            client.use(model, prices=PRICES, **settings).call()
    return server.requests[0]


@pytest.mark.parametrize(
    ("provider", "variable", "given", "path"),
    [
        ("openai", "OPENAI_BASE_URL", "/team/v1/", "/team/v1"),
        ("openai", "OPENAI_BASE_URL", "", ""),
        ("openai", "OPENAI_API_BASE", "/v1", "/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "", "/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1/team/anthropic/", "/v1/team/anthropic/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1", "/v1"),
        ("groq", "GROQ_BASE_URL", "/groq?team=a", "/groq/openai/v1?team=a"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "", "/v1beta/openai"),
        ("zai", "ZAI_BASE_URL", "/api/coding/paas/v4", "/api/coding/paas/v4"),
    ],
)
def test_an_address_variable_is_read_as_its_sdk_reads_it(resolve, provider, variable, given, path):
    endpoint = resolve({variable: HOST + given}, model=provider)
    assert (endpoint.base_url, endpoint.official) == (HOST + path, False)


def test_settings_win_over_a_variable(resolve):
    env = {"OPENAI_BASE_URL": HOST, "OPENAI_API_KEY": "k"}
    vendor = "https://api.openai.com/v1"
    assert resolve(env, model="openai", base_url=vendor).base_url == vendor
    assert resolve(env, providers={"openai": {"base_url": vendor}}).base_url == vendor


@pytest.mark.parametrize("value", [" ", "https://api.anthropic.com"])
def test_a_variable_that_names_no_gateway_still_needs_a_key(resolve, value):
    with pytest.raises(MissingKey):
        resolve({"ANTHROPIC_BASE_URL": value}, model="anthropic")


@pytest.mark.parametrize(
    "env",
    [
        {"OPENAI_BASE_URL": "gateway:4000"},
        {"OPENAI_BASE_URL": "https://me:secret@gateway.invalid"},
        {"OPENAI_CUSTOM_HEADERS": "Bearer secret: x"},
    ],
)
def test_a_bad_variable_is_named_and_never_passed_over(resolve, env):
    with pytest.raises(UsageError, match=next(iter(env))) as caught:
        resolve(env | {"OPENAI_API_KEY": "k"})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("given", "path"),
    [("/anthropic", "/anthropic/v1"), ("/a/v2beta", "/a/v2beta"), ("/a/messages", "/a")],
)
def test_a_messages_address_gets_its_version(resolve, given, path):
    assert resolve({}, model=f"{MESSAGES}/m", base_url=HOST + given).base_url == HOST + path


@pytest.mark.parametrize(
    ("env", "provider", "key"),
    [
        ({"MOONSHOT_API_KEY": "k"}, "moonshotai", "k"),
        ({"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_API_KEY": ""}, "anthropic", "t"),
        ({"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_API_KEY": "k"}, "anthropic", "k"),
    ],
)
def test_a_key_is_found_under_its_other_name(resolve, env, provider, key):
    assert (resolve(env).provider, resolve(env).key) == (provider, key)


def test_anthropics_token_is_only_a_bearer_token(tmp_path):
    env = {"ANTHROPIC_BASE_URL": "URL", "ANTHROPIC_AUTH_TOKEN": "t"}
    headers = sent(tmp_path, env, "anthropic/m").headers
    assert (headers["authorization"], headers.get("x-api-key")) == ("Bearer t", None)


def test_header_variables_are_sent_under_those_of_the_settings(tmp_path):
    env = {"OPENAI_BASE_URL": "URL", "OPENAI_ORG_ID": "org", "OPENAI_PROJECT_ID": "project"}
    env["OPENAI_CUSTOM_HEADERS"] = "X-Route: a:b\r\nx-team: old\n"
    own = {"openai": {"headers": {"X-Team": "new"}}}
    headers = sent(tmp_path, env, "openai/m", providers=own).headers
    names = ("openai-organization", "openai-project", "x-route", "x-team")
    assert [headers[name] for name in names] == ["org", "project", "a:b", "new"]


@pytest.mark.parametrize(
    ("status", "words"), [(401, "OPENAI_BASE_URL"), (404, "providers.openai.protocol")]
)
def test_a_gateways_error_points_at_the_variable(tmp_path, status, words):
    with Server([fail(status)]) as server:
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "k"}
        with Client(tmp_path, env) as client, pytest.raises(ModelError, match=words):
            client.use("openai/m", prices=PRICES).call()


def test_models_says_where_a_variable_sends_requests(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HAMES_HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{HOST}/v1?key=secret")
    commands.models([])
    assert f"OPENAI_BASE_URL sends openai's requests to {HOST}/v1.\n" in capsys.readouterr().out


def test_cells_do_not_see_a_gateways_headers(world):
    code = "import os; print(sorted(name for name in os.environ if 'ANTHROPIC' in name))"
    with Server([cell(code), "done"]) as server:
        env = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_CUSTOM_HEADERS": "X-Pass: a81Xk20qLm"}
        ran = world.hames("--mode=json", "-m", "anthropic/m", "-p", "Go.", env=env)
    assert server.requests[0].headers["x-pass"] == "a81Xk20qLm"
    assert ran.outputs[0].strip() == "['ANTHROPIC_BASE_URL']"


@pytest.mark.slow
def test_an_editor_without_a_key_is_asked_to_log_in(world):
    async def run(server):
        can = schema.ClientCapabilities.model_validate({"auth": {"terminal": True}})
        async with editor(world, server, capabilities=can) as client:
            with pytest.raises(acp.RequestError, match="needs a key") as caught:
                await client.open()
            assert caught.value.code == acp.RequestError.auth_required().code
            (method,) = client.hello.auth_methods
            login = world.hames("--mode", "acp", *flags, *method.args, input="made-up")
            assert login.code == 0
            await client.agent.authenticate(method_id=method.id)
            await client.say(await client.open(), "Hi")

    with Server(["ok"]) as server:
        corp = f'[providers.corp]\nbase_url = "{server.url}"\nkey_variable = "CORP_KEY"'
        world.home.mkdir()
        (world.home / "config.toml").write_text(corp)
        flags = ["-m", "corp/m"]
        world.flags = lambda server: flags
        asyncio.run(run(server))
    assert server.requests[0].headers["authorization"] == "Bearer made-up"
