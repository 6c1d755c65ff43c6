"""Run from the top of a test file, where the gate's environment does not reach Python."""

import importlib
import os
import sys

sys.path.append(os.path.dirname(__file__))
importlib.import_module("hames_witness").enter(globals()["test_file"])
sys.path.pop()
