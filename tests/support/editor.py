"""An editor: the official ACP client, talking to a real `hames --mode acp`."""

import asyncio
import contextlib

import acp
from acp import schema
from support.world import HAMES


class Editor:
    def __init__(self, world):
        self.world, self.updates = world, []

    async def session_update(self, session_id, update, **_):
        self.updates.append((session_id, update))

    def of(self, session, *kinds):
        return [u for id, u in self.updates if id == session and u.session_update in kinds]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(session, kind))

    def calls(self, session):
        """Each tool call as it stands after all its updates."""
        calls = {}
        for update in self.of(session, "tool_call", "tool_call_update"):
            assert (update.tool_call_id in calls) == (update.session_update != "tool_call")
            calls.setdefault(update.tool_call_id, {}).update(update.model_dump(exclude_none=True))
        return list(calls.values())

    async def open(self, servers=()):
        made = await self.agent.new_session(cwd=str(self.world.project), mcp_servers=list(servers))
        return made.session_id

    async def say(self, session, *blocks):
        prompt = [
            schema.TextContentBlock(text=block) if isinstance(block, str) else block
            for block in blocks
        ]
        return await self.agent.prompt(session_id=session, prompt=prompt)


@contextlib.asynccontextmanager
async def editor(world, server, *args, capabilities=None):
    client = Editor(world)
    command = (HAMES, "--mode", "acp", *world.flags(server), *args)
    options = {"transport_kwargs": {"stderr": None, "shutdown_timeout": 30}}
    async with acp.spawn_agent_process(
        client, *command, env=world.env, cwd=world.user, **options
    ) as (client.agent, client.process):
        client.hello = await client.agent.initialize(
            protocol_version=acp.PROTOCOL_VERSION, client_capabilities=capabilities
        )
        yield client
    assert server.refusals == []


async def eventually(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value
