"""hames as a plug-in of other programs: `verifiers` (and so prime-rl) and `harbor`.

Each module imports its counterpart, and runs in that program's Python. Both put hames into the
task's container with `installing`. Nothing else in hames imports this folder.
"""
