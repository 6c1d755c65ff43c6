"""From trials to verdicts. This needs the `lab` extra.

`estimate` is the arithmetic, `judge` the rules, `report` the result; `export` and `page` write it.
"""
