"""What hames can do beyond the core loop. `host.registry` lists them.

Each has a `setup(hames)`, as a user's extension does, and keeps its own state. They do not import
each other: `contracts` has the few things that one asks of another.
"""
