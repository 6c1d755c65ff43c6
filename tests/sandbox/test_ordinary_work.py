import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.server import Server, cell

from hames.config import Home
from hames.sandbox import explain_denial, is_attempt
from hames.workspace import create_worktree, merge_worktree

COMMIT = "echo x >> file; git add file; git commit -qm work; git log -1 --format=%s"
PROGRAM = """
import multiprocessing, os, pty, socket, tempfile
if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]
    pty.openpty()
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("s"); server.listen(); client.connect("s")
    with tempfile.NamedTemporaryFile() as file:
        assert file.name.startswith(os.environ["TMPDIR"])
"""


def test_python_and_the_shell(machine, mode):
    machine.write({"work/program.py": PROGRAM})
    script = "python program.py; python -m venv --without-pip v; v/bin/python -c 1; "
    script += "cat <(echo a) > /dev/stdout; read line; echo $line; yes | head -1; mv v $TMPDIR"
    process = machine.start(script, machine.policy(mode))
    assert process.communicate("in\n")[0] == "a\nin\ny\n"
    assert process.returncode == 0


def test_a_socket_fits_under_tmpdir(machine, mode):
    with tempfile.TemporaryDirectory(prefix="a-usual-data-folder-", dir="/tmp") as home:
        machine.home = Home(Path(home), Path(home))
        machine.scratch = Path(home, "sessions/0123456789ab/scratch/0123456789ab")
        machine.scratch.mkdir(parents=True)
        script = "python -c 'import multiprocessing as m; print(m.Manager().address)'"
        assert machine.works(script, machine.policy(mode)).startswith(home)


def test_git_switches_the_whole_repository_from_a_subfolder(machine):
    machine.works(f"git init -qb main; mkdir sub; touch sub/a; git add sub; {COMMIT}")
    machine.works(f"git switch -qc other; {COMMIT}")
    assert machine.works("git switch -q main; git status -s", machine.policy(cwd="work/sub")) == ""
    guarded = machine.policy(cwd="work/sub", protect=("tests",))
    machine.refuses("touch ../conftest.py", guarded)


@pytest.mark.slow
def test_git_commit_anywhere_in_a_repository(machine, mode):
    machine.works(f"git init -q; mkdir sub; {COMMIT}; git worktree add -q ../linked")
    machine.works("git clone -q . ../super; cd ../super; git clone -q . ../library")
    machine.works("cd ../super; git -c protocol.file.allow=always submodule -q add $ROOT/library m")
    child = create_worktree(machine.root / "work", machine.home.data / "worktrees/child")
    machine.works("git config --global commit.gpgsign true")
    for cwd in ("work", "work/sub", "linked", "super/m", child):
        assert machine.works(COMMIT, machine.policy(mode, cwd=cwd)) == "work\n"
    # From a subfolder the whole repository is writable, unless paths are protected.
    for cwd, protect in (("work/sub", ("tests",)), ("linked", ()), (child, ())):
        machine.refuses("echo x > $ROOT/work/file", machine.policy(mode, cwd=cwd, protect=protect))


def test_registry_settings_apply_without_their_tokens(machine):
    machine.write({"user/.npmrc": "registry=https://r.invalid/\n//r.invalid/:_authToken=made-up\n"})
    machine.write({"user/.cargo/config.toml": "# mine\n", "user/.cargo/bin/cargo": ""})
    policy = machine.policy()
    shown = machine.works("cat $npm_config_userconfig $CARGO_HOME/config.toml", policy)
    assert shown == "registry=https://r.invalid/\n# mine\n"
    machine.refuses("cat ~/.npmrc", policy)
    machine.refuses("echo x > ~/.cargo/bin/cargo", policy)


@pytest.mark.parametrize(
    "script",
    [
        "echo x > ~/new",
        "mkdir -p ~/a/b",
        "touch '../user/with space'",
        "python -S -c \"open('../user/new', 'w')\"",
        "git config --global a.b c",
    ],
)
def test_a_denial_names_the_flag(machine, mode, script):
    policy = machine.policy(mode)
    refusal = machine.refuses(script, policy)
    assert f"--allow-write {machine.root}/user." in refusal.explanation
    assert not refusal.is_attempt
    assert explain_denial(machine.policy("off"), refusal.output) is None


@pytest.mark.parametrize(
    "output",
    [
        "3 passed\n" * 100_000,
        "/usr/bin/bash: line 1: ./file: Permission denied",
        "PermissionError: [Errno 13] Permission denied: 'file'",
        "npm error code E401",  # the user has no login that could be hidden
        "error: failed to create directory `build`",
        "403 Permission denied for https://example.invalid/a/b",
        '    raise OSError("Permission denied")',
        "/usr/lib/x.py:3: Permission denied is handled here",
        "cat: ../user/.kube/config: No such file or directory",
        "Permission denied: '" + "x/" * 3000 + "\0\ud800'",
        "Permission denied: '\ud800'",
        "Could not resolve host: example.invalid",
    ],
    ids=lambda output: ascii(output[:30]),
)
def test_other_failures_are_not_blamed_on_the_sandbox(machine, mode, output):
    policy = machine.policy(mode)
    assert explain_denial(policy, output) is None
    assert not is_attempt(policy, output)


SQLITE = (
    "python -S -c \"import sqlite3; sqlite3.connect('../user/db').execute('create table t(a)')\""
)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (SQLITE, "SQLite reports"),
        ("cd ~; touch new", "in another folder"),
        ("cd ~; echo x >> .bashrc", "in another folder"),
        ("ln ~/notes.txt hard", "hard link"),
    ],
)
def test_a_refusal_without_a_whole_path_is_explained(machine, mode, script, cause):
    assert cause in machine.refuses(script, machine.policy(mode)).explanation


@pytest.mark.parametrize(
    "output",
    [
        "error: failed to open: {}/.crates.toml\n\nCaused by:\n  Permission denied (os error 13)",
        "java.nio.file.AccessDeniedException: {}/lock",
        "Could not create parent directory for lock file {}/a/b.lck",
        "EnvironmentNotWritableError: No.\n  environment location: {}\n  uid: 1000",
    ],
)
def test_a_refused_write_in_other_words_is_explained(machine, output):
    user = machine.root / "user"
    assert f"refused to write {user}" in explain_denial(machine.policy(), output.format(user))
    assert explain_denial(machine.policy(), output.format(machine.root / "work")) is None


@pytest.mark.parametrize(
    ("output", "store"),
    [
        ("git@example.invalid: Permission denied (publickey).", ".ssh"),
        ("botocore.exceptions.NoCredentialsError: Unable to locate credentials", ".aws"),
    ],
)
def test_a_missing_login_is_blamed_only_on_a_hidden_store(machine, output, store):
    path = f"{machine.root}/user/{store}"
    assert f"hides {path}" in explain_denial(machine.policy(), output)
    assert not is_attempt(machine.policy(), output)
    assert explain_denial(machine.policy(allow_read=(path,)), output) is None


def test_the_shell_that_reports_a_refusal_is_not_taken_for_its_path(machine):
    machine.write({"elsewhere/bash": ""})
    output = f"result: {machine.root}/elsewhere/bash: line 1: ./file: Permission denied"
    assert explain_denial(machine.policy(), output) is None


def test_the_private_tmp_of_strict_mode_is_explained(machine):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        refusal = machine.refuses(f"cat {file.name}", machine.policy("strict"))
    assert "its own /tmp" in refusal.explanation


def test_the_failures_of_gates_and_jobs_are_explained(world):
    steps = [cell("job = bash('touch ~/by-job', background=True)"), "waiting", "done"]
    with Server(lambda seen: steps.pop(0) if steps else "done") as server:
        ran = world.run(server, "--gate", "touch ~/by-gate", "--set", "gate_retries=0")
    for name in ("by-job", "by-gate"):
        assert f"refused to write {world.user}/{name}" in ran.out


def test_a_separate_git_folder_serves_a_subfolder_and_a_worktree(machine):
    machine.works(f"git init -q --separate-git-dir ../store; mkdir sub; {COMMIT}")
    assert machine.works(COMMIT, machine.policy(cwd="work/sub")) == "work\n"
    folder = machine.home.sessions / "ours/worktrees/child"
    child = create_worktree(machine.root / "work", folder, home=machine.home)
    assert machine.works(COMMIT, machine.policy(cwd=child)) == "work\n"
    assert merge_worktree(folder, machine.root / "work") == ["file"]


PYTEST = "echo 'def test_a(tmp_path): import six' > test_a.py; v/bin/python -m pytest -q"
TOOLS = {
    "python": f"python -m venv v; v/bin/pip install -q six pytest; {PYTEST}",
    "uv": f"uv venv -q -p {sys.executable} v; uv pip install -q -p v six pytest; {PYTEST}",
    "npm": "npm init -y; npm install --no-audit --no-fund --no-update-notifier ms;"
    "npm pkg set scripts.test='node -r ms -e 1'; npm test --no-update-notifier",
    "cargo": "cargo init -q --lib --name sample; echo 'dep = \"1\"' >> Cargo.toml; cargo test -q",
}
CRATES = {
    "user/.cargo/config.toml": '[source.crates-io]\nreplace-with = "mine"\n'
    '[source.mine]\ndirectory = "CRATES"\n',
    "user/crates/dep/Cargo.toml": '[package]\nname = "dep"\nversion = "1.0.0"\n',
    "user/crates/dep/.cargo-checksum.json": '{"files": {}}',
    "user/crates/dep/src/lib.rs": "",
}


def registry_settings(tool):
    """The home is a throw-away one, so say where the toolchains and registries are."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    for name, path in {
        "RUSTUP_HOME": ".rustup",
        "PIP_CONFIG_FILE": ".config/pip/pip.conf",
        "UV_CONFIG_FILE": ".config/uv/uv.toml",
    }.items():
        if (Path.home() / path).exists():
            env.setdefault(name, str(Path.home() / path))
    if tool == "npm":
        registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True)
        env["npm_config_registry"] = registry.strip()
    return env


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("tool", TOOLS)
def test_installing_and_testing_with_the_users_own_tools(machine, mode, tool):
    if not (program := shutil.which(tool, path=machine.env["PATH"])):
        pytest.skip(f"{tool} is not installed")
    machine.env = registry_settings(tool) | machine.env
    machine.env["CARGO_HOME"] = f"{machine.root}/user/.cargo"
    machine.write(
        {
            name: text.replace("CRATES", f"{machine.root}/user/crates")
            for name, text in CRATES.items()
        }
    )
    installed = Path(program).resolve().parent  # strict mode would not see it under /tmp
    machine.works(TOOLS[tool], machine.policy(mode, allow_read=(str(installed),)))
