"""Any ACP agent as the agent of a trial. The whole of it runs in the sandbox."""

import asyncio
import logging
import socket
from collections.abc import Mapping
from typing import Any

import msgspec
from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from hames.config import Redactor, Settings, make_private, split_environment
from hames.features.network import own_proxy
from hames.journal import Folder, Journal
from hames.journal import events as e
from hames.kernel import Capture, Launcher
from hames.lab.trials.folders import TrialFolder
from hames.lab.trials.spec import Attempt, OnSpend, TrialSpec
from hames.models import Assistant, Usage
from hames.sandbox import policy_for, sandbox_environment
from hames.sandbox.policy import Router
from hames.version import __version__
from hames.wire.text import clip, encodable

_MESSAGE_LIMIT = 64_000_000
_TEXT_LIMIT = 1_000_000
_GREETING_LIMIT = 120.0
# asyncio, and so the official SDK, cannot use one socket as both its input and its output.
_PIPED = ("bash", "-c", 'exec "$@" > >(exec cat) < <(exec cat)', "agent")
logging.getLogger("acp").addHandler(logging.NullHandler())  # a broken agent is a failed trial
_STATUSES = {"end_turn": "done", "max_tokens": "limit", "max_turn_requests": "limit"}


class _Listener:
    """The client's side of the protocol. It writes the agent's updates to a journal."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.text = ""  # since the last tool call
        self.earlier = ""  # the message before that, which is the reply if no other follows
        self.cost: float | None = None
        self.tokens: Any = {}  # since SDK 1.2 they come in an update, and not in the response

    async def __call__(self, method: str, params: Any, _: bool) -> Any:
        if method == "session/request_permission":  # the sandbox is what holds it back
            allowing = (o for o in params["options"] if o["kind"].startswith("allow"))
            if option := next(allowing, None):
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
            return {"outcome": {"outcome": "cancelled"}}
        if method != "session/update":
            raise RequestError.method_not_found(method)
        match params.get("update"):
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.text = (self.text + encodable(text))[-_TEXT_LIMIT:]
            case {"sessionUpdate": "tool_call", "title": str(title)}:
                self.flush(Usage())
                self.journal.append(e.Notice(f"Tool call: {encodable(clip(title, 2000))}"))
            case {"sessionUpdate": "usage_update", **update}:
                self.tokens = update.get("cumulativeUsage") or self.tokens
                match update.get("cost"):
                    case {"currency": "USD", "amount": int(amount) | float(amount)}:
                        self.cost = float(amount)
        return None

    def flush(self, usage: Usage) -> None:
        if self.text or usage.tokens:
            self.journal.append(e.Replied(Assistant(self.text), usage))
        self.earlier = self.text or self.earlier
        self.text = ""


async def attempt(
    spec: TrialSpec,
    dirs: TrialFolder,
    prompt: str,
    env: Mapping[str, str],
    launcher: Launcher,
    on_spend: OnSpend,
) -> Attempt:
    settings = msgspec.convert(dirs.confined(spec.settings), Settings)
    async with own_proxy(settings, dirs.home, env, launcher, dirs.workspace) as route:
        return await _attempt(spec, dirs, prompt, env, launcher, on_spend, settings, route)


async def _attempt(
    spec: TrialSpec,
    dirs: TrialFolder,
    prompt: str,
    env: Mapping[str, str],
    launcher: Launcher,
    on_spend: OnSpend,
    settings: Settings,
    route: Router,
) -> Attempt:
    own = make_private(dirs.path / "agent")
    if spec.task.context:
        (own / "context.txt").write_text(spec.task.context, "utf-8")
        prompt += f"\n\nThe input for this task is in the file {own / 'context.txt'}"
    visible, secrets = split_environment(env, settings)
    redactor = Redactor([*secrets, *(env.get(name, "") for name in settings.pass_env)])
    policy = policy_for(settings, dirs.home, env, workspace=dirs.workspace, own=[own])
    policy = route(policy, "agent")
    visible = {name: value for name, value in visible.items() if not name.startswith("XDG_")}
    visible = sandbox_environment(policy, visible, own)
    visible |= {"HOME": str(own), "HAMES_HOME": str(own / "hames")}

    id = dirs.path.name
    journal = Journal.create(
        Folder.of(dirs.home, id).journal(id),
        redactor,
        e.Started(e.VERSION, id, str(dirs.workspace), __version__),
        e.Received("prompt", "user", prompt),
        e.Delivered(("prompt",), len(prompt)),
    )
    listener = _Listener(journal)
    capture = Capture(2000, redactor)
    ours, theirs = socket.socketpair()
    with theirs:
        process = launcher.launch(policy, [*_PIPED, *spec.agent], visible, channel=theirs)
    process.output.begin(capture)
    reader, writer = await asyncio.open_connection(sock=ours, limit=_MESSAGE_LIMIT)
    connection = Connection(listener, writer, reader)
    done = Attempt(status="error", metered=False)
    try:
        async with asyncio.timeout(settings.max_time):
            done = _outcome(await _converse(connection, dirs, prompt), listener)
    except TimeoutError:
        done.status = "limit"
        done.text = f"max_time ({settings.max_time:g} s) is reached."
    except RequestError as error:
        done.failure = "provider"
        done.text = encodable(f"The agent answered with an error: {error}. {error.data or ''}")
    except (OSError, KeyError, TypeError, AttributeError, ValueError):
        done.failure = "machine"
    finally:
        await process.kill()
        process.output.end()
        process.output.close()
        writer.close()
        await asyncio.gather(connection.close(), return_exceptions=True)
    if done.failure == "machine":
        done.text = f"{spec.agent[0]} ended, or did not speak ACP. {capture.text()}".strip()
    done.text = redactor.text(done.text)
    done.usage = msgspec.structs.replace(done.usage, cost=listener.cost)
    on_spend(done.usage, True)
    listener.flush(done.usage)
    journal.append(e.Ended(done.status, done.text))  # type: ignore[arg-type]
    return done


async def _converse(connection: Connection, dirs: TrialFolder, prompt: str) -> Any:
    ask = connection.send_request
    hello = {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}}
    info = {"name": "hames-lab", "version": __version__}  # so hames knows that no person answers
    greeting = ask("initialize", hello | {"clientInfo": info})
    try:
        await asyncio.wait_for(greeting, _GREETING_LIMIT)
    except TimeoutError:
        raise ConnectionError from None  # no agent answered, which is not the agent's time limit
    session = await ask("session/new", {"cwd": str(dirs.workspace), "mcpServers": []})
    blocks = [{"type": "text", "text": prompt}]
    answer = await ask("session/prompt", {"sessionId": session["sessionId"], "prompt": blocks})
    await asyncio.sleep(0)  # updates that came before the answer are tasks that have yet to run
    return answer


def _outcome(answer: Any, listener: _Listener) -> Attempt:
    told = answer.get("usage") or listener.tokens
    written = int(told.get("outputTokens", 0))
    # Agents differ on whether `inputTokens` includes cached ones. The total does.
    read = max(int(told.get("totalTokens", 0)) - written, int(told.get("inputTokens", 0)))
    return Attempt(
        status=_STATUSES.get(answer["stopReason"], "error"),
        text=listener.text or listener.earlier,
        usage=Usage(read, written, int(told.get("cachedReadTokens") or 0)),
        metered=bool(told),
    )
