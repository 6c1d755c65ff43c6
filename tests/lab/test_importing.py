"""Results from elsewhere. tests/ecosystem imports what Harbor and verifiers really wrote."""

import json
import math

import pytest
from support.lab import jsonl

from hames.config import UsageError
from hames.lab.imports.record import Options, imported
from hames.lab.imports.sources import read_sources
from hames.lab.ledger import Run
from hames.lab.verdicts.report import report_of

LONG = "task,variant,score,tokens\na,old,0,1200\nb,old,0.5,800\na,new,1,900\nb,new,1,900\n"


def judged(*sources, score="", **options):
    results = read_sources(list(map(str, sources)), score)
    plan, trials = imported(results, Options("name", "/", (), **options))
    return report_of(Run("id", None, plan, {trial.key: trial for trial in trials}), "finished")


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "Results, May\n\nTask ID;Arm;Score (%);Total tokens\r\na;old;0;1.200\r\nb;Old;50,0;800\r\n"
        "a;new;100;900\r\nb;new;100;900\r\n;;;\r\nTotal;;250;3.800\r\n",
        'id\told\tnew\told tokens\tnew tokens\na\tFAIL\tpass\t"1,200"\t900\nb\t50%\tTRUE\t800\t900',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_read_as_people_save_it(world, text, encoding):
    variants = judged(world.write("r.csv", text.encode(encoding))).variants
    figures = {name: (each.score, each.tokens) for name, each in variants.items()}
    assert figures == {"baseline": (0.25, 2000), "new": (1, 1800)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace("0.5", "50"), "line 3: the score 50 is not from 0 to 1. .*--max-score"),
        (LONG.replace("0.5", "good"), "line 3: `score` 'good' is not a number"),
        (LONG.replace("b,old", "b,"), "line 3: `variant` is empty"),
        ("task,variant,repeat,score\na,x,1,1\na,x,1,0", "line 3 has the same variant, task and"),
        ("task,variant,score\na,x,1\nb,y,1", "No task is in every variant"),
    ],
)
def test_what_is_unclear_is_refused_by_its_line(world, text, message):
    with pytest.raises(UsageError, match=message):
        judged(world.write("r.csv", text))


def test_scores_can_have_another_bound_or_none(world):
    path = world.write("r.csv", LONG.replace("0.5", "50"))
    assert judged(path, max_score=100).variants["baseline"].score == 0.25
    assert judged(path, max_score=math.inf).variants["baseline"].score == 25


@pytest.mark.parametrize(
    ("a", "b", "most"), [("90%", "60", 100), ("pass", "5", 10), ("150%", "150%", 2)]
)
def test_a_share_is_not_divided_by_the_highest_score_again(world, a, b, most):
    path = world.write("r.csv", f"task,old,new\na,{a},0\nb,{b},0\n")
    assert judged(path, max_score=most).variants["baseline"].score == pytest.approx(0.75)


def test_fewer_repeats_are_no_gap_but_missing_tasks_are(world):
    old = world.write("old.jsonl", jsonl([{"example_id": n, "reward": 0} for n in range(12)] * 3))
    new = world.write("new.jsonl", jsonl([{"example_id": n, "reward": 1} for n in range(12)]))
    assert judged(old, new).variants["new"].verdict == "better"
    few = world.write("few.jsonl", jsonl([{"example_id": n, "reward": 1} for n in range(6)]))
    ones = [{"example_id": n, "reward": int(n > 5)} for n in range(12)]
    mixed = world.write("mixed.jsonl", jsonl(ones))
    assert judged(mixed, few).variants["few"].verdict == "inconclusive"
    assert judged(mixed, few, shared_tasks=True).variants["few"].verdict == "better"


def test_a_variant_on_two_models_is_not_taken_for_repeats(world):
    cells = [("told", "s", 0.5), ("baseline", "s", 0), ("baseline", "l", 0.25), ("told", "l", 1)]
    rows = [{"id": 1, "variant": v, "model": m, "score": score} for v, m, score in cells]
    (split,) = judged(world.write("r.jsonl", jsonl(rows))).grid
    assert (split.by_model.delta, split.by_harness.delta) == (0.25, 0.5)


def harbor(world, job, task, agent, model, reward, error="", **options):
    result = {
        "task_name": task,
        "agent_info": {"name": agent, "version": "1", "model_info": {"name": model}},
        "config": {"agent": {"kwargs": options}},
        "agent_result": {"n_input_tokens": 90, "n_cache_tokens": 50, "n_output_tokens": 10},
        "verifier_result": {"rewards": {"reward": reward}},
        "exception_info": {"exception_type": error} if error else None,
        "reward_valid": "Api" not in error,
    }
    world.write(f"jobs/{job}/{task}__x/result.json", json.dumps(result))
    world.write(f"jobs/{job}/result.json", json.dumps({"n_total_trials": 1}))


def test_harbors_jobs_on_two_models_and_two_agents_make_a_grid(world):
    for job, (agent, model) in enumerate([("a", "s"), ("a", "l"), ("b", "s"), ("b", "l")]):
        harbor(world, job, "task", agent, model, 0.25 * (agent == "b") + 0.5 * (model == "l"))
    report = judged(world.project / "jobs")
    (split,) = report.grid
    assert (split.by_model.delta, split.by_harness.delta) == (0.5, 0.25)
    assert report.variants["l+b"].against == "l+a"


def test_harbors_outage_has_no_score_and_other_options_are_another_variant(world):
    harbor(world, "first", "limited", "a", "m", 0, "AgentTimeoutError")
    harbor(world, "first", "lost", "a", "m", 0, "ApiRateLimitError")
    harbor(world, "second", "lost", "a", "m", 1, effort="high")
    variants = judged(world.project / "jobs").variants
    assert list(variants) == ["baseline", "second"]
    with pytest.raises(UsageError, match="would count twice"):
        judged(world.project / "jobs", world.project / "jobs/first")
    assert variants["baseline"].statuses == {"limit": 1}
    assert (variants["baseline"].failures["provider"], variants["second"].tokens) == (1, 100)


def test_verifiers_rewards_are_weighted_and_its_cached_tokens_counted(world):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "cached_input_tokens": 85}
    rewards = {"right": {"score": 1, "weight": 0.5}, "form": {"score": 0.5, "weight": 0.5}}
    trace = {"agent": {"config": {"model": "m"}}, "calls": [{"usage": usage}], "rewards": rewards}
    judge = {"agent": {"trainable": False}, "calls": [{"usage": usage}]}
    episodes = [
        {"task": {"data": {"idx": 0}}, "ok": True, "traces": [judge, trace]},
        {"task": {"data": {"idx": 1}}, "traces": [], "errors": [{"type": "SandboxError"}]},
    ]
    folder = world.write("run/traces.jsonl", jsonl(episodes)).parent
    (only,) = judged(folder).variants.values()
    assert (only.score, only.tokens, only.failures["machine"]) == (0.75, 100, 1)
    assert judged(folder, score="form").variants["baseline"].score == 0.5


@pytest.mark.slow
def test_an_import_is_an_experiment_whose_csv_is_utf_8_and_reads_back(world):
    rows = "".join(f"tâche {n},old,1\ntâche {n},new,0\n" for n in range(8))
    world.write("r.csv", f"task,variant,score\n{rows}".encode("cp1252"))
    ran = world.hames("lab", "import", "r.csv", "--fail-on", "regression", "--trials", "t.csv")
    assert (ran.code, "new: regression (the score fell)" in ran.err) == (3, True)
    printed = world.hames("lab", "report", "--trials", env={"PYTHONIOENCODING": "latin-1"}).out
    assert printed.encode() == (world.project / "t.csv").read_bytes()
    assert printed.startswith("variant,")
    assert judged(world.project / "t.csv").variants["new"].delta == -1


def test_a_task_that_is_named_like_a_total_is_kept_or_reported(world):
    rows = [{"task": t, "variant": v, "score": 1} for t in ("a", "sum") for v in ("old", "new")]
    own = "task,variant,score,failure\n" + "".join(
        "{task},{variant},1,\n".format(**r) for r in rows
    )
    assert judged(world.write("r.jsonl", jsonl(rows))).tasks == 2
    assert judged(world.write("own.csv", own)).tasks == 2
    world.write("r.csv", own.replace(",failure", "").replace(",\n", "\n"))
    assert "Left out 2 rows as totals or means: 'sum'." in world.hames("lab", "import", "r.csv").out


def table(rows):
    """`rows` is like "a 0 1, b 1 1": each task, with its old and its new score."""
    cells = (row.split() for row in rows.split(","))
    return "task,variant,score\n" + "".join(f"{t},old,{a}\n{t},new,{b}\n" for t, a, b in cells)


@pytest.mark.parametrize(
    ("rows", "tasks"),
    [
        ("sum 1 0, sort 1 1, mean 1 0, parse 0 1, max 1 1, total 0 0", 6),
        ("sum 0 1, mean 0 1, a 0 1, b 0 1, total 0 1", 5),
        ("a 0 1, b 0 1, sum 0 1, mean 0 1, total 0 1", 5),
        ("a 0 1, b 1 1, Total 0.5 1", 2),
        ("sum 0 1, mean 1 1, total 1 0", 3),
        ("a 0 1, b 1 1, c 1 1, mean 1 1", 4),
        ("a 0 1, b 1 1, c 1 1, Total 2 3, Mean: 0.67 1", 3),
        ("Overall 67% 100%, a 0 1, b 1 1, c 1 1", 3),
        ("a 0 1, b 1 1, Subtotal 1 2, c 1 1, d 0 0, Subtotal 1 1, Total 2 3", 4),
        ("a 0 1, sum 1 0, b 1 1, Total 2 2, Average 0.667 0.667", 3),
        ("a 0 1, b 1 1, Total 1/2 2/2", 2),
    ],
)
def test_a_row_is_left_out_only_if_it_sums_the_others_up(world, rows, tasks):
    assert judged(world.write("r.csv", table(rows))).tasks == tasks
    wide = "task old new\n" + rows.replace(", ", "\n")
    assert judged(world.write("wide.csv", wide.replace(" ", ","))).tasks == tasks


@pytest.mark.parametrize("name", ["Mean score", "Avg.", "Mean (n=3):", "Accuracy", "Pass rate %"])
def test_a_row_of_means_has_many_names(world, name):
    path = world.write(
        "r.csv", f"task,old,new\na,0,1\nb,1,1\nmean score of a list,1,1\n{name},0.67,1\n"
    )
    assert judged(path).tasks == 3


@pytest.mark.parametrize(("last", "tasks"), [("Mittelwert 0.4 0.8", 5), ("f 0.5 1", 6)])
def test_a_last_row_of_means_is_known_by_its_figures_too(world, last, tasks):
    path = world.write("r.csv", table(f"a 0 1, b 0 1, c 1 1, d 1 1, e 0 0, {last}"))
    assert judged(path).tasks == tasks


def test_row_numbers_do_not_make_tasks_of_repeats(world):
    rows = "".join(f"{n},p{n // 3},{n % 3},1\n" for n in range(6))
    paths = (world.write(name, f"id,problem,attempt,score\n{rows}") for name in ("a.csv", "b.csv"))
    assert judged(*paths).tasks == 2


def test_missing_output_tokens_are_no_saving(world):
    rows = "".join(f"t{n},old,1,1000,3000\nt{n},new,1,1000,NA\n" for n in range(80))
    world.write("r.csv", f"task,variant,score,input_tokens,output_tokens\n{rows}")
    shown = world.hames("lab", "import", "r.csv").out
    assert "cheaper" not in shown and "The tokens of 80 trials are unknown" in shown


def test_a_table_after_a_bare_csv_flag_is_not_overwritten(world):
    first, _ = (world.write(name, LONG) for name in ("a.csv", "b.csv"))
    refused = world.hames("lab", "import", "--csv", "a.csv", "b.csv")
    assert (refused.code, first.read_text()) == (2, LONG) and "holds results" in refused.err
    for _ in range(2):
        assert world.hames("lab", "import", "b.csv", "--trials", "t.csv").code == 0


def test_a_total_that_does_not_add_up_is_named_as_a_task(world):
    results = read_sources([str(world.write("r.csv", table("a 0 1, b 1 1, Mean 0.2 1")))], "")
    (note,) = imported(results, Options("name", "/", ()))[0].notes
    assert note.startswith("Counted as tasks: 'Mean'.")


@pytest.mark.parametrize(
    "text",
    [
        "task,variant,score,cost\na,old,0,0.5\na,new,1,$2.5",
        "id,old,new,old cost,new cost\na,0,1,.5,2.5",
    ],
)
def test_a_cost_is_read_without_tokens(world, text):
    variants = judged(world.write("r.csv", text)).variants.values()
    assert [(each.cost, each.tokens) for each in variants] == [(0.5, None), (2.5, None)]


def test_harbors_cost_is_read_without_tokens(world):
    harbor(world, "job", "task", "a", "m", 1)
    path = world.project / "jobs/job/task__x/result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"agent_result": {"cost_usd": 2}}))
    (only,) = judged(world.project / "jobs").variants.values()
    assert (only.cost, only.tokens) == (2, None)


def test_the_ledger_gives_the_verdict_on_every_set(world):
    rows = [
        f"{name}{n},{variant},{int((variant == 'new') == (name == 'dev'))},{name}"
        for name in ("dev", "test")
        for variant in ("baseline", "new")
        for n in range(8)
    ]
    world.write("r.csv", "\n".join(["task,variant,score,set", *rows]))
    assert world.hames("lab", "import", "r.csv").code == 0
    said = world.hames("lab", "ledger").out
    assert "new: better" in said and "new on test: regression" in said


def test_the_report_says_which_of_two_score_columns_it_took(world):
    world.write("r.csv", "task,variant,passed,reward\na,old,1,0\na,new,0,1")
    assert "from the column `reward`" in world.hames("lab", "import", "r.csv").out
    assert "from the column" not in world.hames("lab", "import", "r.csv", "--score", "passed").out
