"""The commands that concern the continual harness."""
