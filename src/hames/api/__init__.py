"""The Python API, which `hames` itself exports. It runs a host in the caller's event loop."""
