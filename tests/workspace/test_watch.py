from hames.workspace import GitWatch, fingerprint


def test_the_fingerprint_moves_with_any_file_but_not_with_noise(project):
    project.commit({".gitignore": ".venv\n", "a": "1"})
    seen = [fingerprint(project.root)]
    project.sh("mkdir __pycache__ .pytest_cache; touch __pycache__/a; git status")
    assert fingerprint(project.root) == seen[0]
    for script in (
        "mkdir .venv; touch .venv/x",
        "cp -p a ../old; echo -n 2 > a; touch -r ../old a",
        "chmod +x a",
        "git commit -qam next",
        "git checkout -qb other",
        "mv a b",
    ):
        project.sh(script)
        assert fingerprint(project.root) not in seen, script
        seen.append(fingerprint(project.root))


def test_changes_to_hooks_and_config_are_reported_once(project):
    project.commit({"sub/a": "1"})
    watch = GitWatch(project / "sub")
    project.sh("echo 2 > sub/a; git commit -qam next; touch .git/config")
    assert list(watch.changes()) == []
    project.sh("echo x > .git/hooks/pre-commit; git config core.pager x")
    assert list(watch.changes()) == [".git/config", ".git/hooks/pre-commit"]
    assert list(watch.changes()) == []
    project.sh("echo more >> .git/hooks/pre-commit")
    assert watch.changes() == {".git/hooks/pre-commit": "+more"}
    project.sh("mkfifo .git/hooks/pipe; rm .git/hooks/pre-commit")
    assert list(watch.changes()) == [".git/hooks/pipe", ".git/hooks/pre-commit"]


def test_hooks_under_hooks_path_and_in_submodules_are_watched(project):
    project.commit({".husky/_/pre-commit": "", ".husky/pre-commit": "lint\n"})
    project.sh("git config core.hooksPath .husky/_; mkdir -p .git/modules/lib/hooks")
    watch = GitWatch(project.root)
    project.sh("echo a > .husky/_/pre-push; echo b > .husky/pre-commit")
    project.sh("echo c > .git/modules/lib/hooks/post-merge")
    assert watch.changes() == {
        ".git/modules/lib/hooks/post-merge": "+c",
        ".husky/_/pre-push": "+a",
        ".husky/pre-commit": "-lint\n+b",
    }
