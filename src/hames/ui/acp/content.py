"""Convert a client's prompts and MCP servers to hames's types."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from hames.agent import Attachment
from hames.config import UsageError


def read_prompt(blocks: Sequence[Any], spool: Path) -> tuple[str, list[Attachment]]:
    """Return a prompt's text and attachments.

    A link stays a name, for the agent to read in its sandbox.
    """
    text = ""
    attachments = list[Attachment]()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                text += block.text
                continue
            case schema.ResourceContentBlock():
                name = _name(block.uri)
            case schema.ImageContentBlock():
                name = _name(block.uri or f"image-{len(attachments) + 1}")
                attachments.append(_binary(name, block.data, spool / str(len(attachments))))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                name = _name(resource.uri)
                if isinstance(resource, schema.TextResourceContents):
                    attachments.append(Attachment(name, text=resource.text))
                else:
                    attachments.append(_binary(name, resource.blob, spool / str(len(attachments))))
            case _:
                raise UsageError(f"hames takes text, images and resources, but no {block.type}.")
        text += f"{'' if text[-1:].isspace() else ' '}`{name}` "
    return text.strip(), attachments


def read_servers(servers: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """Convert servers to the form of `mcp.json`.

    A client's names are free text, and may be empty.
    """
    found: dict[str, dict[str, Any]] = {}
    for server in servers:
        name = re.sub(r"[^\w .@/:-]+", "-", server.name).strip(" .@/:-")[:90] or "tools"
        found[f"{name}-{len(found)}" if name in found else name] = _server(server)
    return found


def _server(server: Any) -> dict[str, Any]:
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return {"command": server.command, "args": server.args, "env": env}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {header.name: header.value for header in server.headers}
        return {"type": server.type, "url": server.url, "headers": headers}
    raise UsageError(f"The MCP server {server.name!r} must use stdio, http or sse.")


def _name(uri: str) -> str:
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _binary(name: str, data: str, path: Path) -> Attachment:
    try:
        path.write_bytes(base64.b64decode("".join(data.split()), validate=True))
    except ValueError as error:
        raise UsageError(f"The data of {name} is not base64: {error}.") from None
    return Attachment(name, str(path), move=True)
