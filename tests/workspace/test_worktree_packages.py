"""The ignored files that a worktree gets: they work there, and are the child's own."""

import os
import shutil
import sys

import pytest

from hames.workspace import bulky_paths, create_worktree, worktree_diff

IGNORED = {".gitignore": "node_modules\n.venv\n.env\ndata/\ntarget/\nbuild/\n_version.py\n"}


@pytest.fixture
def spawn(project, home):
    def spawn(name="child", **options):
        return project.at(create_worktree(project.root, home.data / name, **options))

    return spawn


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
@pytest.mark.parametrize("link", ["../../lib", "$PWD/lib"])
def test_node_finds_linked_packages_and_the_childs_own_workspace_code(project, spawn, link):
    store = "node_modules/.pnpm/dep@1/node_modules/dep"
    project.commit(IGNORED | {"lib/index.js": "module.exports = 'parent'", "app/main.js": ""})
    project.write({f"{store}/index.js": "module.exports = 'dep'"})
    project.sh(f"mkdir app/node_modules; ln -s ../../{store} {link} app/node_modules/")
    child = spawn().write({"lib/index.js": "module.exports = 'child'"})
    assert child.sh("cd app; node -p \"require('dep') + require('lib')\"") == "depchild\n"


@pytest.mark.parametrize("folder", ["child", "Application Support/child"])
def test_an_editable_install_and_its_scripts_run_the_childs_code(project, spawn, folder):
    project.commit(IGNORED | {"src/app.py": "WHOSE = 'parent'"})
    project.sh(f"{sys.executable} -m venv --without-pip .venv")
    (site,) = project.root.glob(".venv/lib/*/site-packages")
    (site / "_app.pth").write_text(f"{project.root}/src\n")
    script = f"#!{project.root}/.venv/bin/python\nimport app, sys\nprint(app.WHOSE, sys.prefix)\n"
    project.write({".venv/bin/app": script, ".venv/CACHEDIR.TAG": ""}).sh("chmod +x .venv/bin/app")
    child = spawn(folder).write({"src/app.py": "WHOSE = 'child'"})
    assert child.sh(".venv/bin/app") == f"child {child.root}/.venv\n"


def test_the_child_cannot_change_its_parents_packages(project, spawn):
    project.commit(IGNORED).write({"node_modules/dep/index.js": "1", ".env": "A=1"})
    before = project.state()
    child = spawn()
    child.sh("echo 2 >> node_modules/dep/index.js; echo B=2 >> .env; rm -r node_modules/dep/")
    assert project.state() == before
    assert worktree_diff(child.root) == ""


def test_small_ignored_files_come_along_but_no_build_folder_or_hidden_file(project, spawn):
    project.commit(IGNORED).write({".env": "A=1", "_version.py": "", "data/a": "", "data/key": ""})
    project.write({"target/CACHEDIR.TAG": "", "build/CMakeCache.txt": "", "__pycache__/a": ""})
    child = spawn(hidden=[project / "data/key"])
    assert set(child.state()) == {".gitignore", ".env", "_version.py", "data", "data/a"}


def test_bulky_data_stays_behind_and_is_named(project, spawn):
    project.commit(IGNORED).write({"data/big": "", ".env": "A=1"})
    os.truncate(project / "data/big", 200_000_000)
    child = spawn()
    assert (child / ".env").exists() and not (child / "data").exists()
    assert bulky_paths(child.root) == [project / "data"]
