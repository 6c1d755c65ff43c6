"""The demo's broken project, and a model-written recording of its repair."""

from hames.ui.demo.replay import Replay, bundled, python

__all__ = ["Replay", "bundled", "python"]
