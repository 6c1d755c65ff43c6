"""A script that fetches a GGUF model and serves it with llama.cpp on loopback.

It reads one line of JSON from stdin, reports in lines of JSON, and exits when stdin closes: that
is how it dies with its host, however the host ends. It imports nothing of hames.
"""

import json
import os
import re
import sys
import threading
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

Report = Callable[..., None]
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_QUANTS = ("Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q4_0", "MXFP4", "Q5_K_M", "Q8_0")


def choose(files: list[str], wanted: str) -> list[str]:
    """Pick the file with the wanted name or quantization, or all of its shards."""
    models = [f for f in files if f.lower().endswith(".gguf") and "mmproj" not in f.lower()]
    names = sorted({_SHARD.sub("", file) for file in models}, key=lambda name: (len(name), name))
    found = [
        name
        for word in ([_SHARD.sub("", wanted)] if wanted else _QUANTS)
        for name in names
        if re.search(rf"(^|[-._/]){re.escape(word)}(\.gguf)?$", name, re.I)
    ]
    if not names:
        raise LookupError(
            "The repository holds no GGUF file. Look for one whose name ends in -GGUF."
        )
    if not found and (wanted or len(names) > 1):
        raise LookupError(f"Name one of its files after a colon: {', '.join(names[:12])}.")
    return sorted(file for file in models if _SHARD.sub("", file) == (found or names)[0])


def fetch(name: str, report: Report) -> str:
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_CACHE
    from tqdm import tqdm  # type: ignore[import-untyped]

    repository, _, wanted = name.partition(":")
    # A model that is already here needs no network.
    for snapshot in Path(HF_HUB_CACHE).glob(f"models--{repository.replace('/', '--')}/snapshots/*"):
        here = [str(file.relative_to(snapshot)) for file in snapshot.rglob("*.gguf")]
        try:
            files = choose(here, wanted)
        except LookupError:
            continue
        shards = re.search(r"-of-(\d{5})\.gguf$", files[0])
        if len(files) == (int(shards[1]) if shards else 1):
            return str(snapshot / files[0])

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"disable": False, "mininterval": 0.25})

        def display(self, *_: Any, **__: Any) -> None:
            if self.total:
                report(file=Path(file).name, done=int(self.n), total=int(self.total))

    paths = []
    try:
        for file in choose(hub.list_repo_files(repository), wanted):
            paths.append(hub.hf_hub_download(repository, file, tqdm_class=Bar))
    except LookupError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise OSError(
            f"The download failed ({cause}). Check the name, the network and free disk space; "
            "a gated or private model needs HF_TOKEN."
        ) from None
    return str(paths[0])


def serve(order: dict[str, Any], report: Report) -> Any:
    path = order["path"] or fetch(order["hub"], report)
    with open(path, "rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file.")
    report(file=Path(path).name)
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [order["key"]]
    params.ui = False
    params.n_ctx = order["window"]
    params.cache_ram_mib = 1024  # for the prompts of sessions that take turns; 8 GB by default
    server = xllamacpp.Server(params)
    # llama.cpp lowers the window to what the model was trained for.
    url = server.listening_address
    ask = urllib.request.Request(
        f"{url}/props", headers={"authorization": f"Bearer {order['key']}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(ask) as answer:
        report(url=url, window=json.load(answer)["default_generation_settings"]["n_ctx"])
    return server


def main() -> None:
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print

    def report(**fields: Any) -> None:
        print(json.dumps(fields), file=reports, flush=True)

    def watch_host() -> None:
        sys.stdin.read()
        os._exit(0)

    order = json.loads(sys.stdin.buffer.readline())
    watcher = threading.Thread(target=watch_host, daemon=True)
    watcher.start()
    try:
        _server = serve(order, report)
    except Exception as error:
        report(error=str(error)[:2000] or repr(error))
        os._exit(1)
    watcher.join()


if __name__ == "__main__":
    main()
