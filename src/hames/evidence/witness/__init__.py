"""Programs that run inside a gate, and write down what its test runners report.

They are copied beside a folder `records`, and run by the project's own Python or Node, so they
import nothing of hames's. Each appends JSON objects, one a line, that `reports.Record` describes.
A runner that a test starts is no part of the gate's report: HAMES_WITNESS_BUSY silences it.
"""
