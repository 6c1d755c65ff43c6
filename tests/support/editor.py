"""An editor: the official ACP client, talking to a real `hames --mode acp`."""

import asyncio
import contextlib

import acp
from acp import schema
from support.server import Server
from support.world import HAMES

FORMS = {"elicitation": {"form": {}}}
_TYPES = {
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
}


class Dialog:
    """A permission request or a form, which stays open until the test answers it."""

    def __init__(self, **fields):
        vars(self).update(fields)
        self.reply = asyncio.get_running_loop().create_future()

    def press(self, name):
        (id,) = (option.option_id for option in self.options if option.name.startswith(name))
        self.reply.set_result({"outcome": {"outcome": "selected", "optionId": id}})

    def fill(self, **content):
        self.reply.set_result({"action": "accept", "content": content})


class Editor:
    def __init__(self, world):
        self.world, self.updates, self.heard = world, [], []
        self.dialogs = asyncio.Queue()

    async def request_permission(self, session_id, tool_call, options, **_):
        call = tool_call.model_dump(exclude_none=True)
        return await self._show(Dialog(call=call, options=options))

    async def create_elicitation(self, message, mode, **_):
        return await self._show(Dialog(message=message, form=mode.requested_schema))

    async def _show(self, dialog):
        self.dialogs.put_nowait(dialog)
        return await dialog.reply

    async def dialog(self):
        return await asyncio.wait_for(self.dialogs.get(), 60)

    def check_types(self):
        """The SDK's client drops what is malformed, so check the messages as they were sent."""
        for message in self.heard:
            if kind := _TYPES.get(message.get("method")):
                parsed = kind.model_validate(message["params"])
                assert acp.utils.serialize_params(parsed) == message["params"]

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

    async def load(self, session):
        cwd = str(self.world.project)
        return await self.agent.load_session(cwd=cwd, session_id=session, mcp_servers=[])

    def begin(self, session, *blocks):
        return asyncio.create_task(self.say(session, *blocks))

    async def say(self, session, *blocks):
        prompt = [
            schema.TextContentBlock(text=block) if isinstance(block, str) else block
            for block in blocks
        ]
        return await self.agent.prompt(session_id=session, prompt=prompt)


def shown(call):
    """The text of a tool call's content."""
    texts = (part["content"].get("text", "") for part in call["content"] if "content" in part)
    return "\n".join(texts)


@contextlib.asynccontextmanager
async def editor(world, server, *args, capabilities=None, info=None):
    client = Editor(world)
    command = (HAMES, "--mode", "acp", *world.flags(server), *args)
    options = {"transport_kwargs": {"stderr": None, "shutdown_timeout": 30}}
    options["use_unstable_protocol"] = True  # for forms
    options["observers"] = [lambda event: client.heard.append(event.message)]
    async with acp.spawn_agent_process(
        client, *command, env=world.env, cwd=world.user, **options
    ) as (client.agent, client.process):
        client.hello = await client.agent.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_capabilities=capabilities,
            client_info=info,
        )
        yield client
    client.check_types()
    assert server.refusals == []


def play(world, script, scene, *args, **options):
    """Run `scene(editor, session, server)` in a new session of an editor."""

    async def main(server):
        async with editor(world, server, *args, **options) as client:
            await scene(client, await client.open(), server)

    with Server(script) as server:
        asyncio.run(main(server))


async def eventually(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value
