"""Graders that run in a trial's sandbox, as text: the host never imports them.

Each writes 0 first and 1 last, so a solution that exits early does not pass.
"""

HUMANEVAL = r"""
import os, re, signal
from pathlib import Path

checks, reward = Path(os.environ["HAMES_CHECKS"]), Path(os.environ.pop("HAMES_REWARD"))
reward.write_text("0")
stub = (checks / "stub.py").read_text("utf-8")
code = Path("solution.py").read_text("utf-8") if os.path.isfile("solution.py") else stub
if code == stub:  # it answered in its reply
    reply = Path(os.environ["HAMES_REPLY"]).read_text("utf-8")
    code = (re.findall(r"```[a-z]*\n(.*?)```", reply, re.S) or [reply])[-1]
program = (code if code.startswith(stub) or "from __future__" in code else stub + code) + "\n"
signal.alarm(10)
exec(program + (checks / "test.py").read_text("utf-8"), {})
reward.write_text("1")
"""

UNITTEST = r"""
import os, sys, unittest
from pathlib import Path

reward = Path(os.environ.pop("HAMES_REWARD"))
reward.write_text("0")
sys.path.append(os.getcwd())
result = unittest.main(None, argv=["unittest", *sys.argv[1:]], exit=False).result
reward.write_text(str(int(result.wasSuccessful() and result.testsRun > len(result.skipped))))
"""
