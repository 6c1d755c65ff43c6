"""Experiments: which part of a result is the model's, and which the harness's.

Follow one through `experiment` (the file) → `plan` (what is fixed before the run) → `bench` and
`run` → `trials` → `verdicts`. `ledger` keeps them all. `improve` makes self-improvement pass the
same test.
"""
