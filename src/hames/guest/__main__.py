"""A kernel started by a command, where it cannot be forked."""

from hames.guest.kernel import main

main()
