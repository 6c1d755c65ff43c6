"""The subcommands. Each is a function of its arguments, named in `cli.COMMANDS`."""
