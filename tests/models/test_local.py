"""The embedded server, and the adapters against the real llama.cpp."""

import contextlib
import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from support.server_client import Client
from support.server_llama import ONE_THREAD, gguf, llama_server

from hames.config import UsageError
from hames.models import Assistant, Call, ModelError, ToolResult, User
from hames.models.local_server import choose

extra = pytest.mark.skipif(not find_spec("xllamacpp"), reason="needs the `local` extra")
FILES = ["README.md", "m-Q8_0.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "mmproj-F16.gguf"]
SHARDS = [f"BF16/m-BF16-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.mark.parametrize(
    ("wanted", "files"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        ("q8_0", ["m-Q8_0.gguf"]),
        ("m-Q8_0.gguf", ["m-Q8_0.gguf"]),
        ("BF16", SHARDS),
    ],
)
def test_a_file_is_chosen_by_name_or_quantization(wanted, files):
    assert choose(FILES + SHARDS, wanted) == files


def test_an_absent_quantization_lists_the_files():
    with pytest.raises(LookupError, match="m-Q8_0"):
        choose(FILES, "F16")


def test_without_the_extra_the_error_names_it(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(UsageError, match="install xllamacpp"):
        client.use("local")


@extra
def test_a_missing_or_wrong_file_is_named(client, tmp_path):
    with pytest.raises(UsageError, match="no model file"):
        client.use(f"local/{tmp_path}/x.gguf")
    (tmp_path / "x.gguf").write_text("<html>")
    with pytest.raises(ModelError, match="not a GGUF file"):
        client.use(f"local/{tmp_path}/x.gguf").call()


@pytest.fixture(scope="module")
def llama():
    with llama_server(window=1024) as server:
        yield server


@pytest.mark.slow
def test_the_adapters_work_with_llama_cpp(llama, protocol, tmp_path):
    with Client(tmp_path, llama.env) as client:
        client.use(f"{protocol}/small", llama.url, max_output_tokens=16, retries=0)
        client.messages += [
            User("Add 2 and 2."),
            Assistant(calls=(Call("a", "ipython", '{"code": "2+2"}'), Call("b", "ipython", "{"))),
            ToolResult("a", "4"),
            ToolResult("b", "Not JSON", is_error=True),
        ]
        first = client.turn("What is the capital of France?")
        assert client.watcher.shown("text") == first.message.text
        second = client.turn("Write a long story.")
        assert first.message.text
        assert 0 < second.usage.output_tokens <= 16  # sampled, so it may end by itself
        assert (second.stop == "length") == (second.usage.output_tokens == 16)
        assert second.usage.input_tokens > first.usage.input_tokens
        assert second.usage.cache_read_tokens > 0
        assert client.watcher.notices == []
        with pytest.raises(ModelError) as caught:
            client.turn("word " * 3000)
        assert (caught.value.kind, caught.value.window) == ("overflow", 1024)
    with Client(tmp_path) as keyless, pytest.raises(ModelError) as caught:
        keyless.use(f"{protocol}/small", llama.url).call()
    assert caught.value.kind == "auth"


def servers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "local_server.py" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_a_local_model_is_free_restarts_and_stops(tmp_path):
    others = set(servers())
    with Client(tmp_path, ONE_THREAD) as client:
        client.use(f"local/{gguf()}", max_output_tokens=4, tool_mode="text")
        facts = client.describe()
        assert facts.priced and facts.context_window <= 32_768
        assert client.call().usage.cost == 0
        (first,) = set(servers()) - others
        first.kill()
        assert client.call().usage.output_tokens > 0
    assert set(servers()) == others
    assert client.progress[0].startswith("Loading") and client.progress[-1] == ""


@pytest.mark.slow
def test_the_server_dies_with_its_host():
    gguf()
    code = "from support.server_llama import *\nwith llama_server(): print(flush=True); input()"
    pipe, tests = subprocess.PIPE, Path(__file__).parents[1]
    with subprocess.Popen([sys.executable, "-c", code], cwd=tests, stdin=pipe, stdout=pipe) as host:
        host.stdout.readline()
        (server,) = servers(host.pid)
        host.kill()
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.mark.slow
def test_a_hub_model_is_downloaded_once_with_progress(tmp_path):
    model, asked = Path(gguf()).read_bytes(), []
    etag = hashlib.sha256(model).hexdigest()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            listing = [{"type": "file", "path": "m-Q4_K_M.gguf", "size": len(model), "oid": etag}]
            body = json.dumps(listing).encode() if "/api/" in self.path else model
            self.send_response(200)
            for header in {
                "content-length": len(body),
                "etag": etag,
                "x-repo-commit": "a" * 40,
            }.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        env |= {"HOME": str(tmp_path), "PATH": os.defpath}
        for downloads in (True, False):
            asked.clear()
            with Client(tmp_path, env) as client:
                assert client.use("local/some/model", max_output_tokens=2).call().usage.tokens
            assert any("] 100% of" in line for line in client.progress) == downloads
            assert bool(asked) == downloads
            assert all("some/model" in path for path in asked), asked
        hub.shutdown()
