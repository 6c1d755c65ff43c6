"""Experiments: which part of a result is the model's, and which the harness's.

Follow one through `experiment` (the file) → `prepare` and `plan` (what is fixed before the run) →
`bench`, `reuse` and `run` → `trials` → `verdicts`. `ledger` keeps them all, with those from
`imports`. `improve` makes self-improvement pass the same test, and `promotion` applies what passed.
`tasks` and `benchmarks` read task sets.
"""
