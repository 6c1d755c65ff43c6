"""Length-prefixed msgpack frames. Either side may call the other at any time."""

from typing import Any

import msgspec
from msgspec import Struct

from hames.wire.text import without_surrogates

FRAME_LIMIT = 64_000_000


class Call(Struct, tag=1, array_like=True):
    id: int  # 0 asks for no Return
    op: str
    args: dict[str, Any]


class Return(Struct, tag=2, array_like=True):
    id: int
    value: Any = None
    error: tuple[str, str] | None = None  # the exception's class name, and its message


class Cancel(Struct, tag=3, array_like=True):
    id: int


Frame = Call | Return | Cancel

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Frame).decode


class FrameError(ValueError):
    """A frame is too large or malformed."""


def pack(frame: Frame) -> bytes:
    try:
        body = _encode(frame)
    except UnicodeEncodeError:  # as in a file name that is not UTF-8
        body = _encode(without_surrogates(msgspec.to_builtins(frame, builtin_types=[bytes])))
    if len(body) > FRAME_LIMIT:
        raise FrameError(f"A message of {len(body):,} bytes is over the limit of {FRAME_LIMIT:,}.")
    return len(body).to_bytes(4, "big") + body


class Unpacker:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        buffer = self._buffer
        frames = []
        buffer += data
        while len(buffer) >= 4:
            end = 4 + int.from_bytes(buffer[:4], "big")
            if end - 4 > FRAME_LIMIT:
                raise FrameError(f"a frame claims {end - 4:,} bytes")
            if len(buffer) < end:
                break
            try:
                frames.append(_decode(buffer[4:end]))
            except (msgspec.DecodeError, RecursionError, ValueError, TypeError) as error:
                raise FrameError(f"unreadable frame: {error}") from None
            del buffer[:end]
        return frames
