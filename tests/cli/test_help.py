"""`hames --help` shows every flag and command once, under a heading, in 80 columns."""

import argparse
import re

from hames.ui import flags
from hames.ui.subcommands import COMMANDS


def sections(text):
    return dict(re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", text))


def test_each_flag_and_command_stands_once_in_a_short_group(world):
    groups = sections(world.hames("--help", env={"COLUMNS": "80"}).out).values()
    entries = [re.findall(r"(?m)^  ([\w-]+(?:, -\S+)*)", group) for group in groups]
    shown = [name for group in entries for entry in group for name in entry.split(", ")]
    actions = [action for action in flags.parser()._actions if action.help != argparse.SUPPRESS]
    expected = [*COMMANDS, *(flag for action in actions for flag in action.option_strings)]
    assert sorted(shown) == sorted(expected)
    assert max(map(len, entries)) <= 10


def test_the_help_fits_80_columns(world):
    lines = world.hames("--help", env={"COLUMNS": "80"}).out.splitlines()
    assert max(map(len, lines)) <= 80
