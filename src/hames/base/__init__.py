"""The lowest layer: private files, atomic writes, append-only JSON Lines and timed waits."""
