"""What people use: the command line (`cli`, `commands`), headless runs, and other front ends."""
