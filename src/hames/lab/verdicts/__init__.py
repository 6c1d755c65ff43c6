"""From trials to verdicts. This needs the `lab` extra.

`estimate` is the arithmetic, `judge` the rules, `report` the result; `tables` and `page` write it.
"""
