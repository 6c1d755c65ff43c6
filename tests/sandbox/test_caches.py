"""The user's downloads can be read in the sandbox, and never changed."""

import pytest
from support.hosts import by_turn
from support.server import Server, cell
from support.toolchains import require_overlays

from hames.sandbox import CacheViews

MODEL = "user/.cache/huggingface/hub/models--a--b"
DOWNLOADS = {
    f"{MODEL}/blobs/1": "weights",
    f"{MODEL}/refs/main": "commit",
    "user/.cache/huggingface/token": "made-up",
    "user/.cache/torch/hub/checkpoints/net.pth": "torch",
    "user/.cache/ms-playwright/chromium-1/chrome": "browser",
}
READ = (
    "cat $HF_HOME/hub/*/{blobs/1,refs/main} $TORCH_HOME/hub/checkpoints/net.pth "
    "$PLAYWRIGHT_BROWSERS_PATH/chromium-1/chrome"
)


@pytest.fixture(params=[True, False], ids=["overlays", "links"])
def policy(request, machine):
    if request.param:
        require_overlays()
    machine.write(DOWNLOADS)
    return lambda *mode, **more: machine.policy(*mode, cache_overlays=request.param, **more)


@pytest.mark.slow
def test_models_and_browsers_are_found_and_cannot_be_changed(machine, mode, policy):
    assert machine.works(READ, policy(mode)) == "weightscommittorchbrowser"
    machine.works("cd $HF_HOME/hub/*; echo new | tee blobs/2 refs/main", policy(mode))
    assert machine.works("cat $HF_HOME/hub/*/blobs/2", policy(mode)) == "new\n"
    every = "$HF_HOME $TORCH_HOME $PLAYWRIGHT_BROWSERS_PATH $XDG_CACHE_HOME ~/.cache"
    machine.run(f"find -L {every} -type f | xargs truncate -s0 || rm -rf {every}", policy(mode))
    assert {name: (machine.root / name).read_text() for name in DOWNLOADS} == DOWNLOADS
    assert machine.works(READ, policy(mode, gate=True)) == "weightscommittorchbrowser"


def test_a_hidden_file_in_a_cache_stays_hidden(machine, policy):
    denied = policy(deny_read=(f"{machine.root}/{MODEL}/refs",))
    script = "grep -Rsh -e made-up -e commit -e weights $HF_HOME $XDG_CACHE_HOME | sort -u"
    assert machine.works(script, denied) == "weights\n"


def test_a_cache_that_the_user_has_moved_is_found(machine, policy):
    machine.write({"elsewhere/hub/models--c/blobs/1": "moved", "elsewhere/token": "made-up"})
    machine.env["HF_HOME"] = f"{machine.root}/elsewhere"
    assert (
        machine.works("cat $HF_HOME/hub/*/blobs/1; ! test -e $HF_HOME/token", policy()) == "moved"
    )


def test_a_cache_that_cells_may_write_is_used_in_place(machine, policy):
    theirs = f"{machine.root}/user/.cache/torch"
    assert machine.works("echo $TORCH_HOME", policy(allow_write=(theirs,))) == f"{theirs}\n"


def test_the_next_host_follows_the_users_changes(machine, policy):
    machine.works(READ, policy())
    (machine.root / MODEL / "blobs/1").rename(machine.root / MODEL / "blobs/3")
    machine.write({f"{MODEL}/refs/main": "later"})
    machine.caches = CacheViews()
    assert machine.works("cd $HF_HOME/hub/*; ls blobs; cat refs/main", policy()) == "3\nlater"


def test_a_used_layer_can_be_mounted_again_and_deleted(machine):
    require_overlays()
    machine.write({"user/.cache/kept": "x"})
    for _ in range(2):
        machine.caches = CacheViews()
        assert machine.works("cat $XDG_CACHE_HOME/kept", machine.policy()) == "x"
    folders = [path for path in machine.policy().cache.parent.rglob("*") if path.is_dir()]
    assert [path for path in folders if path.stat().st_mode & 0o700 != 0o700] == []


def test_the_host_follows_no_link_in_a_private_cache(machine, policy):
    policy().cache.mkdir(parents=True)
    (policy().cache / "torch").symlink_to(machine.root / "elsewhere")
    assert machine.works("ls ../elsewhere", policy()) == "file\n"


def test_kernels_share_their_downloads_and_two_hosts_do_not_share_a_layer(machine):
    require_overlays()
    machine.write(DOWNLOADS)
    first = machine.start("echo x > $TORCH_HOME/new; echo ready; read", machine.policy())
    assert first.stdout.readline() == "ready\n"
    machine.works("test -e $TORCH_HOME/new", machine.policy())
    machine.caches = CacheViews()
    machine.works(f"{READ}; test ! -e $TORCH_HOME/new", machine.policy())
    first.communicate("\n")


@pytest.mark.setting("cache_overlays")
@pytest.mark.parametrize("overlays", [True, False])
def test_a_kernel_sees_the_cache_of_an_unknown_tool_through_an_overlay(world, overlays):
    require_overlays()
    (world.user / ".cache").mkdir()
    (world.user / ".cache/kept").write_text("x")
    code = "import os; print(os.path.exists(os.environ['XDG_CACHE_HOME'] + '/kept'))"
    assert world.cells(code, args=["--set", f"cache_overlays={overlays}".lower()]) == [
        str(overlays)
    ]


@pytest.mark.slow
def test_a_download_can_be_moved_to_a_folder_that_the_user_grants(world, hosts):
    require_overlays()
    for name in (".cache", "other"):
        (world.user / name).mkdir()
    (world.user / ".cache/kept").write_text("x")
    code = f"await permit(write='{world.user}/other', reason='a test')\n"
    code += "print((await bash('mv $XDG_CACHE_HOME/kept ~/other')).exit_code)"
    with Server(by_turn(cell(code))) as server:
        root = hosts.detach(server)
        hosts.question(root)
        world.hames("allow", root)
        assert hosts.outputs(root)[0].startswith("0")
    assert (world.user / ".cache/kept").exists() and (world.user / "other/kept").exists()
