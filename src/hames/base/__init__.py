"""The lowest layer: private files, locks, append-only JSON Lines, waits and parsing."""
