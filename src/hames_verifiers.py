"""The name by which verifiers finds hames: it takes a harness only from a top-level module."""

from hames.integrations.verifiers import HamesHarness, HamesHarnessConfig

__all__ = ["HamesHarness", "HamesHarnessConfig"]
