import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hames import UsageError, __version__
from hames.integrations.installing import config_file, installation

CHECKOUT = Path(__file__).parents[2]


@given(st.text(), st.text(min_size=1))
def test_settings_stay_text_in_the_config_file(text, name):
    settings = {"instructions": text, "gates": [text], "prices": {name: {"input": 1, "output": 2}}}
    assert tomllib.loads(config_file(settings | {"base_url": None})) == settings


def test_a_list_of_tables_is_written_as_toml():
    settings = {"hooks": [{"on": "end", "command": "true"}]}
    assert tomllib.loads(config_file(settings)) == settings


def test_sources_are_told_apart(tmp_path):
    url = "git+https://example.com/hames.git@v1"
    assert installation(url, "/opt", "providers").requirement == f"hames[providers] @ {url}"
    (wheel := tmp_path / "hames-1-py3-none-any.whl").write_bytes(b"PK")
    plan = installation(str(wheel), "/opt")
    assert (plan.wheel, plan.wheel_path) == (b"PK", f"{plan.prefix}/{wheel.name}")
    with pytest.raises(UsageError, match="no wheel"):
        installation(str(tmp_path), "/opt")
    with pytest.raises(UsageError, match="max_turns"):
        config_file({"max_turn": 1})


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_checkout_is_installed_on_a_machine_with_only_pip(world):
    (tools := world.folder / "bin").mkdir()
    for name in ("sh", "rm", "chmod", "touch"):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "python3").symlink_to(Path(sys.base_prefix, "bin", "python3"))
    env = world.env | {"PATH": str(tools), "UV_PYTHON_DOWNLOADS": "never"}
    if subprocess.run(["python3", "-m", "pip", "-V"], env=env, capture_output=True).returncode:
        pytest.skip("this Python has no pip")
    plan = installation(str(CHECKOUT), str(world.folder / "its place"))
    os.makedirs(plan.prefix)
    Path(plan.wheel_path).write_bytes(plan.wheel)
    subprocess.run(["sh", "-c", plan.script], env=env, cwd=world.project, check=True)
    assert subprocess.check_output([plan.command, "-V"], env=env).split()[1] == __version__.encode()
    packages = {path.name for path in Path(plan.prefix).glob("venv/lib/*/site-packages/*")}
    assert "hames_verifiers.py" in packages
    assert not packages & {"pydantic_ai", "boto3", "openai", "anthropic", "numpy", "harbor"}
