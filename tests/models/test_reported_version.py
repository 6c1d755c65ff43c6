"""Each protocol's reader keeps the model that the server names."""

import json

import pytest

from hames.models.anthropic_messages import MessagesReader
from hames.models.openai_chat import ChatReader
from hames.models.openai_responses import ResponsesReader

CHUNKS = [{"model": "", "choices": []}, {"model": "m-2", "system_fingerprint": "fp_1"}]


@pytest.mark.parametrize(
    ("reader", "events", "version"),
    [
        (ChatReader, CHUNKS, "m-2 [fp_1]"),
        (ChatReader, [{"model": {"odd": 1}}], ""),
        (ResponsesReader, [{"type": "response.created", "response": {"model": "m-2"}}], "m-2"),
        (MessagesReader, [{"type": "message_start", "message": {"model": "m-2"}}], "m-2"),
    ],
)
def test_the_version_is_read_from_the_stream(reader, events, version):
    reading = reader()
    reading.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
    assert reading.version == version
