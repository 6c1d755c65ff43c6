"""Settings that decide how a kernel starts, and what is kept of its work."""

import sys

import pytest


@pytest.mark.setting("output_limit", "output_spool")
def test_long_output_is_cut_for_the_model_and_on_disk(world):
    flags = ["--set", "output_limit=1000", "--set", "output_spool=5kB"]
    (told,) = world.cells("print('x' * 50_000)", args=flags)
    assert 500 < told.count("x") < 1100
    assert [path.stat().st_size for path in world.home.rglob("output-*")] == [5000]


@pytest.mark.setting("snapshot_limit")
def test_a_variable_over_the_snapshot_limit_is_not_restored(world):
    world.cells("small = 1; large = os.urandom(50_000)", args=["--set", "snapshot_limit=10kB"])
    assert world.cells("'small' in dir(), 'large' in dir()", args=["-c"]) == ["(True, False)"]


@pytest.mark.setting("kernel_python")
def test_a_prefixed_kernel_starts_with_the_named_python(world):
    python = world.write("python", f'#!/bin/sh\nCHOSEN=yes exec "{sys.executable}" "$@"')
    python.chmod(0o755)
    flags = ["--set", "kernel_command=env", "--set", f"kernel_python={python}"]
    assert world.cells("os.environ['CHOSEN']", args=flags) == ["'yes'"]


@pytest.mark.setting("interrupt_grace")
@pytest.mark.slow
def test_a_long_grace_keeps_a_kernel_that_is_slow_to_stop(world):
    longer_than_the_default_grace = (
        "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(6)"
    )
    flags = ["--cell-timeout", "1", "--set", "interrupt_grace=600"]
    before, _, after = world.cells(
        "os.getpid()", longer_than_the_default_grace, "os.getpid()", args=flags
    )
    assert before == after
