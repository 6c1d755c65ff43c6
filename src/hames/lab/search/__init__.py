"""The search behind `hames improve`.

`pool` is the method, and knows nothing of models or files. `trials` measures for it, `proposer`
suggests its changes, and `log` remembers both, so that a search resumes by running again.
"""
