"""From trials to verdicts. This needs the `lab` extra.

`sample` holds the numbers, `estimate` is the arithmetic, `judge` the rules, `report` the result.
`answer`, `tables`, `sheets`, `plots` and `page` write it. `power` looks ahead, and `history` back.
"""
