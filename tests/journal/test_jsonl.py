import subprocess
import sys

from hames.base import jsonl


def test_a_partial_last_line_is_skipped_and_not_continued(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b'{"n":1}\n{"n":')
    jsonl.append(path, {"n": 3})
    assert list(jsonl.read(path, dict)) == [{"n": 1}, {"n": 3}]


def test_only_a_new_file_gets_the_header(tmp_path):
    path = tmp_path / "new" / "log.jsonl"
    jsonl.append(path, 1, header="head")
    assert jsonl.append(path, 2, 3, header="head") == path.stat().st_size
    assert path.read_bytes() == b'"head"\n1\n2\n3\n'


def test_records_that_do_not_all_fit_leave_the_file_as_it_was(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"1\n")
    script = f"""
import pathlib, resource
from hames.base import jsonl
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
jsonl.append(pathlib.Path({str(path)!r}), 2, "x" * 100)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "File too large" in done.stderr
    assert path.read_bytes() == b"1\n"
