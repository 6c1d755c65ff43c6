"""ARC-AGI-3 through its official toolkit, with games on disk. A trial is one play of one game."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hames.config import HamesError
from hames.wire.encodings import decode


def level_score(human: int, actions: int, completed: bool) -> float:
    return min(115.0, 100 * (human / actions) ** 2) if completed and actions else 0.0


def rhae(human: Sequence[int], actions: Sequence[int], completed: Sequence[bool]) -> float:
    """Relative human action efficiency, from 0 to 100. Later levels weigh more."""
    scores = list(map(level_score, human, actions, completed))
    whole = sum(range(1, len(human) + 1))
    earned = sum(weight * score for weight, score in enumerate(scores, 1))
    reached = sum(weight for weight, score in enumerate(scores, 1) if score)
    return min(earned, 100.0 * reached) / whole


class Arc:
    instructions = (
        "The game has levels, and its rules are for you to find. `await observe()` gives a dict: "
        "`grid` (64 rows of 64 colours from 0 to 15), `frames` (the grids of the last action's "
        "animation), `state` (NOT_FINISHED, GAME_OVER or WIN), `levels_completed`, `levels`, "
        "`actions` (the numbers that you may use) and `actions_taken` (your count so far). "
        "`await act(n)` takes one and returns the same dict, of the next level if it ended one. "
        "Action 6, where offered, is a click: `await act(6, x=3, y=4)`. `await act(0)` is always "
        "allowed: it restarts the level, counts too, and is all that works after GAME_OVER."
    )

    def __init__(self, folder: Path, seed: int) -> None:
        # Otherwise a reset at a level's start begins a new play, with a clean count.
        os.environ["ONLY_RESET_LEVELS"] = "true"
        # Not `Arcade`, which a variable or a .env file can send online.
        from arc_agi import EnvironmentInfo, LocalEnvironmentWrapper

        about = EnvironmentInfo.model_validate_json(decode((folder / "metadata.json").read_bytes()))
        about.local_dir = str(folder)
        self._game = LocalEnvironmentWrapper(about, logging.getLogger(__name__), "", seed)
        self._frame = self._game.observation_space
        if self._frame is None:
            raise HamesError(f"The toolkit cannot load the game {about.game_id}.")
        self._human: list[int] = about.baseline_actions
        self._actions = [0] * len(self._human)  # by level

    def observe(self) -> dict[str, Any]:
        frames = [frame.tolist() for frame in self._frame.frame]
        return {
            "grid": frames[-1] if frames else [],
            "frames": frames,
            "state": self._frame.state.value,
            "levels_completed": self._frame.levels_completed,
            "levels": self._frame.win_levels,
            "actions": list(self._frame.available_actions),
            "actions_taken": sum(self._actions),
        }

    def act(self, action: int, x: int | None = None, y: int | None = None) -> dict[str, Any]:
        from arcengine import GameAction

        state, level = self._frame.state.value, self._frame.levels_completed
        allowed = [0] if state == "GAME_OVER" else [0, *self._frame.available_actions]
        if state == "WIN":
            raise ValueError("the game is won")
        if action not in allowed:
            raise ValueError(f"the actions now are {allowed}")
        if action == 6 and not all(isinstance(each, int) and 0 <= each < 64 for each in (x, y)):
            raise ValueError("action 6 needs x and y, each from 0 to 63")
        click = {"x": x, "y": y} if action == 6 else None
        if (frame := self._game.step(GameAction.from_id(action), click)) is None:
            raise RuntimeError("the game raised an error")
        self._actions[min(level, len(self._actions) - 1)] += 1
        self._frame = frame
        return self.observe()

    def measures(self) -> dict[str, float]:
        return {"levels": self._frame.levels_completed, "won": self._frame.state.value == "WIN"}

    def score(self) -> float:
        completed = [level < self._frame.levels_completed for level in range(len(self._human))]
        return rhae(self._human, self._actions, completed) / 100
