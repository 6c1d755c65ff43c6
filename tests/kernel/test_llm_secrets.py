"""What `llm()` returns may be written to a file, so no mask is left in it."""

from support.server import Server, cell

KEYS = {"A_TOKEN": "k7Qm2xVb9Lr4Tz8WnP3s", "B_TOKEN": "p4Xn8Rt2Lq6Vw9ZcM1d"}


def rewritten(world, text):
    file = world.write("notes", text)
    steps = [cell("Path('notes').write_text(await llm(Path('notes').read_text()))"), "Done."]
    with Server(lambda seen: seen.last if seen.purpose == "llm" else steps.pop(0)) as server:
        ran = world.run(server, env=KEYS)
    assert not any(key.encode() in seen.raw for seen in server.requests for key in KEYS.values())
    return file.read_text(), ran.outputs[0]


def test_the_one_secret_of_a_prompt_is_back_in_the_reply(world):
    assert rewritten(world, f"key: {KEYS['A_TOKEN']}")[0] == f"key: {KEYS['A_TOKEN']}"


def test_a_reply_that_repeats_one_of_several_is_refused(world):
    text, told = rewritten(world, " ".join(KEYS.values()))
    assert text == " ".join(KEYS.values()) and "placeholders of your own" in told
