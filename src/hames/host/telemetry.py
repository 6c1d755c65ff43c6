"""OpenTelemetry spans for a tree."""

from hames.agent import Tree


def watch(tree: Tree) -> None:
    """Export the tree's spans, if the setting `otel` says so."""
