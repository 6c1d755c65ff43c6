"""A rewind undoes one session's changes to the files, and says what it left."""

import hashlib
import os
import random
import shutil
import sqlite3
import time
from contextlib import contextmanager

import pytest

from hames.config import HamesError, Settings
from hames.workspace import Checkpoints, Past
from hames.workspace.tracking import Period, Tracker


class Agent:
    """A session's dealings with the workspace, without a model."""

    def __init__(self, project, home, name="one", **settings):
        self.project, self.name = project, name
        self.store = Checkpoints(home, project.root, Settings(**settings), env=project.env)
        self.tracker = Tracker(name, home.data / name / "at-work")

    def checkpoint(self):
        return self.tracker.take(self.store, None, "")

    @contextmanager
    def working(self, writer="agent"):
        self.tracker.look(self.store, None)
        start = time.time()
        yield
        self.tracker.look(self.store, Period(writer, start, time.time_ns()))

    def sh(self, script):
        with self.working():
            self.project.sh(script)

    def rewind(self, id, reach="own"):
        self.undo = self.checkpoint()
        plan, self.kept = self.store.rewind(id, Past(self.name), reach)
        if not plan.refusal:
            self.tracker.note_rewind(self.store, plan, self.kept)
        return plan


@pytest.fixture
def agent(project, home):
    return Agent(project, home, checkpoint_file_size=1000)


def texts(project):
    return {path: data.decode() for path, (_, data) in project.state().items() if data is not None}


def test_only_the_sessions_changes_are_undone(project, agent):
    id = project.write(dict.fromkeys("abcd", "old")) and agent.checkpoint()
    agent.sh("echo new > a; rm b; mkdir -p x/y; touch x/y/z")
    project.write({"c": "mine", "x/mine": "mine"}).sh("rm d")
    plan = agent.rewind(id)
    assert texts(project) == {"a": "old", "b": "old", "c": "mine", "x/mine": "mine"}
    assert not (project / "x/y").exists()
    assert plan.skipped == dict.fromkeys(["c", "d", "x/mine"], "others")


def test_a_file_returns_to_the_version_that_the_user_wrote_before_the_agent(project, agent):
    id = project.write({"a": "old"}) and agent.checkpoint()
    project.write({"a": "mine", "new": "mine"})
    agent.sh("echo more >> a; rm new")
    agent.rewind(id)
    assert texts(project) == {"a": "mine", "new": "mine"}


def test_a_file_that_the_user_changed_after_the_agent_needs_force(project, agent):
    id = project.write({"a": "old"}) and agent.checkpoint()
    agent.sh("printf agent > a")
    project.write({"a": "agent and me", "b": "mine"})
    assert agent.rewind(id).skipped["a"] == "both"
    assert texts(project)["a"] == "agent and me"
    agent.rewind(id, "force")
    assert texts(project) == {"a": "old", "b": "mine"}
    assert (agent.kept / "a").read_text() == "agent and me"


def test_undoing_a_forced_rewind_leaves_the_file_the_users(project, agent):
    id = project.write({"a": "old"}) and agent.checkpoint()
    agent.sh("printf agent > a")
    project.write({"a": "mine"})
    agent.rewind(id, "force")
    agent.rewind(agent.undo)
    assert agent.rewind(id).skipped == {"a": "both"}
    assert texts(project) == {"a": "mine"}


def test_saving_a_file_unchanged_is_no_change(project, agent):
    id = project.write({"a": "old"}) and agent.checkpoint()
    agent.sh("printf agent > a")
    project.sh("cp a b; mv b a")
    assert agent.rewind(id).files == ["a"]


def test_a_change_while_two_sessions_work_is_undone_by_neither(project, home, agent):
    other, id = Agent(project, home, "two"), agent.checkpoint()
    other.checkpoint()
    with agent.working():
        project.write({"a": ""})
        other.sh("touch b")
    assert agent.rewind(id).skipped == {"b": "unsure"}
    assert texts(project) == {"b": ""}


def test_the_users_file_in_the_way_stays(project, agent):
    id = project.write({"a/x": "old", "b": "old"}) and agent.checkpoint()
    agent.sh("rm -r a b; mkdir b")
    project.write({"a": "mine", "b/x": "mine"})
    plan = agent.rewind(id)
    assert texts(project) == {"a": "mine", "b/x": "mine"}
    assert {"a/x", "b"} <= plan.skipped.keys()


def test_what_cannot_be_restored_is_named(project, agent):
    files = {"big": "x" * 2000, "gone": "x" * 2000, "build/deep/a": "", ".env": "", "still.log": ""}
    project.write(files | {".gitignore": "build\n.env\n*.log\n", "__pycache__/a": ""})
    time.sleep(0.05)  # older than the checkpoint by more than a tick of the clock
    id = agent.checkpoint()
    agent.sh("echo >> big; rm gone .env; echo >> build/deep/a; touch new.log __pycache__/b")
    assert agent.rewind(id).skipped == {
        **dict.fromkeys(["big", "gone"], "large"),
        **dict.fromkeys([".env", "build/", "new.log"], "ignored"),
    }


def test_a_large_file_is_kept_and_comes_back_with_the_undo(project, agent):
    id = project.write({"grown": "small"}) and agent.checkpoint()
    agent.sh("seq 2000 > grown; seq 3000 > new")
    after = project.state()
    agent.rewind(id)
    assert texts(project) == {"grown": "small"}
    agent.rewind(agent.undo)
    assert project.state() == after


def test_a_change_is_undone_though_the_agent_then_ignored_the_file(project, agent):
    id = project.write({"d/a": "old"}) and agent.checkpoint()
    agent.sh("echo new > d/a; echo d > .gitignore")
    agent.rewind(id)
    assert texts(project) == {"d/a": "old"}


def test_a_file_that_the_agent_stopped_ignoring_is_not_removed(project, agent):
    id = project.write({".gitignore": ".env", ".env": "key"}) and agent.checkpoint()
    agent.sh("rm .gitignore")
    agent.rewind(id)
    assert texts(project)[".env"] == "key"


def test_nothing_is_removed_if_it_cannot_be_kept(project, home, agent):
    id = project.write({"a": "old"}) and agent.checkpoint()
    agent.sh("echo new > a; touch b")
    before = project.state()
    (home.data / "kept").touch()
    with pytest.raises(HamesError, match="Nothing was removed"):
        agent.rewind(id)
    assert project.state() == before


def test_a_rewind_that_fails_halfway_is_rolled_back(project, home, agent):
    id = project.write({"a": "first", "b": "second"}) and agent.checkpoint()
    agent.sh("echo new > a; echo new > b; touch c")
    before = project.state()
    with sqlite3.connect(next(home.data.glob("checkpoints/*.db"))) as database:
        key = hashlib.sha256(b"second").digest()
        database.execute("UPDATE chunks SET data = x'00' WHERE digest = ?", (key,))
    with pytest.raises(HamesError, match="Nothing was removed"):
        agent.rewind(id)
    assert project.state() == before


@pytest.mark.parametrize(
    "move", ["commit -qam mine", "switch -qc other", "switch -q --detach", "reset -q HEAD~"]
)
def test_a_head_that_the_user_moved_needs_force(project, agent, move):
    project.commit({"first": ""}).commit({"a": "old"}).sh("git pack-refs --all")
    id = agent.checkpoint()
    agent.sh("printf new > a")
    project.sh(f"git {move}")
    assert "HEAD has moved since, from branch main at" in agent.rewind(id).refusal
    assert texts(project)["a"] == "new"
    assert agent.rewind(id, "force").files == ["a"]


def test_packing_refs_does_not_move_head(project, agent):
    id = project.commit({"a": "old"}) and agent.checkpoint()
    project.sh("git gc -q")
    assert not agent.rewind(id).refusal


def test_a_moved_head_is_seen_in_a_reftable(project, agent):
    if not project.sh("git init -q -b main --ref-format=reftable && echo made || true"):
        pytest.skip("needs git 2.45")
    id = project.commit({"a": "old"}) and agent.checkpoint()
    assert not agent.rewind(id).refusal
    project.sh("git commit -qm mine --allow-empty")
    assert "from branch main at" in agent.rewind(id).refusal


def test_head_is_watched_from_a_subfolder_of_a_linked_worktree(project, home, tmp_path):
    project.commit({"sub/a": "old"}).sh("git worktree add -q ../linked")
    inner = project.at(tmp_path / "linked/sub")
    agent = Agent(inner, home)
    id = agent.checkpoint()
    project.sh("git commit -qm elsewhere --allow-empty")
    assert not agent.rewind(id).refusal
    inner.sh("git commit -qm here --allow-empty")
    assert "branch linked" in agent.rewind(id).refusal


def test_the_agents_commits_stay_and_the_note_says_how_to_drop_them(project, agent):
    id = project.commit({"a": "old"}) and agent.checkpoint()
    agent.sh("printf new > a; git commit -qam agent")
    (note,) = agent.rewind(id).notes
    assert texts(project) == {"a": "old"}
    assert project.sh("git log --format=%s") == "agent\nstart\n"
    project.sh(note.rpartition(": ")[2])
    assert project.sh("git status -s; git log --format=%s") == "start\n"


def test_a_branch_that_the_agent_switched_to_needs_force(project, agent):
    id = project.commit({"a": "old"}) and agent.checkpoint()
    agent.sh("git switch -qc work")
    assert "`git switch main`" in agent.rewind(id).refusal


@pytest.fixture
def cloned(project, outside, agent):
    """The checkpoint from before the agent made a clone."""
    outside.commit({".gitignore": "*.o", "src/a": ""})
    id = agent.checkpoint()
    agent.sh("git clone -q ../outside lib; touch lib/a.o")
    return id


def test_the_agents_clone_goes_and_comes_back_whole(project, agent, cloned):
    after = project.state(skip=())
    plan = agent.rewind(cloned)
    assert (plan.files, plan.skipped, project.state(skip=())) == (["lib"], {}, {})
    agent.rewind(agent.undo)
    assert project.state(skip=()) == after


@pytest.mark.parametrize("script", ["touch lib/mine", "git -C lib commit -qm mine --allow-empty"])
def test_a_clone_that_the_user_worked_in_stays_whole(project, agent, cloned, script):
    project.sh(script)
    before = project.state(skip=())
    assert agent.rewind(cloned).skipped == {"lib/": "both"}
    assert project.state(skip=()) == before


def test_a_deleted_repository_is_named(project, agent):
    id = project.at(project / "lib").commit({"a": "old"}) and agent.checkpoint()
    agent.sh("rm -rf lib")
    assert agent.rewind(id).skipped == {"lib/.git": "repository"}
    assert texts(project) == {"lib/a": "old"}


def test_the_users_version_outlives_the_pruning_of_older_checkpoints(project, home):
    agent = Agent(project, home, checkpoint_space=1_000_000)
    for _ in range(3):
        project.write({"data": os.urandom(250_000)}) and agent.checkpoint()
    id = agent.checkpoint()
    project.write({"a": "mine"})
    agent.sh("rm a")
    project.write({"more": os.urandom(300_000)}) and agent.checkpoint()
    agent.rewind(id)
    assert (project / "a").read_text() == "mine"


@pytest.mark.parametrize(
    "seeds",  # in 310, a file of the user's comes back inside a folder that the agent had replaced
    [[*range(15), 310], pytest.param(range(15, 400), marks=pytest.mark.slow)],
)
def test_no_history_loses_what_the_user_wrote_last(project, home, seeds):
    for seed in seeds:
        play(project.at(project / str(seed)), home, random.Random(seed))


def play(project, home, chance):
    """Edits and rewinds at random. No rewind changes a file that the user wrote last."""
    agent, mine, alone = Agent(project, home), {}, {}
    alone[agent.checkpoint()] = {}  # by checkpoint, its files, until the user edits one

    def edit(text):
        path = "/".join(chance.choices("ab", k=chance.randint(1, 3)))
        if (project / path).is_dir():
            shutil.rmtree(project / path)
        for above in (project / path).parents:
            if above.is_file():
                above.unlink()
        project.write({path: text})
        if chance.random() < 0.25:
            (project / path).unlink()

    ids = [*alone]
    for turn in range(25):
        action, before = chance.choice(["user", "agent", "agent", "save", "rewind"]), texts(project)
        if action == "user":
            edit(f"user {turn}")
            alone.clear()
        elif action == "agent":
            with agent.working():
                edit(f"agent {turn}")
        elif action == "save":
            ids.append(agent.checkpoint())
            alone[ids[-1]] = before
        else:
            agent.rewind(id := chance.choice(ids))
            ids.append(agent.undo)
            alone[agent.undo] = before
            assert mine.items() <= texts(project).items()
            assert texts(project) == alone.get(id, texts(project))
            gone = before.items() - texts(project).items()
            assert all((agent.kept / path).read_text() == text for path, text in gone)
        now = texts(project)
        mine = {p: t for p, t in now.items() if mine.get(p) == t or t == f"user {turn}"}
