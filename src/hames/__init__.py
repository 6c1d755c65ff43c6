"""hames: an agent harness whose one tool is a persistent IPython kernel."""

__version__ = "0.1.0"
