"""hames: an agent harness whose one tool is a persistent IPython kernel."""

from hames.version import __version__

__all__ = ["__version__"]
