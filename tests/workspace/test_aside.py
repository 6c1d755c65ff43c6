import errno
import os

import pytest

from hames.config import HamesError
from hames.workspace import move_aside
from hames.workspace.folder import SafeFolder


@pytest.fixture(params=["one disk", "two disks"])
def kept(request, tmp_path, monkeypatch):
    rename = os.rename

    def within_one_folder(old, new, *, src_dir_fd, dst_dir_fd):
        if src_dir_fd != dst_dir_fd:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(old, new, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

    if request.param == "two disks":
        monkeypatch.setattr(os, "rename", within_one_folder)
    return tmp_path / "kept"


def test_files_links_and_folders_move_whole(project, outside, kept):
    project.write({"a": "1", "d/e/big": os.urandom(5_000_000), "d/.git/HEAD": "x"})
    project.sh("ln -s ../outside link; mkfifo d/pipe; mkdir d/empty; chmod 500 a d/e")
    before, theirs = project.state(skip=()), outside.state()
    project.write({"stays": ""})
    paths = ["a", "d", "d/e", "link", "link/precious", "absent"]
    where = move_aside(SafeFolder(project.root, force=True), paths, kept)
    assert project.at(where).state(skip=()) == before
    assert (list(project.state()), outside.state()) == (["stays"], theirs)


def test_a_path_through_a_link_is_not_followed(project, outside, kept):
    project.sh("ln -s ../outside link")
    move_aside(SafeFolder(project.root), ["link/precious"], kept)
    assert (outside / "precious").exists()


def test_each_move_has_a_folder_of_its_own(project, kept):
    places = [move_aside(SafeFolder(project.write({"a": n}).root), ["a"], kept) for n in "12"]
    assert [(place / "a").read_text() for place in places] == ["1", "2"]


def test_after_a_failure_nothing_is_removed(project, kept):
    before = project.write({"a": "1", "d/b": "2"}).state()
    with pytest.raises(HamesError, match="Nothing was removed"):
        move_aside(SafeFolder(project.root), ["a", "d", "z/../../outside"], kept)
    assert (project.state(), list(kept.iterdir())) == (before, [])
