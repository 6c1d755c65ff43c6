"""How large a model is, by its name or by what its server says of it."""

import asyncio
import re
from collections.abc import Mapping
from functools import lru_cache

import msgspec

from hames.models.connections import Connections
from hames.models.endpoint import Endpoint
from hames.models.types import ModelError

_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+)x|e)?(\d+(?:\.\d+)?)([bm])(?![a-z\d])")
_WAIT = 2.0  # seconds
_LONGEST_LIST = 200_000  # bytes


class _Meta(msgspec.Struct, frozen=True):
    n_params: int | None = None
    n_ctx: int | None = None


class ServerModel(msgspec.Struct, frozen=True):
    """A row of `GET /models`. llama.cpp adds `meta`, and vLLM `max_model_len`."""

    id: str = ""
    meta: _Meta | None = None
    max_model_len: int | None = None

    @property
    def parameters(self) -> float | None:
        return (self.meta and self.meta.n_params) or parameters_in(self.id)

    @property
    def window(self) -> int | None:
        stated = (self.meta and self.meta.n_ctx) or self.max_model_len
        return stated if stated and stated >= 512 else None


class _List(msgspec.Struct):
    data: list[ServerModel] = []


@lru_cache(64)
def parameters_in(name: str) -> float | None:
    """Read the parameter count from a name such as `x-1.5b-instruct`, `x:8x7b` or `x-135M.gguf`."""
    counts = [
        int(experts or 1) * float(number) * (1e9 if unit == "b" else 1e6)
        for experts, number, unit in _SIZE.findall(name.rpartition("/")[2].lower())
    ]
    # "1m" is a context size. "17b-128e" counts the active parameters of many experts.
    return (
        None
        if re.search(r"\db-\d+e\b", name, re.I)
        else max((count for count in counts if count >= 1e7), default=None)
    )


async def ask_server(
    connections: Connections, endpoint: Endpoint, headers: Mapping[str, str]
) -> ServerModel | None:
    """Fetch the model's row from `GET /models`.

    It is empty if absent, and None if the server is down.
    """
    try:
        async with (
            asyncio.timeout(_WAIT),
            connections.post(endpoint.url("/models"), headers, b"", "GET") as response,
        ):
            if response.status == 503:  # llama.cpp, while it loads
                return None
            body = await response.read(_LONGEST_LIST)
        rows = msgspec.json.decode(body, type=_List).data
    except ModelError:
        return None
    except (TimeoutError, ValueError):
        return ServerModel()
    # llama.cpp serves its one model under any name.
    only = rows[0] if len(rows) == 1 and rows[0].meta else ServerModel()
    return next((row for row in rows if row.id == endpoint.model), only)
