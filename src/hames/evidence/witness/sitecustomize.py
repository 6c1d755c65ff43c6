"""Python imports this at start-up. It installs the witness, then gives way to the real module."""

import importlib
import os
import sys

importlib.import_module("hames_witness").install()
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _this
