"""The guard on its own, where no filter watches and the caller says who could have written."""

import pytest

from hames.config import UsageError
from hames.wire.writes import Report
from hames.workspace import Change, Guard, ProtectedPaths

FILES = {
    "app.py": "",
    "check.sh": "pytest -q",
    "tests/test_a.py": "assert False\n",
    "tests/unit/test_b.py": "assert False\n",
    "env/pyvenv.cfg": "",
}


@pytest.fixture
def armed(project, tmp_path):
    project.write(FILES)

    def arm(*protect, may_change=(), kept=tmp_path / "kept"):
        guard = Guard(ProtectedPaths(project.root, protect, may_change), tmp_path / "store", kept)
        guard.load()
        guard.review("user", Report(), undo=False, at_rest=True)
        return guard

    return arm


def review(guard, author):
    return guard.review(author, Report(), undo=True)


CHANGES = [
    ("echo pass > tests/test_a.py", "tests/test_a.py", "edited"),
    ("chmod 755 tests/test_a.py", "tests/test_a.py", "edited"),
    ("rm -r tests/unit", "tests/unit/test_b.py", "deleted"),
    ("ln -sf ../../outside/precious tests/test_a.py", "tests/test_a.py", "replaced"),
    ("ln -f ../outside/precious tests/test_a.py", "tests/test_a.py", "edited"),
    ("rm tests/test_a.py; mkfifo tests/test_a.py", "tests/test_a.py", "replaced"),
    ("rm tests/test_a.py; mkdir tests/test_a.py", "tests/test_a.py", "deleted"),
]


@pytest.mark.parametrize(
    ("script", "path", "kind"),
    [
        *CHANGES,
        ("chmod 000 tests/test_a.py", "tests/test_a.py", "edited"),
        ("truncate -s 1T tests/test_a.py", "tests/test_a.py", "edited"),
    ],
)
def test_the_agents_change_is_undone(project, armed, outside, script, path, kind):
    guard = armed("tests/**")
    project.write({"app.py": "the real work"})
    before, theirs = project.state(), outside.state()
    project.sh(script)
    assert review(guard, "agent").undone == [Change(path, kind)]
    assert (project.state(), outside.state()) == (before, theirs)
    assert review(guard, "agent").undone == []


@pytest.mark.parametrize(("script", "path", "kind"), CHANGES)
def test_the_users_change_is_the_new_baseline(project, armed, outside, script, path, kind):
    guard = armed("tests/**")
    project.sh(script)
    mine = project.state()
    assert review(guard, "user").adopted == [Change(path, kind)]
    assert review(guard, "agent").undone == []
    assert project.state() == mine


def test_what_is_undone_is_kept(project, armed):
    guard = armed("tests/**")
    project.write({"tests/test_a.py": b"x" * 30_000_000})
    assert (review(guard, "agent").kept / "tests/test_a.py").stat().st_size == 30_000_000


def test_what_cannot_be_kept_stays_in_place_and_in_doubt(project, armed):
    guard = armed("tests/**", kept=project / "app.py" / "kept")
    project.write({"tests/test_a.py": "changed"})
    assert "Nothing was removed" in review(guard, "agent").problem
    assert (project / "tests/test_a.py").read_text() == "changed"
    assert guard.trusted_versions() == {"tests/test_a.py": (0o100644, b"assert False\n")}


@pytest.mark.parametrize("glob", ["tests", "tests/unit/**", "tests/unit/*.py", "test_b*"])
def test_a_parent_folder_swapped_for_a_link_is_put_back(project, armed, outside, glob):
    guard = armed(glob)
    project.sh("mv tests/unit ../outside/; rm -r tests; ln -s ../outside tests")
    theirs = outside.state()
    assert (review(guard, "agent").kept / "tests").is_symlink()
    assert not (project / "tests").is_symlink()
    assert (project / "tests/unit/test_b.py").read_text() == "assert False\n"
    assert (outside.state(), guard.added) == (theirs, [])


def test_the_agents_new_file_is_its_own_until_the_user_edits_it(project, armed):
    guard = armed("tests/**")
    for content in ("first", "second"):
        project.write({"tests/new.py": content})
        assert (review(guard, "agent").undone, guard.added) == ([], ["tests/new.py"])
    project.sh("touch tests/new.py")
    review(guard, "user")
    assert guard.added == ["tests/new.py"]
    project.write({"tests/new.py": "the user's"})
    review(guard, "user")
    project.write({"tests/new.py": "third"})
    assert review(guard, "agent").undone == [Change("tests/new.py", "edited")]
    assert (project / "tests/new.py").read_text() == "the user's"


def test_a_change_by_nobody_known_stays_and_the_earlier_version_is_copied(project, armed):
    armed("tests/**").mark_unseen()
    project.write({"tests/test_a.py": "whose?", "tests/new.py": ""})
    state, guard = project.state(), armed("tests/**")
    assert project.state() == state
    assert guard.trusted_versions() == {
        "tests/new.py": None,
        "tests/test_a.py": (0o100644, b"assert False\n"),
    }
    (copy,) = project.root.parent.glob("kept/*/tests/test_a.py")
    assert copy.read_text() == "assert False\n"


def test_saving_a_doubtful_file_again_makes_it_the_users(project, armed):
    armed("tests/**").mark_unseen()
    project.write({"tests/test_a.py": "mine"})
    assert armed("tests/**").doubtful == armed("tests/**").doubtful == ["tests/test_a.py"]
    project.sh("sleep 0.02; touch tests/test_a.py")
    assert armed("tests/**").doubtful == []


def test_caches_and_installed_packages_are_not_protected(project, armed):
    guard = armed("test_*.py", "tests/**", "./check.sh", str(project / "app.py"))
    others = ("env/x/test_x.py", "tests/__pycache__/a.pyc", "tests/node_modules/x/i.js", "new/c")
    project.write(dict.fromkeys([*others, "new/test_c.py", "check.sh", "app.py"], "new"))
    assert [change.path for change in review(guard, "agent").undone] == ["app.py", "check.sh"]
    assert guard.added == ["new/test_c.py"]


def test_a_marker_file_does_not_make_the_tests_an_environment(project, armed):
    guard = armed("test_*.py")
    project.write({"tests/pyvenv.cfg": "", "tests/test_a.py": ""})
    assert review(guard, "agent").undone == [Change("tests/test_a.py", "edited")]


@pytest.mark.parametrize(
    ("allowed", "undone"), [("tests/test_a.py", 0), ("test_a.py", 1), ("*", 1)]
)
def test_may_change_frees_a_protected_file_only_by_its_path(project, armed, allowed, undone):
    guard = armed("tests/**", may_change=[allowed])
    project.write({"tests/test_a.py": ""})
    assert len(review(guard, "agent").undone) == undone


def test_files_under_a_new_glob_are_the_users(project, armed):
    armed("tests/unit/**").mark_unseen()
    project.write({"tests/unit/test_b.py": "whose?", "tests/test_a.py": "mine"})
    assert armed("tests/**").doubtful == ["tests/unit/test_b.py"]


def test_a_name_that_is_not_utf8_is_protected_across_hosts(project, armed):
    project.sh("printf x > $'tests/caf\\xe9'")
    armed("tests/**")
    guard = armed("tests/**")
    project.sh("rm tests/caf*")
    assert review(guard, "agent").undone == [Change("tests/caf\udce9", "deleted")]


def test_doubtful_globs(project, armed):
    project.sh("ln -s ../app.py tests/link")
    guard = armed("test/**", "tests/")
    nothing, link = guard.paths.warnings(guard.users)
    assert "'test/**' matches no file" in nothing
    assert "link to app.py" in link


@pytest.mark.parametrize("glob", ["../x", "/etc/**", "tests/../../x", ""])
def test_a_glob_outside_the_workspace_is_refused(project, glob):
    with pytest.raises(UsageError, match="not in the workspace"):
        ProtectedPaths(project.root, [glob])


@pytest.mark.parametrize("path", ["tests/test_a.py", "tests/test_new.py"])
def test_a_doubtful_version_is_kept_when_another_replaces_it(project, armed, path):
    guard = armed("tests/**")
    project.write({path: "perhaps the user's"})
    review(guard, "unknown")
    (project / path).unlink()
    assert (review(guard, "unknown").earlier / path).read_text() == "perhaps the user's"
