"""The subcommands. Each is a function of its arguments, named in `subcommands.GROUPS`."""
