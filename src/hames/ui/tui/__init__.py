"""The terminal UI: a client of background hosts."""
