"""Programs that run in the grader's sandbox. The host only reads them, and they import no hames.

Each lies among a task's checks as `grade.py`, beside `task.json` and any `official/` scorer. One
that ends without a reward has crashed, so each writes 0 once nothing but the agent's work can fail.
"""
