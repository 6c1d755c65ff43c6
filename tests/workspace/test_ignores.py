"""A checkpoint holds exactly the files that git shows."""

import random

import pytest

from hames.workspace.folder import SafeFolder
from hames.workspace.ignores import GitConfig
from hames.workspace.snapshot import Bounds, survey

FOLDERS = ["a", "b", "Ab"]
NAMES = ["a.py", "B.PY", "b.c", "a b", "#a", "[a]", "é", "Ü", "!", "x ", "x\\"]
PIECES = [*FOLDERS, *NAMES, "*", "**", "*.py", "*.C", "a*", "?", "??", "[ab]", "[!a]*", "*b*", "AB"]
PIECES += [r"\#a", r"\!", "[a-c].?", "[", "[[:punct:]]*", "[[:upper:]]*", r"x\ ", r"x\\", "[é]?"]
FILES = {f"{x}/{y}/{z}" for x in FOLDERS for y in FOLDERS for z in NAMES}
FILES |= {f"{folder}{name}" for folder in ("", "a/", "b/") for name in NAMES}


def ours(top):
    found = survey(SafeFolder(top.root), Bounds(), config=GitConfig(top.env)).found
    return sorted(path for path in found if not (top / path).is_dir())


def gits(top):
    return sorted(top.sh("git ls-files -zco --exclude-standard").split("\0")[:-1])


def random_rules(chance):
    lines = (
        chance.choice(["", "", "!"])
        + chance.choice(["", "", "/"])
        + "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 3])))
        + chance.choice(["", "", "/", " "])
        for _ in range(4)
    )
    start, end = chance.choice(["", "\ufeff"]), chance.choice(["\n", ""])
    return start + chance.choice(["\n", "\r\n"]).join(lines) + end


@pytest.mark.parametrize("rounds", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_random_rules_from_every_source_agree_with_git(project, tmp_path, rounds):
    chance, user = random.Random(rounds), project.at(tmp_path / "user")
    project.commit({"first": ""}).sh("git worktree add -q ../linked")
    trees = [project, project.at(tmp_path / "linked")]
    for tree in trees:
        tree.write(dict.fromkeys(FILES, "")).sh("git add a/a/a.py a/B.PY é b/Ab/b.c")
    for _ in range(rounds):
        tree = chance.choice(trees)
        config = "[core]\n" + chance.choice(["", "ignoreCase = true\n"])
        config += chance.choice(["", "excludesFile = ~/mine\n"])
        own = {name: random_rules(chance) for name in ("mine", ".config/git/ignore")}
        inner = {name: random_rules(chance) for name in (".gitignore", "a/.gitignore")}
        exclude = {".git/info/exclude": random_rules(chance)}
        user.write(own | {".gitconfig": config}), tree.write(inner), project.write(exclude)
        top = tree.at(tree / chance.choice(["", "", "a"]))
        # A workspace that is itself ignored is saved.
        if top.root == tree.root or top.sh("git ls-files -o --exclude-standard"):
            assert ours(top) == gits(top), (top.root, config, own, inner, exclude)


@pytest.mark.parametrize(
    ("script", "env"),
    [
        ("mkdir -p ~/x/git; cp ~/rules ~/x/git/ignore", {"XDG_CONFIG_HOME": "x"}),
        ("mkdir -p ~/.config/git; ln -s ~/rules ~/.config/git/ignore", {}),
        ("ln -sf ~/rules .git/info/exclude", {}),
        ("git config core.excludesFile ../user/rules", {}),
        ("git config --global core.excludesFile ~/rules", {"GIT_CONFIG_GLOBAL": "elsewhere"}),
        (
            "git config -f ~/more core.excludesFile ~/rules;"
            "git config --global includeIf.gitdir:project/.path more",
            {},
        ),
    ],
)
def test_the_users_rules_are_found_wherever_git_finds_them(project, tmp_path, script, env):
    project.at(tmp_path / "user").write({"rules": "*.secret\n"})
    project.env |= {name: str(tmp_path / "user" / value) for name, value in env.items()}
    project.write({"a": "", "a.secret": ""}).sh(f"git init -q; {script}")
    assert ours(project) == gits(project) == ["a"]


def test_a_nested_repository_has_its_own_rules(project):
    project.commit({".gitignore": "*.c\n"})
    nested = project.at(project / "lib").commit({"a.c": ""})
    nested.write({"b.c": "", "b.o": "", ".git/info/exclude": "/b.o\n"})
    assert ours(project) == [".gitignore", *(f"lib/{path}" for path in gits(nested))]
    assert gits(nested) == ["a.c", "b.c"]
