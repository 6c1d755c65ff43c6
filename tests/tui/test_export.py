import html
import json
import os
import re
import shutil
import subprocess
import time

import pytest
from markdown_it import MarkdownIt
from support.journals import exchange, write_journal
from support.server import Server

from hames.config import Home
from hames.journal import events as e
from hames.journal import load, read
from hames.models import Assistant, Image, Usage
from hames.ui.html import export_html, export_markdown
from hames.ui.html.record import agent_of


def hostile(url):
    return (
        f"</pre></title></summary><script>document.title='owned'</script><img src={url}/a "
        f"onerror=\"document.title='owned'\"> \x1b[31m ![x]({url}/b) [y](javascript:alert(1)) ```"
    )


def write_tree(world, text):
    at, image = time.time() - 9000, Image('image/png"><script>', '"><script>')
    root = [
        e.Received("m", "user", text, wakes_stopped=True, time=at),
        e.Delivered(("m",), 100, time=at),
        e.Replied(
            Assistant(f"**Bold** {text}", text), Usage(900, 100, cost=0.5), seconds=10, time=at + 10
        ),
        e.CellStarted(1, "c", text, time=at + 10),
        e.CellEnded("c", "ok", text, 1, 30, images=(image,), diffs=(text,), time=at + 40),
        e.GateRan(text, False, text, 1, time=at + 40),
        e.Replied(Assistant(f"```{text}\n{text}"), Usage(cost=0), time=at + 40),
        e.Ended("error", text, time=at + 40),
    ]
    child = [
        e.Replied(Assistant("From the child."), Usage(20, 5, cost=0.25), seconds=20, time=at + 40),
        e.Ended("done", time=at + 40),
    ]
    write_journal(world, "aaa111", root, name=text)
    write_journal(world, "bbb222", child, root="aaa111", name=f"kid|{text}")


def test_the_command_writes_either_form_and_names_what_is_wrong(world):
    left = [e.Branched(7), *exchange(2)]
    write_journal(world, "aaa111", [*exchange(0), *exchange(1), *left], name="한글")
    (world.project / "hames-aaa111.html").symlink_to(mine := world.write("mine", "kept"))
    assert world.hames("export").out == "hames-aaa111.html\n"
    assert mine.read_text() == "kept"
    page = (world.project / "hames-aaa111.html").read_text()
    assert "Answer 2 is <strong>ready</strong>" in page and "<title>한글</title>" in page
    assert "Question 1." not in page  # its branch was left, but its spend counts
    assert world.hames("export", "한글", "-o", "out.MD").code == 0
    assert "| 한글 | done | 6 | 600 |" in (world.project / "out.MD").read_text()
    for args, cause in (
        (["nope"], "No session"),
        (["-o", "a/b.html"], "Cannot write a/b.html"),
        (["-o", "a/"], "no folder a/"),
    ):
        ran = world.hames("export", *args)
        assert ran.code == 2 and cause in ran.err


@pytest.mark.parametrize(
    ("more", "now", "expected", "seconds"),
    [
        ([e.Ended("interrupted", time=160)], 500, [("model", 100, 160), ("run", 100, 160)], 60),
        ([], 150, [("model", 100, 150), ("run", 100, 150)], 50),
        ([e.CellStarted(1, "c", "x", time=110)], 150, [("cell", 110, 150), ("run", 100, 150)], 50),
        ([], None, [("run", 100, 100)], 0),
        ([e.Opened(time=400)], 500, [("run", 100, 100)], 0),
    ],
)
def test_the_timeline_shows_work_that_was_cut_off_or_is_under_way(
    world, more, now, expected, seconds
):
    begun = [e.Received("m", "user", "Go.", time=100), e.Delivered(("m",), 100, time=100)]
    write_journal(world, "aaa111", [*begun, *more])
    (path,) = world.journals()
    agent = agent_of("aaa111", load(path).state, list(read(path)), now)
    assert (agent.time_spans, agent.state.seconds) == (expected, seconds)


def test_markdown_gives_a_viewer_no_markup_of_the_model(world):
    write_tree(world, hostile("http://127.0.0.1:9"))
    document = export_markdown(Home.find(world.env), "aaa111")
    viewer = MarkdownIt("commonmark").enable("table")
    viewer.validateLink = lambda url: True
    shown = viewer.render(document)
    assert not re.search(r"<(script|img|a)\b", shown) and "\x1b" not in document
    assert "<h2>Sub-agent kid|" in shown and "<p>From the child.</p>" in shown
    assert re.search(r"\$0.50</td>\n<td[^>]*>\$0.75", shown)


PROBE = """<iframe src="export.html" width="420" height="800"></iframe><pre id="out"></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const child = all("#children .reply")[0], hidden = !child.checkVisibility();
  all("#agents a")[1].click();
  setTimeout(() => {
    const opened = child.checkVisibility();
    all("details").forEach(each => each.open = true);
    const lanes = all("#timeline svg").map(lane => {
      const box = lane.getBoundingClientRect(), run = lane.firstChild.getBoundingClientRect();
      return [run.left, run.right].map(x => Math.round(100 * (x - box.left) / box.width));
    });
    out.textContent = JSON.stringify({
      hidden, opened, lanes, title: page.title, text: page.body.innerText,
      active: all("script, img, [onerror], a:not([href^='#'], [href^='http'])").length,
      bold: all("strong").map(each => each.innerText),
      spend: all("#agents tbody tr").map(row => [...row.cells].slice(6, 8).map(c => c.innerText)),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    });
  }, 200);
}</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("policy", ["with its policy", "by escaping alone"])
def test_the_page_in_a_browser(world, policy):
    with Server() as server:
        write_tree(world, text := hostile(server.url))
        page = export_html(Home.find(world.env), "aaa111")
        if policy == "by escaping alone":
            page, removed = re.subn("<meta http-equiv[^>]*>", "", page)
            assert removed == 1
        world.write("export.html", page)
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
        flags += "--disable-background-networking --disable-component-update "
        flags += "--allow-file-access-from-files --virtual-time-budget=5000 --dump-dom"
        command = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
        command += [f"--user-data-dir={world.user}/chromium", world.write("p.html", PROBE).as_uri()]
        dom = subprocess.run(command, env=world.env, capture_output=True, text=True, timeout=100)
        assert server.connections == 0
    seen = json.loads(html.unescape(re.search('<pre id="out">(.*?)</pre>', dom.stdout, re.S)[1]))
    shown = text.replace("\x1b", "\\x1b")
    assert seen["title"] == shown and seen["active"] == 0
    assert seen["text"].count(shown) >= 8 and seen["bold"] == ["Bold"]
    assert seen["hidden"] and seen["opened"]
    assert seen["lanes"] == [[0, 100], [50, 100]]
    assert seen["spend"] == [["$0.50", "$0.75"], ["$0.25", "$0.25"]]
    assert seen["overflow"] == 0
