"""A company's loosely built authority serves more than model calls. It matters from Python 3.13."""

import json

import pytest
from support.certificates import loose_chain
from support.mcp_web import WebServer

pytestmark = pytest.mark.slow


def behind_tls(world, trusted, **options):
    context, variables = loose_chain(world.project, trusted)
    web = WebServer(**options)
    web.socket = context.wrap_socket(web.socket, server_side=True)
    web.origin, web.url = (url.replace("http:", "https:") for url in (web.origin, web.url))
    world.env |= variables
    world.home.mkdir()
    (world.home / "mcp.json").write_text(json.dumps({"web": {"url": web.url}}))
    return web


@pytest.mark.parametrize(("trusted", "words"), [("root", "fine"), ("stranger", "verify failed")])
def test_an_mcp_server_is_verified_against_it(world, trusted, words):
    with behind_tls(world, trusted):
        (output,) = world.cells("await mcp.call_tool('web', 'echo')")
    assert words in output


@pytest.mark.parametrize(("trusted", "words"), [("root", "issuer"), ("stranger", "verify failed")])
def test_a_fetched_page_is_verified_against_it(world, trusted, words):
    with behind_tls(world, trusted, oauth=True) as web:
        (output,) = world.cells(
            f"await fetch('{web.origin}/.well-known/oauth-authorization-server')"
        )
    assert words in output


@pytest.mark.parametrize("trusted", ["root", "stranger"])
def test_a_sign_in_service_is_verified_against_it(world, trusted):
    with behind_tls(world, trusted, oauth=True) as web:
        world.hames("mcp", "login", "web", "--no-browser", input="")
    assert len(web.clients) == (trusted == "root")
