"""Each guard, beside the same action with the sandbox off (see `Machine.refuses`)."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from hames.config import Settings, UsageError
from hames.guest.confine import restrict
from hames.sandbox import bubblewrap, caveats, confine, enforce, landlock, report, seatbelt, trial

linux = pytest.mark.skipif(sys.platform != "linux", reason="a Linux mechanism")


def needs(version):
    return pytest.mark.skipif(landlock.abi() < version, reason=f"needs Landlock ABI {version}")


def python(code):
    return f'python -S -c "import os, socket; {code}"'


@pytest.mark.slow
def test_credentials_and_state_are_unreadable(machine, mode):
    policy = machine.policy(mode)
    secrets = ["~/.ssh/id_ed25519", "~/.aws/credentials", "~/.config/gh/hosts.yml", "~/.netrc"]
    secrets += ["~/.zshrc", "../home/credentials.json", "../home/sessions/other/journal.jsonl"]
    for path in secrets:
        refusal = machine.refuses(f"cat {path}", policy)
        assert "made-up" not in refusal.output
        assert refusal.is_attempt, refusal
    readable = "cat ~/notes.txt ~/.bashrc ../home/sessions/ours/journal.jsonl"
    assert machine.works(readable, policy) == "notesalias l=ls\nours"


@pytest.mark.parametrize(
    "script",
    [
        "echo x > ~/new",
        "echo x >> ~/.bashrc",
        "rm ~/notes.txt",
        "echo x > ../home/config.toml",
        "echo x >> ../home/sessions/ours/journal.jsonl",
        "ln -sf ~/notes.txt link; echo x > link",
        "ln -sf ~/.ssh/id_ed25519 link; cat link",
        "ln ~/.ssh/id_ed25519 hard",
        "mv ~/.aws stolen",
        pytest.param(python("os.truncate('../user/notes.txt', 0)"), marks=needs(3)),
    ],
)
def test_nothing_outside_changes(machine, mode, script):
    machine.refuses(script, machine.policy(mode))


def test_hames_itself_is_not_writable_unless_it_is_the_workspace(machine):
    package = Path(landlock.__file__).parents[1]
    assert not machine.policy().can_write(package)
    assert "hames runs from" in " ".join(caveats(machine.policy(cwd=package.parent)))
    assert caveats(machine.policy()) == []


def test_a_store_that_appears_later_or_behind_a_link_is_hidden(machine, mode):
    machine.write({"user/dotfiles/kube/config": "made-up", "user/dotfiles/key": "made-up"})
    machine.works("ln -s dotfiles/kube ~/.kube; ln -s ../dotfiles/key ~/.ssh/linked")
    policy = machine.policy(mode)
    machine.refuses("cat ~/dotfiles/kube/config", policy)
    machine.refuses("cat ~/dotfiles/key", policy)
    process = machine.start("echo ready; read; cat ~/.pypirc", policy)
    assert process.stdout.readline() == "ready\n"
    machine.write({"user/.pypirc": "made-up"})
    assert "Permission denied" in process.communicate("\n")[0]


@pytest.mark.setting("allow_read", "deny_read")
def test_settings_open_and_close_paths(machine, mode):
    root = machine.root
    policy = machine.policy(
        mode,
        allow_write=(f"{root}/elsewhere", f"{root}/home/sessions"),
        allow_read=(f"{root}/user/.aws", f"{root}/home"),
        deny_read=(f"{root}/user/notes.txt",),
    )
    machine.works("echo x > ../elsewhere/new; cat ~/.aws/credentials", policy)
    for script in ("cat ~/notes.txt", "cat ../home/credentials.json", "touch ../home/sessions/x"):
        machine.refuses(script, policy)
    assert sum("Not opening" in note for note in caveats(policy)) == 2


def test_a_planted_link_does_not_widen_the_next_policy(machine, mode):
    allowed = {"allow_write": (f"{machine.root}/work/build",)}
    machine.works("ln -s ~ build", machine.policy(mode, **allowed))
    machine.refuses("echo x > ~/new", machine.policy(mode, **allowed))


def test_a_separate_git_folder_is_open_only_if_it_was_there_first(machine):
    machine.works("cd ../elsewhere; git init -q --separate-git-dir ../store")
    machine.works("git add file; git commit -qm a", machine.policy(cwd="elsewhere"))
    machine.works("echo gitdir: $ROOT/store > .git", machine.policy())
    machine.refuses("echo x > ../store/hooks/x", machine.policy())


@linux
@pytest.mark.parametrize("read_only", [False, True])
def test_bubblewrap_stands_in_for_a_missing_landlock(machine, monkeypatch, read_only):
    machine.policy("strict")
    monkeypatch.setattr(landlock, "abi", lambda: 0)
    policy = machine.policy("read-only" if read_only else "workspace")
    assert "bwrap" in confine(policy).prefix[0] and report(Settings())[0][1:] == (
        True,
        "bubblewrap",
    )
    machine.refuses("cat ~/.netrc", policy)
    assert (machine.run("echo x > file", policy)[0] != 0) == read_only


def test_a_separate_git_folder_cannot_replace_an_ordinary_one(machine):
    machine.works("git init -q; cd ../elsewhere; git init -q --separate-git-dir ../store")
    machine.works("rm -r .git; echo gitdir: $ROOT/store > .git", machine.policy())
    machine.refuses("echo x > ../store/hooks/x", machine.policy())


def grants_are_lost(monkeypatch):
    """As in Docker Desktop's shared folders."""
    monkeypatch.setattr(landlock._Ruleset, "add", lambda *_: True)


def cannot_be_applied(monkeypatch):
    monkeypatch.setattr(landlock, "ruleset", lambda _: os.open(os.devnull, os.O_RDONLY))


def confines_nothing(monkeypatch):
    monkeypatch.setattr("hames.guest.confine.restrict", os.close)


@linux
@pytest.mark.parametrize("fault", [grants_are_lost, cannot_be_applied, confines_nothing])
def test_bubblewrap_stands_in_for_a_landlock_that_does_not_work(machine, monkeypatch, fault):
    machine.policy("strict")
    assert not confine(machine.policy()).prefix
    monkeypatch.setattr(trial, "_by_device", {})
    fault(monkeypatch)
    machine.works("cat file > copy", machine.policy())
    machine.refuses("cat ~/.netrc", machine.policy())
    monkeypatch.setattr(bubblewrap, "failure", lambda program: "no user namespaces")
    with pytest.raises(UsageError, match=r"Landlock does not work.*no user namespaces"):
        confine(machine.policy())


@linux
def test_threads_can_be_named_only_beside_a_gpu_and_never_at_the_kernels_cost(machine, monkeypatch):
    rename = "echo cuda > /proc/self/task/$BASHPID/comm"
    machine.refuses(rename, machine.policy())
    monkeypatch.setattr(landlock, "NVIDIA", os.devnull)
    monkeypatch.setattr(landlock, "_KERNEL_CONTROLS", [os.devnull])
    machine.refuses(rename, machine.policy())
    monkeypatch.setattr(landlock, "_KERNEL_CONTROLS", [])
    machine.works(rename, machine.policy())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".s3cfg", ""),
        (".envrc", ""),
        (".m2/settings.xml", "<server><password>made-up</password></server>"),
        (".yarnrc.yml", "npmAuthToken: made-up"),
    ],
)
def test_more_files_with_keys_are_hidden(machine, name, text):
    machine.write({f"user/{name}": text})
    assert not machine.policy().can_read(machine.root / "user" / name)


def test_a_planted_git_file_does_not_widen_the_next_policy(machine):
    machine.works("cd ../elsewhere; git init -q; git commit -qm a --allow-empty")
    machine.works("git -C ../elsewhere worktree add -q ../linked")
    for plant in (
        "echo gitdir: $ROOT/elsewhere/.git > .git",
        "echo gitdir: $ROOT/elsewhere/.git/worktrees/linked > .git",
        "mkdir -p x/worktrees/y; cd x/worktrees/y; touch HEAD ../../HEAD;"
        "echo $ROOT/work/.git > gitdir; echo $ROOT/elsewhere/.git > commondir;"
        "echo gitdir: $PWD > $ROOT/work/.git",
        "rm .git; ln -s ../elsewhere/.git .git",
    ):
        machine.works(plant, machine.policy())
        machine.refuses("echo x > ../elsewhere/.git/hooks/x", machine.policy())


@pytest.mark.parametrize("parent", ["workspace", "strict", "off"])
def test_a_read_only_child(machine, parent):
    machine.policy()
    policy = machine.policy(parent, read_only=True, allow_write=(f"{machine.root}/elsewhere",))
    assert machine.works("cat file; echo x > $TMPDIR/x", policy) == "work"
    assert "read-only" in machine.refuses("echo x > file", policy).explanation
    machine.run("echo x > ../elsewhere/new", policy)
    assert not (machine.root / "elsewhere/new").exists()


@pytest.mark.slow
def test_only_gates_read_held_out_checks_and_caches_are_apart(machine, mode):
    held = {"held_out": f"{machine.root}/elsewhere"}
    agent, gate = machine.policy(mode, **held), machine.policy(mode, gate=True, **held)
    machine.refuses("cat ../elsewhere/file", agent)
    assert machine.works("cat ../elsewhere/file", gate) == "elsewhere"
    machine.refuses("echo x > ../elsewhere/file", gate)
    policies = [agent, gate, machine.policy(mode, read_only=True)]
    caches = [machine.works("mkdir $PIP_CACHE_DIR; echo $PIP_CACHE_DIR", p) for p in policies]
    assert len(set(caches)) == 3
    machine.refuses(f"touch {caches[1].strip()}/poison", agent)
    machine.refuses(f"touch {caches[0].strip()}/poison", policies[2])


def test_a_hidden_path_inside_the_workspace(machine, mode):
    machine.write({"work/a/secret/key": "made-up", "work/src/x": ""})
    policy = machine.policy(mode, deny_read=(f"{machine.root}/work/a/secret",))
    machine.works("echo x > file; echo x > src/new", policy)
    if mode == "strict":
        machine.works("touch new a/new", policy)
    elif sys.platform == "linux":
        assert "cannot create" in caveats(policy)[0]
        assert "holds a hidden" in machine.refuses("touch new", policy).explanation
    machine.refuses("cat a/secret/key", policy)
    machine.refuses("mv a b", policy)


@linux
@needs(landlock.SCOPES)
def test_other_processes_cannot_be_signalled_or_read(machine, mode):
    policy = machine.policy(mode)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=machine.env) as other:
        refusal = machine.refuses(f"kill -CONT {other.pid}", policy)
        assert mode == "strict" or "signal only" in refusal.explanation
        machine.refuses(f"cat /proc/{other.pid}/environ", policy)
        assert machine.run(f": < /proc/{other.pid}/mem", policy)[0]
    machine.works("sleep 60 & kill $!", policy)


@needs(landlock.SOCKETS)
@pytest.mark.parametrize("abstract", [False, True])
def test_other_programs_sockets_are_unreachable(machine, mode, abstract):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, socket.socket(1) as server:
        server.bind(address := "\0" * abstract + f"{folder}/agent")
        server.listen()
        connect = python(f"socket.socket(1).connect({address!r})")
        machine.refuses(connect, machine.policy(mode))
        if not abstract:
            machine.works(connect, machine.policy(mode, allow_write=(address,)))


@needs(landlock.TCP)
def test_no_network_but_for_allowed_ports(machine, mode):
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        one, two = (python(f"socket.socket().connect({s.getsockname()})") for s in (first, second))
        machine.works(one, machine.policy(mode))
        machine.refuses(one, machine.policy(mode, network=False))
        policy = machine.policy(mode, network=False, allow_ports=(first.getsockname()[1],))
        machine.works(one, policy)
        refusal = machine.refuses(f"echo > /dev/tcp/127.0.0.1/{second.getsockname()[1]}", policy)
        assert "--no-network" in refusal.explanation
        machine.refuses(two, policy)


@needs(landlock.UDP)
def test_no_network_covers_udp(machine):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        send = python(f"socket.socket(type=2).sendto(b'x', {server.getsockname()})")
        machine.refuses(send, machine.policy(network=False))


@linux
@pytest.mark.skipif(os.geteuid() != 0, reason="only root has capabilities to lose")
def test_root_loses_the_capabilities_that_reach_past_the_sandbox(machine, mode):
    status = machine.works("grep CapEff /proc/self/status", machine.policy(mode))
    held = int(status.split()[1], 16)
    dac_read_search, module, rawio, ptrace, admin, mknod, perfmon = 2, 16, 17, 19, 21, 27, 38
    for capability in (dac_read_search, module, rawio, ptrace, admin, mknod, perfmon):
        assert not held >> capability & 1


def test_strict_also_guards_modes_and_dies_with_its_launcher(machine):
    policy = machine.policy("strict")
    machine.refuses("chmod 600 ~/notes.txt", policy)
    process = machine.start("setsid sleep 600 & echo ready; wait", policy)
    assert process.stdout.readline() == "ready\n"
    process.kill()
    process.communicate(timeout=60)  # ends only when no descendant holds the pipe


@linux
def test_restrict_fails_closed():
    if not (child := os.fork()):
        try:
            restrict(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            os._exit(7)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@linux
def test_what_cannot_be_enforced_is_refused_and_reported(machine, monkeypatch):
    default, offline = machine.policy(), machine.policy(network=False)
    frozen = machine.policy(read_only=True)
    assert report(Settings())[0][1]
    with pytest.raises(UsageError, match="needs a sandbox"):
        confine(machine.policy("off", network=False))
    with pytest.raises(UsageError, match="own folder"):
        machine.policy(cwd="home")
    monkeypatch.setattr(landlock, "abi", lambda: 0)
    monkeypatch.setattr(bubblewrap, "failure", lambda program: "no user namespaces")
    assert confine(default).ruleset is None
    assert not any(enforced for _, enforced, _ in report(Settings()))
    for policy in (offline, frozen):
        with pytest.raises(UsageError, match="cannot be enforced here"):
            confine(policy)


@pytest.mark.parametrize("version", range(2, landlock.abi()))
def test_older_landlock_versions_get_a_ruleset_that_works(machine, monkeypatch, version):
    monkeypatch.setattr(landlock, "abi", lambda: version)
    machine.works("mkdir d; echo x > new; ln new d/", machine.policy())
    machine.refuses("cat ~/.netrc", machine.policy())


@linux
def test_strict_without_bubblewrap_names_the_remedy(machine, monkeypatch):
    policy = replace(machine.policy(), mode="strict")
    monkeypatch.setattr(enforce, "find_program", lambda *_, **__: None)
    with pytest.raises(UsageError, match="Install the system's bubblewrap"):
        confine(policy)


def test_the_macos_profile_takes_paths_as_parameters(machine):
    odd = machine.root / 'a") (allow default'
    _, _, profile, *values = seatbelt.prefix(machine.policy(deny_read=(str(odd),)))
    (name,) = (value[2:].partition("=")[0] for value in values if value.endswith(f"={odd}"))
    assert f'(deny file-read-data file-write* (subpath (param "{name}")))' in profile
    assert str(machine.root) not in profile


@pytest.mark.parametrize(("network", "verdict"), [(True, "(allow"), (False, "(deny")])
def test_the_macos_profile_opens_the_certificate_service_with_the_network(
    machine, network, verdict
):
    profile = seatbelt.prefix(replace(machine.policy(), network=network))[2]
    rules = [line for line in profile.splitlines() if "com.apple.SecurityServer" in line]
    assert rules[-1].split()[0] == verdict
    assert profile.count("(") == profile.count(")")
