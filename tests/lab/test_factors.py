"""Each factor reaches the model, and what is not a factor is the same for every variant."""

from support.lab import answer, experiment, run, sums
from support.server import Server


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
