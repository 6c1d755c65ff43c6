"""A host of the first release may still be running when a newer client joins it."""

import asyncio

import msgspec

from hames.host import Client, SessionStatus
from hames.ui.headless import warn_if_asking


class FirstReleaseHost:
    """Its status has only the fields that have no default."""

    root = "root"

    async def call(self, session, op, args):
        plain = {"usage": {}, "total": {}}
        fields = [each for each in msgspec.structs.fields(SessionStatus) if each.required]
        empty = {str: "", int: 0, float: 0.0}
        return [{each.name: empty.get(each.type) for each in fields} | plain]


def test_a_status_without_questions_is_no_reason_to_warn(capsys):
    asyncio.run(warn_if_asking(Client(FirstReleaseHost()), "root"))
    assert capsys.readouterr().err == ""
