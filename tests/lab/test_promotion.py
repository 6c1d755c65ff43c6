"""Who must agree to what before a change is promoted."""

import pytest
from support.lab import sums
from support.lab_records import Records

from hames.config import HamesError
from hames.harness import Entry, Harness
from hames.lab import promotion, terms

PENDING = '[variants.with]\nharness = "pending"\n'
LOOSE = "[thresholds]\nalpha = 0.5\n"
APART = "[promotion]\nindependent = true\n"


class Project(Records):
    def tried(self, rows, rest="", outcome=lambda variant, *_: (variant == "with", 100)):
        harness = Harness(self.user.home, self.world.project, env={})
        if not harness.pending():
            note = Entry("prompt_note", f"Note {len(harness.log())}", "Add.", scope="project")
            harness.propose([note], "pat")
        return self.record(self.prepared(rows, PENDING + rest).plan, outcome)

    def promote(self, run, by="alex"):
        return promotion.promote(self.user, run, None, by, independent=False, force=False)[0]

    def approve(self, run, by="alex"):
        return terms.approve(self.ledger, run, by, "", promotion.proposers(self.user, run))


@pytest.fixture
def project(world):
    return Project(world)


def lucky(variant, number, repeat):
    return variant == "with" and number < 3, 100


def test_a_placebo_that_passes_a_loose_alpha_needs_an_approval(project):
    run = project.tried(sums(20), LOOSE, lucky)
    with pytest.raises(HamesError, match=r"alpha: 0\.05 → 0\.5\. Someone must approve"):
        project.promote(run)


def test_approved_terms_stand_until_they_are_changed_again(project):
    project.approve(first := project.tried(sums(20), LOOSE))
    assert project.promote(first)
    assert project.promote(project.tried(sums(20), LOOSE))
    with pytest.raises(HamesError, match=r"alpha: 0\.5 → 0\.05"):
        project.promote(project.tried(sums(20)))


def test_tasks_that_were_edited_after_a_first_try_need_an_approval(project):
    project.tried(sums(20), outcome=lucky)
    with pytest.raises(HamesError, match="the task set: "):
        project.promote(run := project.tried(sums(10)))
    project.approve(run)
    assert project.promote(run)


def test_only_what_may_change_is_promoted_and_widening_that_needs_an_approval(project):
    project.approve(narrow := project.tried(sums(10), '[promotion]\nchangeable = ["memory"]'))
    with pytest.raises(HamesError, match="has no prompt_note"):
        project.promote(narrow)
    with pytest.raises(HamesError, match="changeable: "):
        project.promote(project.tried(sums(10)))


@pytest.mark.parametrize(
    ("owner", "by", "refusal"),
    [
        ("Olga", "Pat", "proposed this, so"),
        ("Olga", "olga", "owns the tasks, so"),
        ("Pat", "alex", "and owns"),
    ],
)
def test_proposer_owner_and_approver_can_be_required_to_differ(project, owner, by, refusal):
    with pytest.raises(HamesError, match=refusal):
        project.promote(project.tried(sums(10, owner=owner), APART), by)


def test_the_proposer_cannot_drop_that_rule_alone(project):
    assert project.promote(project.tried(sums(10, owner="olga"), APART))
    run = project.tried(sums(10, owner="olga"))
    with pytest.raises(HamesError, match="independent: true → false"):
        project.promote(run)
    with pytest.raises(HamesError, match="someone else must approve its terms"):
        project.approve(run, "Pat")


def test_the_same_score_for_fewer_tokens_is_promoted_and_for_as_many_is_not(project):
    with pytest.raises(HamesError, match="its verdict is equivalent"):
        project.promote(project.tried(sums(80), outcome=lambda *_: (1, 100)))
    halved = project.tried(
        sums(80), outcome=lambda variant, *_: (1, 50 if variant == "with" else 100)
    )
    assert project.promote(halved)


@pytest.mark.slow
def test_promote_and_the_ledger_show_who_approved_what(project, world):
    id = project.tried(sums(20, owner="olga"), LOOSE, lucky).id
    assert world.hames("lab", "approve", id, "--by", "alex", "--reason", "A pilot.").code == 0
    said = world.hames("lab", "promote", id, "--by", "sam").out
    assert "owned by olga, with alpha = 0.5" in said
    assert "alex approved alpha: 0.05 → 0.5. Reason: A pilot." in said
    assert (
        "approved by alex (alpha: 0.05 → 0.5), promoted by sam" in world.hames("lab", "ledger").out
    )
