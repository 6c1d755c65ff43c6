"""Experiment files: what is refused, and what makes one experiment another."""

import re
from pathlib import Path

import pytest
from support.lab import jsonl, sums

from hames.config import Home, UsageError
from hames.harness import Entry, Harness
from hames.lab.experiment import Budget, read_experiment
from hames.lab.ledger import Ledger
from hames.lab.prepare import prepare
from hames.lab.tasks import load_tasks
from hames.lab.user import User

ROOT = Path(__file__).parents[2]
BASE = '[baseline]\nmodel = "openai-chat/a"\nbase_url = "http://127.0.0.1:1/v1"\n'


@pytest.fixture
def plan(world):
    user = User(Home(world.home, world.home), world.project, {"PATH": "/usr/bin:/bin"})

    def planned(rest="", top='tasks = "tasks.jsonl"', rows=3, encoding="utf-8", base=BASE):
        world.write("tasks.jsonl", jsonl(sums(rows)))
        read = read_experiment(world.write("lab.toml", f"{top}\n{base}{rest}".encode(encoding)))
        return prepare(read, load_tasks(read.sources, world.project), user).plan

    return planned


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("[variants.v]\nllm = false\nhistory = false", r"more than one factor \(history, llm\)"),
        ('[variants.v]\nprompt_without = ["strategy", "conduct"]', "more than one factor"),
        ('[variants.v]\ntools = "shell"\nllm = true', "llm has no effect with tools = shell"),
        ('tools = "shell"\n[variants.v]\nhistory = false', "breaks a dependency"),
        ("max_depth = 0\n[variants.v]\nsubagent_specs = false", "no effect with max_depth = 0"),
        ('prompt = "full"\n[variants.v]\npreviews = false', "no effect with prompt = full"),
        ('prompt = "lean"\n[variants.v]\nprompt_without = "conduct"', "with prompt = lean"),
        ('agent = "sh"\n[variants.v]\nmodel = "openai-chat/b"', "no effect with `agent`"),
        ('[variants.v]\nagent = "no-such-agent"', "not on PATH"),
        ("[variants.v]\nhistroy = false", r"\[variants.v\].*Did you mean 'history'"),
        ("[variants.v]\nfrozen = false", "always frozen"),
        ("[variants.v]\nlearning = true", 'learning is "frozen" or "within-trial"'),
        ("[variants.baseline]", "is taken"),
        ("[grid.g]\nllm = false", "must name another model"),
        ("[thresholds]\nalpha = 5", "thresholds.alpha"),
        ("[varients.v]", "Did you mean 'variants'"),
        ('[variants.gpt-4.1]\nmodel = "openai-chat/b"', r'needs quotes: \[variants."gpt-4.1"\]'),
        ("[variants]\nllm = false", r"Give it a name: \[variants.NAME\]"),
        ('[budget]\nmax_time = "1h"', "no key 'max_time'. It takes max_cost, max_tokens"),
        ('[variants.v]\nharness = "pending"', "no change is waiting"),
    ],
)
def test_an_unfair_or_mistyped_design_is_refused(plan, rest, message):
    with pytest.raises(UsageError, match=message):
        plan(rest)


def test_what_is_declared_or_belongs_together_is_accepted(plan):
    variants = plan(
        '[variants.other]\nmodel = "openai-chat/b"\nbase_url = "http://127.0.0.1:2/v1"\n'
        'prices."openai-chat/b" = {input = 1, output = 2}\n'
        "[variants.two]\nllm = false\nhistory = false\nseveral_factors = true\n"
        '[variants.odd]\ntools = "shell"\nllm = true\nbreaks_dependency = true\n'
        '[variants.shell]\ntools = "shell"\n[variants.same]'
    ).variants
    factors = [each.factors for each in variants.values()]
    assert factors == [(), ("model",), ("history", "llm"), ("tools",), ("tools",), ()]
    assert "so no context_variable, history, llm, max_depth" in variants["shell"].summary


def test_the_identity_covers_all_that_could_change_a_result(plan, world):
    first = plan().id
    assert plan("retries = 1\n[budget]\nmax_tokens = 5", encoding="utf-16").id == first
    others = [
        plan(rows=4),
        plan(top='tasks = "tasks.jsonl"\nseed = 1'),
        plan("[thresholds]\ntokens = 0.5"),
        plan(base=BASE.replace("/a", "/b")),
    ]
    Harness(Home(world.home, world.home), world.project, env={}).put(
        Entry("memory", "A fact", "It holds.", scope="project"), "test"
    )
    others.append(plan())
    assert plan('harness = "none"').id == first
    (world.home / "config.toml").write_text('thinking = "high"')
    others.append(plan())
    assert len({first, *(each.id for each in others)}) == 7


def test_limits_and_newer_formats_are_refused_by_name(plan, world):
    with pytest.raises(UsageError, match="over the limit of 1,000,000"):
        plan(top='tasks = "tasks.jsonl"\nrepeats = 10000', rows=101)
    with pytest.raises(UsageError, match="format version 2"):
        plan(top='tasks = "tasks.jsonl"\nversion = 2')
    (world.home / "lab").mkdir(parents=True)
    (world.home / "lab/ledger.jsonl").write_text('{"version":2,"time":0,"run":"a","event":"begun"}')
    with pytest.raises(UsageError, match="format version 2"):
        Ledger(Home(world.home, world.home)).lines()


def test_an_ablation_keeps_the_budget_and_thresholds_of_its_experiment(world):
    world.write("tasks.jsonl", jsonl(sums(1)))
    rest = "seed = 7\n[budget]\nmax_tokens = 900\n[thresholds]\nmargin = 0.1\n"
    world.write("lab.toml", f'tasks = "tasks.jsonl"\n{rest}{BASE}')
    assert world.hames("lab", "ablate", "lab.toml", "--max-cost", 5, "-o", "new.toml").code == 0
    new = read_experiment(world.project / "new.toml")
    assert (new.seed, new.thresholds.margin, new.budget) == (7, 0.1, Budget(5, 900))
    assert "max_cost" not in new.baseline
    assert world.hames("lab", "tasks", "new.toml").out.startswith("1 task in 1 cluster;")


def test_the_experiments_in_the_docs_and_examples_are_valid(plan):
    texts = re.findall(r"```toml\n(tasks = .*?)```", (ROOT / "docs/lab.md").read_text(), re.S)
    texts += [path.read_text() for path in (ROOT / "examples/lab").glob("*.toml")]
    assert len(texts) >= 2
    for text in texts:
        assert len(plan(top=text, base="").variants) > 1
