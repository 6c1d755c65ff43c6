"""What each release offered and stored, and the tests that hold today's code to it."""
