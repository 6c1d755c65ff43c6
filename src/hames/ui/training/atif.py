"""A tree in Harbor's Agent Trajectory Interchange Format. Children and side calls are embedded."""

import base64
import datetime
import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from hames.journal import events as e
from hames.journal import render
from hames.models import Image, Usage
from hames.models.adapter import arguments_of
from hames.ui.training.episodes import Episode, ReplayStep

SCHEMA = "ATIF-v1.8"
Json = dict[str, Any]


class Trajectories:
    """Builds ATIF documents. Their images collect in `images`, by path under `image_folder`."""

    def __init__(self, episode: Episode, image_folder: str | None) -> None:
        self.episode, self._image_folder = episode, image_folder
        self.images: dict[str, bytes] = {}

    def of(self, id: str) -> Json:
        episode = self.episode
        state = self.episode.states[id]
        story = _SessionSteps(self, list(episode.children.get(id, ())))
        for moment in episode.replay(id):
            story.add(moment)
        story.embed_children(float("inf"))
        document = self.document(id, story.steps, state.model, episode.totals[id])
        if given := episode.root.equipped:
            document["agent"]["tool_definitions"] = [
                {"type": "function", "function": msgspec.to_builtins(tool)} for tool in given.tools
            ]
        document["extra"] = {"name": state.name, "harness_version": state.harness_version or None}
        if id == episode.top:
            document["extra"] |= episode.outcome
        return document | {"subagent_trajectories": story.embedded}

    def document(self, id: str, steps: list[Json], model: str, usage: Usage) -> Json:
        steps = steps or [{"source": "system", "message": "Nothing was said in this session."}]
        totals = {f"total_{key}": value for key, value in _metrics(usage).items()}
        return {
            "schema_version": SCHEMA,
            "session_id": self.episode.folder.root,
            "trajectory_id": id,
            "agent": {
                "name": "hames",
                "version": self.episode.root.start.hames,
                "model_name": model or None,
            },
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": totals | {"total_steps": len(steps)},
        }

    def content(self, text: str, images: Iterable[Image]) -> str | list[Json]:
        parts: list[Json] = []
        for image in images:
            if self._image_folder is None:
                text += "\n[An image is left out. Export to a file to keep it.]"
                continue
            data = base64.b64decode(image.data)
            name = f"{hashlib.sha256(data).hexdigest()[:16]}.{image.media_type.partition('/')[2]}"
            self.images[path := f"{self._image_folder}/{name}"] = data
            parts.append(
                {"type": "image", "source": {"media_type": image.media_type, "path": path}}
            )
        return [{"type": "text", "text": text}, *parts] if parts else text


class _SessionSteps:
    def __init__(self, whole: Trajectories, children: list[str]) -> None:
        self._whole, self._pending_children = whole, children
        self.steps: list[Json] = []
        self.embedded: list[Json] = []
        self._results: dict[str, Json] = {}  # of the latest reply's calls
        self._running: Json | None = None
        self._system: str | None = None

    def add(self, moment: ReplayStep) -> None:
        event, whole = moment.event, self._whole
        self.embed_children(event.time)
        match event:
            case e.Prefaced():
                self._step(moment, "system", event.text)
            case e.Delivered():
                inbox = moment.state.inbox
                for message in (inbox[id] for id in event.ids if id in inbox):
                    text = whole.content(render(message, event.limit, event.tagged), message.images)
                    source = (
                        "user" if message.source == "user" or message.wakes_stopped else "system"
                    )
                    self._step(moment, source, text, extra={"from": message.source})
            case e.Replied():
                self._reply(moment, event)
            case e.CellStarted():
                self._running = self._results.get(event.call)
            case e.CellEnded() if result := self._results.get(event.call):
                result["content"] = whole.content(event.text, event.images)
                result["extra"] = {"status": event.status, "seconds": event.seconds}
                self._running = None
            case e.Compacted():
                change = {"context_management": {"type": "compaction", "boundary": "replace"}}
                seen = {"results": [{"content": f"{event.preface}\n\n{event.text}"}]}
                self._step(moment, "system", "Compacted.", observation=seen, extra=change)
            case e.Charged() if event.prompt and not moment.copied:
                self._side_call(f"{moment.state.start.id}-{event.seq}", event)

    def embed_children(self, until: float) -> None:
        while (
            self._pending_children
            and self._whole.episode.states[self._pending_children[0]].start.time < until
        ):
            self._embed(self._whole.of(self._pending_children.pop(0)), "sub-agent")

    def _reply(self, moment: ReplayStep, event: e.Replied) -> None:
        given = self._whole.episode.prompt_and_tools(moment)
        message = event.message
        if given and given.system != self._system:
            first = self._system is None and not any(s["source"] == "agent" for s in self.steps)
            self._system = given.system
            step = {"source": "system", "message": given.system}
            self.steps.insert(0 if first else len(self.steps), step)
        self._results = {call.id: {"source_call_id": call.id} for call in message.calls}
        calls = [
            {
                "tool_call_id": call.id,
                "function_name": call.name,
                "arguments": msgspec.json.decode(arguments_of(call)),
            }
            for call in message.calls
        ]
        results = {"results": list(self._results.values())}
        acts = {"tool_calls": calls, "observation": results} if calls else {}
        thoughts = {"reasoning_content": message.reasoning} if message.reasoning else {}
        self._step(moment, "agent", message.text, **thoughts, **acts, **_call(event))
        if moment.copied:
            del self.steps[-1]["metrics"]  # the other session paid for it

    def _side_call(self, id: str, event: e.Charged) -> None:
        steps: list[Json] = [{"source": "system", "message": event.system}] if event.system else []
        steps.append({"source": "user", "message": event.prompt})
        steps.append({"source": "agent", "message": event.reply, **_call(event)})
        document = self._whole.document(id, steps, event.model, event.usage)
        self._embed(document | {"extra": {"purpose": event.purpose}}, event.purpose)

    def _embed(self, document: Json, kind: str) -> None:
        self.embedded.append(document)
        result = self._running
        if result is None:
            result = {}
            step = {"source": "system", "message": f"A {kind} call."}
            self.steps.append(step | {"observation": {"results": [result]}})
        reference = {"trajectory_id": document["trajectory_id"]}
        result.setdefault("subagent_trajectory_ref", []).append(reference)

    def _step(self, moment: ReplayStep, source: str, message: object, **more: Any) -> None:
        time = datetime.datetime.fromtimestamp(moment.event.time, datetime.UTC)
        if moment.copied:
            more["is_copied_context"] = True
        stamp = time.isoformat(timespec="milliseconds")
        self.steps.append({"timestamp": stamp, "source": source, "message": message, **more})


def _call(event: e.Replied | e.Charged) -> Json:
    return {"model_name": event.model, "metrics": _metrics(event.usage), "llm_call_count": 1}


def _metrics(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "cost_usd": usage.cost,
    }
