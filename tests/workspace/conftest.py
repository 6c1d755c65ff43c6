import os
import stat
import subprocess
from pathlib import Path

import pytest

from hames.config import Home


class Project:
    """A folder of files, with git at hand."""

    def __init__(self, root, env):
        self.root, self.env = root, env
        root.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, path):
        return self.root / path

    def at(self, root):
        return Project(Path(root), self.env)

    def write(self, files):
        for name, content in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def sh(self, script):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.root, env=self.env, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout)

    def commit(self, files):
        self.write(files).sh("[ -d .git ] || git init -q -b main; git add -A; git commit -qm start")
        return self

    def state(self, skip=(".git",)):
        """Every path with its mode and content."""
        found = {}
        for folder, folders, files in os.walk(self.root):
            folders[:] = [name for name in folders if name not in skip]
            for path in (Path(folder, name) for name in folders + files if name not in skip):
                mode = path.lstat().st_mode
                content = path.read_bytes() if stat.S_ISREG(mode) else None
                found[str(path.relative_to(self.root))] = (
                    mode,
                    os.readlink(path) if path.is_symlink() else content,
                )
        return found

    def plant_programs(self, marker):
        """Make every extension point of git in this repository create `marker`."""
        script = f"#!/bin/sh\ntouch {marker}\ncat\n"
        hooks = ("post-checkout", "reference-transaction", "post-index-change", "post-merge")
        self.write({f".git/hooks/{name}": script for name in (*hooks, "planted")})
        self.write({".gitattributes": "* filter=x diff=x merge=x\n"})
        keys = "core.fsmonitor core.pager filter.x.clean filter.x.smudge diff.x.textconv"
        self.sh(
            f"chmod +x .git/hooks/*; for key in {keys} diff.external merge.x.driver; "
            'do git config $key "$PWD/.git/hooks/planted </dev/null"; done'
        )


@pytest.fixture
def project(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "user"), "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    return Project(tmp_path / "project", env)


@pytest.fixture
def outside(project, tmp_path):
    return project.at(tmp_path / "outside").write({"precious": "untouched"})


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home", tmp_path / "home")
