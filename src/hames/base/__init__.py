"""The lowest layer: private files, atomic writes and append-only JSON Lines."""
