"""Results of trials that ran elsewhere: Harbor's, verifiers', or a plain table's.

Each reader yields `Result`s, `sources` picks the reader, and `record` makes them an experiment.
"""
