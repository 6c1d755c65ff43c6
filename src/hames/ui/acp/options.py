"""What the editor's user can choose for a session: its model, its effort and its mode."""

from collections.abc import Callable
from typing import Any, get_args

from acp import schema

from hames.config import Thinking, UsageError
from hames.host import Client, SessionStatus
from hames.journal import Delta, Event
from hames.journal import events as e

_DEFAULT = "default"
_MODES = {
    _DEFAULT: ("Work", "Change files and run commands, in the sandbox"),
    "plan": ("Plan", "Stay read-only until you accept a plan"),
}


class Options:
    """An event listener that tells the editor when the mode changes.

    The mode is also an option, since an editor that knows options ignores modes.
    """

    _mode: str

    def __init__(
        self, client: Client, send: Callable[[Any], None], models: list[str], status: SessionStatus
    ) -> None:
        self._client, self._send, self._models = client, send, models
        self._note(status)

    def __call__(self, session: str, event: Event | Delta) -> None:
        if isinstance(event, e.Plan) and _mode_of(event) != self._mode:
            self._mode = _mode_of(event)
            self._send(schema.CurrentModeUpdate(current_mode_id=self._mode))
            self._send(schema.ConfigOptionUpdate(config_options=self.listed()))

    def listed(self) -> list[Any]:
        efforts = [_DEFAULT, *get_args(Thinking)]
        modes = [
            schema.SessionConfigSelectOption(value=id, name=name, description=about)
            for id, (name, about) in _MODES.items()
        ]
        return [
            _select("model", "model", self._model, _named_as_is(self._models)),
            _select("thinking", "thought_level", self._thinking, _named_as_is(efforts)),
            _select("mode", "mode", self._mode, modes),
        ]

    def modes(self) -> schema.SessionModeState:
        modes = [
            schema.SessionMode(id=id, name=name, description=about)
            for id, (name, about) in _MODES.items()
        ]
        return schema.SessionModeState(current_mode_id=self._mode, available_modes=modes)

    async def choose(self, option: str, value: object) -> None:
        client = self._client
        if option in ("model", "thinking"):
            await client.call("configure", settings={option: None if value == _DEFAULT else value})
        elif option != "mode":
            raise UsageError(f"There is no option {option!r}. Choose model, thinking or mode.")
        elif value in _MODES:
            await client.call("plan" if value == "plan" else "plan.off")
        else:
            raise UsageError(f"There is no mode {value!r:.80}. Choose default or plan.")
        self._note(await client.status())

    def _note(self, status: SessionStatus) -> None:
        self._model = status.model
        self._models = list(dict.fromkeys([*self._models, status.model]))
        self._thinking = status.thinking or _DEFAULT
        self._mode = _mode_of(status.plan)


def _mode_of(plan: e.Plan | None) -> str:
    return "plan" if plan and plan.status not in ("accepted", "off") else _DEFAULT


def _named_as_is(values: list[str]) -> list[schema.SessionConfigSelectOption]:
    return [schema.SessionConfigSelectOption(value=value, name=value) for value in values]


def _select(id: str, category: str, current: str, options: list[Any]) -> Any:
    return schema.SessionConfigOptionSelect(
        id=id, name=id.title(), category=category, current_value=current, options=options
    )
