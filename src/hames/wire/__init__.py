"""What host and kernel share: frames, the messages in them, text handling and answer schemas.

This folder is loaded into every kernel, so it stays small and its modules are imported by name.
"""
