"""Each factor reaches the model, and what is not a factor is the same for every variant."""

import re
import tomllib

import pytest
from support.lab import answer, experiment, jsonl, run, sums
from support.server import Server, say


@pytest.mark.slow
def test_sampling_is_a_factor_and_each_repeat_has_its_own_seed(world):
    with Server(answer) as server:
        rest = "[variants.warm]\ntemperature = 0.7"
        experiment(world, server, sums(1), rest, "repeats = 2", "temperature = 0\nseed = 5")
        assert run(world)["variants"]["warm"]["factors"] == ["temperature"]
    sent = sorted((seen.body["temperature"], seen.body["seed"]) for seen in server.requests)
    assert sent == [(0, 5), (0, 6), (0.7, 5), (0.7, 6)]


def test_a_factor_that_the_model_does_not_take_is_refused(world):
    with Server() as server:
        path = experiment(world, server, sums(1), "[variants.cold]\ntemperature = 0")
        path.write_text(path.read_text().replace("/small", "/o3"))
        ran = world.hames("lab", "run", "lab.toml")
    assert ran.code == 2 and "o3 does not take temperature" in ran.err


def test_the_plain_tools_get_the_same_preview_of_a_long_input(world):
    rows = sums(1, context="".join(f"line {n}\n" for n in range(20_000)))
    with Server(answer) as server:
        experiment(world, server, rows, '[variants.shell]\ntools = "shell"')
        run(world)
    kernel, shell = (re.findall(r"(?m)^line \d+$", seen.text) for seen in server.requests)
    assert kernel == shell and 0 < len(kernel) < 200


@pytest.mark.slow
def test_no_share_of_tokens_is_printed_as_over_100_percent(world):
    def model(seen):
        read = 9000 if "Be wordy." in seen.text else 1000
        return say(answer(seen), usage={"input_tokens": read, "output_tokens": 0})

    with Server(model) as server:
        experiment(world, server, sums(3), '[variants.wordy]\ninstructions = "Be wordy."')
        printed = world.hames("lab", "run", "lab.toml").out
    assert "9,000 (×9.0)" in printed and "9.0 times the tokens" in printed
    assert not re.search(r"\d{3}%", printed)


WRITTEN = (
    '<tool_call>\n{"name": "bash", "arguments": {"command": "echo $((6 * 111))"}}\n</tool_call>'
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "reply", "told"),
    [
        ([], WRITTEN, "666"),
        (["tool_mode=text"], "```bash\necho $((6 * 111))\n```\nIt prints the number 123.", "666"),
        ([], "I've fixed the file.", "no code has run"),
        (["prompt=lean"], "It is 123.", "that answer is a guess"),
    ],
)
def test_the_plain_tools_get_the_same_recoveries(world, settings, reply, told):
    flags = [word for each in ("tools=shell", *settings) for word in ("--set", each)]
    with Server([reply, "No."]) as server:
        world.run(server, *flags)
    assert told in server.requests[1].last
    assert "the number 123" not in server.requests[1].text


@pytest.mark.parametrize(
    ("model", "present", "absent"),
    [
        ("m-3b", {"full-prompt", "no-previews"}, {"no-strategy", "no-conduct"}),
        ("m-70b", {"no-strategy", "no-conduct"}, {"full-prompt", "no-previews"}),
    ],
)
def test_an_ablation_fits_the_prompt_that_the_model_gets(world, model, present, absent):
    world.write("tasks.jsonl", jsonl(sums(1)))
    with Server() as server:
        flags = ["-m", f"openai-chat/{model}", "--base-url", server.url]
        names = set(
            tomllib.loads(world.hames("lab", "ablate", "tasks.jsonl", *flags).out)["variants"]
        )
    assert present <= names and not absent & names


@pytest.mark.slow
def test_the_forecast_of_a_first_turn_fits_either_prompt(world):
    with Server(answer) as server:
        path = experiment(world, server, sums(1), '[variants.full]\nprompt = "full"')
        path.write_text(path.read_text().replace("/small", "/m-3b"))
        guessed = run(world, "--dry-run")["variants"]
        run(world)
    firsts = sorted(seen.tokens for seen in server.requests if len(seen.body["messages"]) == 2)
    reply = 200
    for name, sent in zip(("baseline", "full"), firsts, strict=True):
        assert sent <= guessed[name]["tokens"][0] - reply <= 1.6 * sent  # it errs high
