"""What runs in a kernel: the fork server, the shell, snapshots and the model's API (`api`).

Nothing here holds a key or enforces a rule. It asks the host, through `link`.
"""
