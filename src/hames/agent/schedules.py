"""Heartbeats and schedules."""

from hames.agent.session import Session


def start(root: Session) -> None:
    """Called once, when a tree has opened."""
