"""The terminal UI's colours."""

import pytest
from support.pilot import chat, piloted
from support.server import Server


@pytest.mark.setting("theme")
@piloted
async def test_the_dark_theme_paints_its_own_background(world):
    with Server() as server:
        async with chat(world, server, theme="dark") as user:
            assert "#15171c" in user.app.export_screenshot()
