"""A real llama.cpp server on loopback, for slow tests. It speaks all three protocols."""

import asyncio
import os
import threading
from contextlib import contextmanager

import pytest

from hames.models import Endpoint
from hames.models.local import LocalServer

ONE_THREAD = {"OMP_THREAD_LIMIT": "1"}  # threads that wait for each other crawl under load


def gguf():
    """The path of a small model. Skips the test if there is none."""
    pytest.importorskip("huggingface_hub")
    if not (path := os.environ.get("HAMES_TEST_GGUF")):
        pytest.skip("set HAMES_TEST_GGUF to a small GGUF model to test against llama.cpp")
    return path


class Llama:
    def __init__(self, endpoint):
        self.url, self.key, self.window = endpoint.base_url, endpoint.key, endpoint.context_window
        self.env = {"HAMES_API_KEY": self.key}


@contextmanager
def llama_server(window=4096):
    """Yields a Llama: use `.url` as the base URL, with `.env` in the environment."""
    server = LocalServer(
        Endpoint("local", gguf(), "openai-chat", "", context_window=window),
        os.environ | ONE_THREAD,
        lambda _: None,
    )
    # The loop runs in a thread, so that the server's log is drained while the test blocks.
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield Llama(asyncio.run_coroutine_threadsafe(server.endpoint(), loop).result(120))
    finally:
        asyncio.run_coroutine_threadsafe(server.aclose(), loop).result(30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
