"""Tasks from a project's own gated sessions, and the proof of a waiting change on them.

`requests` reads the journals, `files` the checkpoints, and `installed` what the gates need besides.
`building` keeps the task set up to date, `repeats` finds its clusters, and `proof` designs the
experiment. docs/lab-sessions.md has the rules.
"""
