"""Whole experiments through the command, against a scripted server."""

import asyncio
import json
import os
import re
import signal
import threading
from urllib.parse import unquote

import psutil
import pytest
from support.lab import answer, experiment, jsonl, number_of, run, sums, trials
from support.server import Server, cell, fail, say, stall
from support.world import is_running, until

LARGE = '[variants.large]\nmodel = "openai-chat/large"\n'


def only_large_knows(seen):
    return answer(seen, seen.model == "large" or number_of(seen) < 3)


def test_a_gain_is_found_reported_in_every_form_and_not_paid_for_twice(world):
    rows = [row | {"group": "<b>odd</b>" if n % 2 else "=even"} for n, row in enumerate(sums(12))]
    with Server(only_large_knows) as server:
        experiment(world, server, rows, LARGE, "repeats = 2")
        report = run(world, "--html", "r.html", "--csv", "v.csv", "--trials", "trials.csv")
        assert server.count == 48
        again = world.hames("lab", "run", "lab.toml")
        assert server.count == 48
    baseline, large = report["variants"]["baseline"], report["variants"]["large"]
    assert (baseline["score"], large["score"], large["delta"]) == (0.25, 1, 0.75)
    assert large["verdict"] == "better"
    assert 0 < large["interval"][0] < 0.75 < large["interval"][1]
    assert baseline["tokens"] + large["tokens"] == server.usage.tokens
    assert large["cost"] is None
    assert large["groups"]["=even"]["delta"] == pytest.approx(4 / 6)
    assert {"model", "hames", "harness", "tasks", "seed", "python", "git"} < set(report["identity"])
    assert "was run before" in again.out
    assert re.search(r"large +1.000 +1.000 +0.000 +\+0.750 .* better", again.out)

    assert {row["group"] for row in trials(world)} == {"<b>odd</b>", "'=even"}
    assert "own,large,1.0,1.0,0.0,0.75," in (world.project / "v.csv").read_text()
    page = (world.project / "r.html").read_text()
    assert page.count("<svg") == 2
    assert "&lt;b&gt;odd" in page and "<b>" not in page
    assert not re.search(r"<script|<link|<img|url\((?!#)", page)
    links = re.findall(r'<a [^>]*href="([^"]+)"', page)
    assert len(set(links)) == 48
    assert len(list(world.project.glob("r-figures/*.svg"))) == 2
    assert "Add 0 and 1000." in (world.project / unquote(links[0])).read_text()


@pytest.mark.slow
def test_failures_are_counted_apart_from_wrong_answers_and_tried_again(world):
    outage = True

    def model(seen):
        if outage and seen.model == "large" and number_of(seen) < 5:
            return fail(503, "Overloaded")
        return "" if number_of(seen) == 11 else only_large_knows(seen)

    with Server(model) as server:
        experiment(world, server, sums(12), LARGE)
        large = run(world)["variants"]["large"]
        assert large["failures"] == {"provider": 5, "machine": 0}
        assert large["statuses"] == {"done": 6, "error": 1}  # empty replies are the model's own
        assert large["score"] == pytest.approx(6 / 7)
        assert large["verdict"] == "inconclusive"
        outage, before = False, server.count
        large = run(world)["variants"]["large"]
    assert server.count == before + 5
    assert (large["scored"], large["retried"], large["verdict"]) == (12, 5, "better")


@pytest.mark.slow
def test_time_that_an_outage_used_up_is_no_wrong_answer(world):
    def model(seen):
        if number_of(seen) == 0:
            return fail(503, "Overloaded", headers={"retry-after": "100"})
        return cell("import time; time.sleep(100)")

    with Server(model) as server:
        path = experiment(world, server, sums(2), baseline="max_time = 10")
        path.write_text(path.read_text().replace("retries = 0", "retries = 1"))
        baseline = run(world)["variants"]["baseline"]
    assert (baseline["failures"]["provider"], baseline["statuses"]) == (1, {"limit": 1})


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [stall(""), fail(429, "Wait.", headers={"retry-after": "60"})])
def test_a_trial_that_only_waited_for_its_provider_has_no_score(world, trouble):
    with Server(lambda seen: trouble) as server:
        path = experiment(world, server, sums(3), top="jobs = 1", baseline="max_time = 2")
        path.write_text(path.read_text().replace("retries = 0", "retries = 1"))
        report = run(world, code=1)
    assert report["variants"]["baseline"]["failures"]["provider"] == 3
    assert "time ran out" in report["notes"][-1] and "Trying again" not in report["notes"][-1]


def test_replies_of_the_fallback_model_are_pointed_out(world):
    def model(seen):
        return fail(503, "Down") if (seen.model, number_of(seen)) == ("small", 0) else answer(seen)

    with Server(model) as server:
        experiment(world, server, sums(1), baseline='fallback_model = "openai-chat/large"')
        notes = run(world)["notes"]
    assert "In 1 trial of baseline, the fallback model openai-chat/large replied" in notes[0]


def test_an_experiment_is_found_by_its_own_file_among_namesakes(world):
    with Server(answer) as server:
        for folder, count in (("a", 1), ("b", 2)):
            world.write(f"{folder}/lab.toml", experiment(world, server, sums(count)).read_text())
            world.write(f"{folder}/tasks.jsonl", jsonl(sums(count)))
            assert world.hames("lab", "run", f"{folder}/lab.toml").code == 0
    assert json.loads(world.hames("lab", "report", "a/lab.toml", "--json").out)["tasks"] == 1
    assert world.hames("lab", "report", "lab.toml").code == 2


@pytest.mark.slow
def test_a_refused_key_stops_the_run_at_once_and_the_ledger_keeps_it(world):
    with Server(lambda seen: fail(401, "Incorrect API key")) as server:
        experiment(world, server, sums(200))
        report = run(world, code=1)
    assert server.count <= 16
    assert report["variants"]["baseline"]["score"] is None
    (entry,) = json.loads(world.hames("lab", "ledger", "--json").out)
    assert entry["status"] == "failed"
    assert "Incorrect API key" in entry["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_nothing_behind_and_resumes(world, how):
    released = threading.Event()
    (temp := world.folder / "temp").mkdir()
    world.env["TMPDIR"] = str(temp)

    def model(seen):
        if number_of(seen) < 2 and not released.is_set():
            return cell("import time; time.sleep(600)")
        return answer(seen)

    with Server(model) as server:
        experiment(world, server, sums(10))
        process = world.start("lab", "run", "lab.toml", "-j", 4)

        def finished():
            logs = world.home.glob("lab/runs/*/trials.jsonl")
            return sum(log.read_text().count('"type":"trial"') for log in logs) == 8

        until(finished)
        until(lambda: len(psutil.Process(process.pid).children(recursive=True)) >= 5)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert process.wait(30) == (130 if how == signal.SIGINT else -how)
        until(lambda: not any(is_running(each.pid) for each in descendants))
        assert not list(temp.glob("*/*"))
        (log,) = world.home.glob("lab/runs/*/trials.jsonl")
        log.write_bytes(log.read_bytes() + b'{"type":"trial","vari')
        released.set()
        report = run(world)
    assert server.count == 12
    assert report["variants"]["baseline"]["score"] == 1
    assert report["usage"]["input_tokens"] == server.usage.input_tokens  # the lost calls too


@pytest.mark.slow
def test_a_worker_that_dies_is_replaced(world):
    asked = threading.Event()

    async def model(seen):
        if not asked.is_set():
            asked.set()
            await asyncio.sleep(600)
        return answer(seen)

    with Server(model) as server:
        experiment(world, server, sums(3))
        process = world.start("lab", "run", "lab.toml", "--json", "-j", 1)
        until(asked.is_set)
        (worker,) = psutil.Process(process.pid).children()
        os.kill(worker.pid, signal.SIGKILL)
        baseline = json.loads(world.finish(process).out)["variants"]["baseline"]
    assert (baseline["score"], baseline["scored"], baseline["retried"]) == (1, 3, 1)


@pytest.mark.slow
def test_the_cost_is_estimated_first_and_the_budget_holds_across_resumes(world):
    usage = {"input_tokens": 900, "output_tokens": 100}
    prices = 'prices."openai-chat/small" = {input = 1000, output = 1000}'  # $1 a call
    with Server(lambda seen: say(answer(seen), usage=usage)) as server:
        experiment(world, server, sums(30), "[budget]\nmax_cost = 10", baseline=prices)
        guess = run(world, "--dry-run")
        assert server.count == 0
        assert not (world.home / "lab").exists()
        assert guess["trials"] == 30
        assert guess["cost"][0] < 60 and guess["cost"][1] > 30
        report = run(world, code=3)
        assert (server.count, report["usage"]["cost"], report["status"]) == (10, 10, "budget")
        assert "20 trials still to run" in world.hames("lab", "report", "lab.toml").out
        assert run(world, "--dry-run")["cost"] == [20, 20]
        assert run(world, "--max-cost", 100)["variants"]["baseline"]["scored"] == 30
        assert server.count == 30


@pytest.mark.slow
def test_the_budget_stops_a_trial_that_never_ends(world):
    usage = {"input_tokens": 900, "output_tokens": 100}
    with Server(lambda seen: cell("import time; time.sleep(0.2)", usage=usage)) as server:
        experiment(world, server, sums(30))
        report = run(world, "--max-tokens", 3000, code=3)
    assert server.count <= 5
    assert report["variants"]["baseline"]["scored"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("grading", [{}, {"command": "sleep 2"}])
def test_a_final_reply_that_is_paid_for_is_scored_though_the_budget_ends(world, grading):
    both = asyncio.Event()

    async def model(seen):
        if server.count == 1:
            return say(answer(seen), usage={"input_tokens": 100})
        if server.count == 3:
            both.set()
        await both.wait()
        return say(answer(seen), usage={"input_tokens": 3000})

    with Server(model) as server:
        experiment(world, server, sums(4, **grading), top="jobs = 2")
        report = run(world, "--max-tokens", 3000, code=3)
        assert (report["variants"]["baseline"]["scored"], server.count) == (3, 3)
        assert (run(world)["variants"]["baseline"]["scored"], server.count) == (4, 4)


@pytest.mark.slow
def test_a_reply_that_proves_not_to_be_final_does_not_outlast_the_budget(world):
    async def model(seen):
        if server.count > 1:
            await asyncio.sleep(600)
        return say("", usage={"input_tokens": 3000})

    with Server(model) as server:
        experiment(world, server, sums(1))
        report = run(world, "--max-tokens", 3000, code=3)
    assert (report["status"], report["variants"]["baseline"]["scored"]) == ("budget", 0)


@pytest.mark.slow
def test_a_grid_splits_a_gain_and_public_sets_stand_apart(world):
    def model(seen):
        large, helped, n = seen.model == "large", "Think." in seen.text, number_of(seen)
        return answer(seen, n < 2 + 4 * large + 2 * helped + 8 * (large and helped))

    rows = sums(16) + [row | {"public": "Sums"} for row in sums(19)[16:]]
    rest = '[variants.told]\ninstructions = "Think."\n[grid.large]\nmodel = "openai-chat/large"'
    with Server(model) as server:
        experiment(world, server, rows, rest)
        report = run(world)
    (split,) = report["grid"]
    parts = [
        split[part]["delta"] * 16 for part in ("total", "by_model", "by_harness", "interaction")
    ]
    assert parts == [14, 4, 2, 8]
    assert (report["set"], report["tasks"]) == ("own", 16)
    (public,) = report["other_sets"]
    assert (public["set"], public["variants"]["large+told"]["score"]) == ("Sums", 0)


@pytest.mark.slow
def test_the_ledger_tells_of_repeats_drift_and_changed_tasks(world):
    worse = False
    with Server(lambda seen: answer(seen, not worse)) as server:
        experiment(world, server, sums(10))
        first = run(world)
        worse = True
        second = run(world, "--again")
        world.write("tasks.jsonl", jsonl(sums(11)))
        third = run(world)
    assert second["id"] == f"{first['id']}-2"
    assert f"run before, as {first['id']}" in second["notes"][0]
    assert "drifted" in second["notes"][1] and "-1.000" in second["notes"][1]
    assert third["task_set"] != first["task_set"]
    (note,) = third["notes"]
    assert "no results are compared" in note
    assert json.loads(world.hames("lab", "report", second["id"], "--json").out) == second
    assert world.hames("lab", "report", "--csv").out.splitlines()[1].startswith("own,baseline,0.0")
    listing = world.hames("lab", "ledger").out
    assert f"run before as {first['id']}, the baseline has drifted" in listing


def test_a_bad_row_is_named_before_any_call(world):
    with Server() as server:
        experiment(world, server, [*sums(3), {"id": "x", "prompt": "Add."}])
        ran = world.hames("lab", "run", "lab.toml")
    assert (ran.code, server.count) == (2, 0)
    assert "tasks.jsonl, line 4: `answer` is missing" in ran.err


@pytest.mark.slow
def test_a_report_that_could_not_be_written_or_would_do_harm_is_refused_first(world):
    with Server(answer) as server:
        experiment(world, server, sums(1))
        for outputs, cause in [
            (["--csv", "tasks.jsonl"], "would overwrite or alter tasks"),
            (["--csv", "a.csv", "--trials", "./a.csv"], "named for two reports"),
            (["--html", "no/r.html"], "existing, writable folder"),
            (["--html", "-"], "needs a file"),
        ]:
            ran = world.hames("lab", "run", "lab.toml", *outputs)
            assert (ran.code, cause in ran.err, server.count) == (2, True, 0)
        id = run(world)["id"]
    assert "is an experiment, not a file" in world.hames("lab", "report", "--csv", id).err
    assert (world.project / "tasks.jsonl").read_text() == jsonl(sums(1))
    process = world.start("lab", "report", "--json", "--trials", "trials.csv")
    process.stdout.close()  # as `| head` does
    process.wait(60)
    process.stderr.close()
    assert [row["score"] for row in trials(world)] == ["1.0"]


@pytest.mark.slow
def test_the_report_points_to_a_grader_that_cannot_run_and_to_what_changed(world):
    with Server(answer) as server:
        experiment(world, server, sums(2, command="no-such-runner | grep ok"))
        (note,) = run(world)["notes"]
        assert "check that the grader can run" in note and "no-such-runner" in note
        experiment(world, server, "tasks.jsonl", top="seed = 1")
        assert run(world)["notes"][0].endswith("Changed since: seed.")
