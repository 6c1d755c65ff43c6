"""`await fetch(url)`, against a server on loopback."""

import gzip
import threading

import pytest
from support.plain_server import plain_server
from support.world import World

PAGE = """<!doctype html><html><head><meta charset="windows-1251"><title>Tab</title>
<style>p { color: red }</style><script>alert(1)</script></head><body>
<h1>Привет</h1><p>See <a href="../next?a=1">the next_page</a>.
<img alt="plot" src="/p.png"><img alt="inline" src="data:image/png;base64,AAAA"></p>
<pre><code class="language-python">if x:\n    y()</code></pre>
<table><tr><th>a</th></tr><tr><td>1</td></tr></table></body></html>"""
HTML = {"content-type": "text/html"}
PAGES = {
    "/old": (302, {"location": "/docs/a/page"}, b""),
    "/docs/a/page": (200, HTML, PAGE.encode("cp1251")),
    "/base": (200, HTML, b"<title>T</title><base href='/b/'><a href=c>it</a>"),
    "/deep": (200, HTML, b"<div>" * 2000 + b"bottom"),
    "/json": (200, {"content-type": "application/ld+json"}, '{"a": "<b>é</b>"}'.encode()),
    "/latin": (200, {"content-type": "text/plain; charset=ISO-8859-1"}, b"\x93caf\xe9\x94\r\n"),
    "/pdf": (200, {"content-type": "application/pdf"}, b"%PDF"),
    "/untyped": (200, {}, bytes(range(256))),
    "/packed": (200, HTML | {"content-encoding": "gzip"}, gzip.compress(b"a" * 6_000_000)),
    "/loop": (302, {"location": "/loop"}, b""),
    "/file": (302, {"location": "file:///dev/null"}, b""),
    "/gone": (404, HTML, b"<p>No such <b>page</b></p>"),
}


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """What each page gives, by its name. One run serves all tests."""
    done = threading.Event()

    def answer(request):
        return PAGES.get(request.path) or (done.wait(60) and (200, {}, b""))

    world = World(tmp_path_factory.mktemp("fetch").resolve())
    with plain_server(answer) as server:
        cells = {path: f"print(repr(await fetch('{server.url}{path}')))" for path in PAGES}
        cells["/old"] = f"print(await fetch('{server.url}/old'))"
        cells["slow"] = f"await fetch('{server.url}/slow', timeout=0.2)"
        cells["path"] = "await fetch('/etc/hostname')"
        cells["words"] = "await fetch('127.0.0.1:1 and more')"
        cells["own"] = "def fetch(): return 'mine'\nfetch()"
        try:
            told = world.cells(*cells.values())
        finally:
            done.set()
            world.close()
    return {name: text.replace(server.url, "URL") for name, text in zip(cells, told, strict=True)}


def test_a_page_becomes_markdown_with_absolute_links(fetched):
    assert fetched["/old"] == (
        "# Привет\n\nSee [the next_page](URL/docs/next?a=1). ![plot](URL/p.png) inline\n\n"
        "```python\nif x:\n    y()\n```\n\n| a |\n| --- |\n| 1 |"
    )


@pytest.mark.parametrize(
    "name, text",
    [
        ("/base", "[it](URL/b/c)"),
        ("/json", '{"a": "<b>é</b>"}'),
        ("/latin", "“café”\r\n"),
        ("own", "mine"),
    ],
)
def test_what_comes_back(fetched, name, text):
    assert fetched[name] == repr(text)


@pytest.mark.parametrize(
    "name, error",
    [
        ("/pdf", "URL/pdf is application/pdf, and fetch() reads only text. To save it"),
        ("/untyped", "URL/untyped is not text"),
        ("/packed", "URL/packed is over max_bytes=, 5.0 MB"),
        ("/deep", "deeper nodes were skipped"),
        ("/loop", "redirects more than 10 times"),
        ("/file", "FetchError: Cannot read file:"),
        ("/gone", "URL/gone answered 404 Not Found. No such **page**"),
        ("slow", "took over 0.2 s. Pass a longer timeout="),
        ("path", "ValueError: fetch() reads http:// and https:// URLs"),
        ("words", "ValueError: fetch() reads http:// and https:// URLs"),
    ],
)
def test_a_failure_says_what_happened(fetched, name, error):
    assert error in fetched[name]


def test_a_refused_host_says_how_to_ask_also_after_a_redirect(world, internet):
    with plain_server(lambda request: (302, {"location": "https://new.test/a"}, b"")) as server:
        cells = (f"await fetch('{url}')" for url in (server.url, "http://new.test:81"))
        first, second = world.cells(*cells, args=["--allow-host", server.url])
    assert "PermissionError" in first and 'await permit(host="new.test"' in first
    assert "PermissionError" in second and 'await permit(host="new.test:81"' in second
    assert internet.requests == []
