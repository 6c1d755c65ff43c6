"""`temperature`, `top_p`, `seed` and `extra_body`, on each protocol and from the command line."""

import pytest
from support.server import CHAT, MESSAGES, RESPONSES, Server, fail
from support.server_client import Client

from hames.models import ModelError

ALL = {"temperature": 0, "top_p": 0.5, "seed": 0}


def sampled(seen):
    return {name: seen.body[name] for name in ALL if name in seen.body}


def test_nothing_is_sent_unless_it_is_set(client, protocol):
    with Server(["ok"]) as server:
        client.use(f"{protocol}/m", server.url).call()
    assert sampled(server.requests[0]) == {}


@pytest.mark.parametrize(
    ("model", "thinking", "sent"),
    [
        (f"{CHAT}/m", None, "temperature top_p seed"),
        (f"{CHAT}/gpt-oss-20b", "high", "temperature top_p seed"),
        (f"{CHAT}/o3", None, "seed"),
        (f"{RESPONSES}/gpt-4.1", None, "temperature top_p"),
        (f"{RESPONSES}/gpt-5.2", None, "temperature top_p"),
        (f"{RESPONSES}/gpt-5.5", None, ""),
        (f"{RESPONSES}/gpt-5.5", "off", "temperature top_p"),
        (f"{MESSAGES}/m", None, "temperature top_p"),
        (f"{MESSAGES}/claude-haiku-4-5", None, "temperature"),
        (f"{MESSAGES}/claude-haiku-4-5", "high", ""),
        (f"{MESSAGES}/claude-opus-5-5", None, ""),
    ],
)
def test_a_model_gets_what_it_takes_and_the_rest_is_named_once(client, model, thinking, sent):
    with Server(["ok", "ok"]) as server:
        client.use(model, server.url, **ALL)
        client.call(thinking=thinking)
        client.call(thinking=thinking)
    assert [sampled(seen) for seen in server.requests] == [{k: ALL[k] for k in sent.split()}] * 2
    said = " ".join(client.watcher.notices)
    assert [said.count(f"take {name}") for name in ALL] == [name not in sent for name in ALL]


def test_a_setting_that_the_server_refuses_is_dropped(client, protocol):
    with Server([fail(400, "Unsupported parameter: 'temperature'"), "ok"]) as server:
        client.use(f"{protocol}/m", server.url, temperature=0.2, top_p=0.9).call()
    assert sampled(server.requests[1]) == {"top_p": 0.9}
    assert "does not take temperature" in client.watcher.notices[0]


def test_extra_body_is_merged_and_null_removes_a_field(client):
    with Server(["ok", "ok"]) as server:
        for extra in ({"stream_options": {"more": 1}}, {"stream_options": None}):
            client.use(f"{CHAT}/m", server.url, extra_body=extra).call()
    assert server.requests[0].body["stream_options"] == {"include_usage": True, "more": 1}
    assert "stream_options" not in server.requests[1].body


def test_a_refused_field_of_extra_body_is_an_error(client, protocol):
    with Server([fail(400, "Unknown parameter: 'top_k'")]) as server:
        client.use(f"{protocol}/m", server.url, extra_body={"top_k": 5})
        with pytest.raises(ModelError, match=r"Check extra_body\.top_k"):
            client.call()


@pytest.mark.setting("providers")
def test_extra_body_stays_with_the_main_provider(client):
    with Server(["ok"]) as server:
        other = {"other": {"base_url": server.url}}
        client.use(f"{CHAT}/m", server.url, providers=other, extra_body={"top_k": 5}, seed=3)
        client.endpoint = client.models.resolve(client.settings, "other/m")
        client.call()
    assert "top_k" not in server.requests[0].body and server.requests[0].body["seed"] == 3


@pytest.mark.slow  # importing pydantic-ai takes seconds
def test_a_bridged_provider_gets_them_too(tmp_path):
    with Server(["ok"]) as server, Client(tmp_path, {"AZURE_OPENAI_API_KEY": "k"}) as client:
        client.use("azure/gpt-4.1", server.url[:-3], extra_body={"top_k": 5}, **ALL).call()
    assert sampled(server.requests[0]) == {"temperature": 0, "top_p": 0.5}
    assert server.requests[0].body["top_k"] == 5
    assert "does not take seed" in client.watcher.notices[0]


@pytest.mark.setting("model", "base_url", "temperature", "top_p", "seed", "extra_body")
def test_flags_reach_the_request(world):
    flags = ["--temperature", "0", "--top-p", "0.5", "--seed", "0", "--set", "extra_body.top_k=20"]
    flags += ["--set", "extra_body.kwargs.Think=false", "--set", "extra_body.tier=flex"]
    with Server(["ok"]) as server:
        ran = world.hames("-p", "Hi", "-m", f"{CHAT}/m", "--base-url", server.url, *flags)
    body = server.requests[0].body
    assert (ran.code, sampled(server.requests[0])) == (0, ALL)
    assert (body["top_k"], body["kwargs"], body["tier"]) == (20, {"Think": False}, "flex")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--temperature", "3"], "temperature cannot be"),
        (["--top-p", "nan"], "top_p cannot be"),
        (["--set", "extra_body.max_tokens=5"], "max_output_tokens"),
        (["--set", "extra_body={day = 2020-01-01, x = nan}"], "plain JSON"),
    ],
)
def test_a_bad_value_is_refused(world, flags, words):
    ran = world.hames("-p", "Hi", *flags)
    assert ran.code == 2 and words in ran.err
