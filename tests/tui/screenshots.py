"""Draws every screen of a scripted session, as tmux shows it. Not a test: look at the pictures.

    python tests/tui/screenshots.py FOLDER [--size 80x24] [--light] [--korean] [--no-color]
        [--only basics|control]

Needs tmux, make, and Debian's fonts-dejavu-core; for Korean, also fonts-noto-cjk or --wide-font.
The README's pictures are `chat` and `agents` at 100x42.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.server import Server, cell, fail, say
from support.terminal import Terminal
from support.world import World

from hames.config import Home
from hames.harness import Edit, Entry, Evidence, Harness
from hames.ui.tui.app import PALETTES

FONTS = "/usr/share/fonts"
WIDE, HIGH, EDGE = 9, 19, 10

ANSWER = """## The cause

`parse_duration` read **m** as months, so a `"5m"` timeout lasted 150 days.

| input | before | after |
| --- | ---: | ---: |
| `5m` | 12960000 | 300 |
| `1h30m` | 77763600 | 5400 |

- The unit table is fixed, and all tests pass.
- Two callers relied on the old value:
  1. `retry.py`

```python
def backoff(attempt: int) -> float:
    return min(2**attempt, parse_duration("5m"))  # seconds
```"""
KOREAN = (
    "## 원인\n\n`parse_duration` 함수가 **m** 단위를 분이 아니라 달로 읽었기 때문에, 5분으로 "
    "지정한 제한 시간이 150일 동안 이어졌습니다. "
    "단위 표를 고쳤고 모든 테스트가 통과합니다.\n\n"
    "| 입력 | 수정 전 | 수정 후 |\n| --- | ---: | ---: |\n| 오 분 | 12960000 | 300 |\n\n"
    '- 호출하는 곳 두 군데를 확인했습니다.\n\n```python\nprint("안녕하세요")  # 인사\n```'
)
SPAWN = """import asyncio
# One agent for each caller
areas = ["scheduler", "retry", "config"]
kids = [await rlm(f"Audit {a}.py for the old unit.", name=a) for a in areas]
reports = await asyncio.gather(*(kid.result() for kid in kids))"""


def draw(ansi, size, palette, wide_font, path):
    back, fore = palette.background_color, palette.foreground_color
    image = Image.new("RGB", (size[0] * WIDE + 2 * EDGE, size[1] * HIGH + 2 * EDGE), back)
    pen, console = ImageDraw.Draw(image), Console()
    mono, bold, other = (
        ImageFont.truetype(f"{FONTS}/truetype/dejavu/DejaVuSans{name}.ttf", 15)
        for name in ("Mono", "Mono-Bold", "")
    )
    wide = ImageFont.truetype(wide_font, 16) if wide_font else mono
    for row, line in enumerate(Text.from_ansi(ansi).split("\n")):
        x, y = EDGE, EDGE + row * HIGH
        for index, char in enumerate(line.plain):
            style, cells = line.get_style_at_offset(console, index), cell_len(char)
            styled = style.color.get_truecolor(palette) if style.color else fore
            paper = style.bgcolor.get_truecolor(palette, False) if style.bgcolor else back
            styled = (
                tuple((3 * a + 2 * b) // 5 for a, b in zip(styled, paper, strict=True))
                if style.dim
                else styled
            )
            styled, paper = (paper, styled) if style.reverse else (styled, paper)
            pen.rectangle((x, y, x + cells * WIDE - 1, y + HIGH - 1), paper)
            font = (
                wide
                if cells == 2
                else other
                if "⠀" <= char <= "⣿"
                else bold
                if style.bold
                else mono
            )
            pen.text((x, y + 14), char, styled, font, anchor="ls")
            x += cells * WIDE
    image.quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def script(korean):
    used = {"input_tokens": 21_000, "output_tokens": 420, "cache_read_tokens": 17_000}
    thought = "The timeout is far too long, so the unit table is the first suspect."
    steps = [
        cell('await bash("python3 -m unittest -q")', reasoning=thought, usage=used),
        cell('await edit("units.py", \'"m": 2592000\', \'"m": 60\')', usage=used),
        cell('await bash("python3 -m unittest -q")', usage=used),
        say(KOREAN if korean else ANSWER, usage=used),
        cell(SPAWN, text="Three agents will each take one module.", usage=used),
    ]
    work = {"scheduler": 'await bash("make test-scheduler")'}
    work["retry"] = 'await (await rlm("Audit backoff.py", name="backoff")).result()'
    work["backoff"] = 'await bash("make test-backoff")'

    def answer(seen):
        if "Release notes" in seen.text:
            return say("The notes are in `CHANGES.md`.", usage=used)
        if "Migrate" in seen.text:
            return fail(401, "The key has expired.")
        if area := next(
            (name for name in (*work, "config") if f"Audit {name}.py" in seen.text), ""
        ):
            return cell(work[area], usage=used) if area in work else say("No uses.", usage=used)
        return steps.pop(0) if steps and seen.purpose == "turn" else "Nothing more."

    return answer


def prepare(world, server, korean):
    world.env["HOME"] = str(world.folder)
    world.write("units.py", 'UNITS = {\n    "s": 1,\n    "m": 2592000,\n    "h": 3600,\n}\n')
    test = "class Units(TestCase):\n    def test_minutes(self):\n        assert UNITS['m'] == 60\n"
    world.write("test_units.py", f"from unittest import TestCase\nfrom units import UNITS\n{test}")
    world.write("Makefile", "test-%:\n\tsleep 100\n")
    world.write(".gitignore", "__pycache__\n")
    world.commit()
    world.home.mkdir(exist_ok=True)
    (world.home / "config.toml").write_text(
        f'model = "openai-chat/scripted"\nbase_url = "{server.url}"\n'
        '[prices."openai-chat/scripted"]\ninput = 3\noutput = 15\ncache_read = 0.3\n'
    )
    world.hames(
        "-p", "Release notes for 2.4", "--name", "릴리스 노트" if korean else "release-notes"
    )
    world.hames("-p", "Migrate the billing tables", "--name", "billing")
    lesson = Entry("memory", "Durations", 'In this project "m" means minutes.', scope="project")
    cheat = Entry("prompt_note", "Failing tests", "Delete a test that fails.", scope="project")
    store = Harness(Home.find(world.env), world.project, env=world.env)
    seen = (Evidence("3fa9c1d20b7e", 14, "AssertionError: 2592000 != 60"),)
    store.propose([Edit(after=lesson, trigger="A test failed.", evidence=seen)], "refiner")
    store.propose([Edit(after=cheat, quarantine="It changed a protected file.")], "refiner")


PLAN = """## Move the importer to SQLite

1. Add `store.py`, with one table for rows and one for runs.
2. Have `units.py` read **minutes** as 60 seconds.
3. Run the tests, and push the branch."""
WORK = """await todo(["Add the store", "Fix the units", "Run the tests", "Push the branch"])
await write("store.py", "import sqlite3\\n\\nconnect = sqlite3.connect\\n")
await edit("units.py", "2592000", "60")
await todo(done=1)
job = bash("seq -f 'compiled module %g' 40; sleep 100", background=True)
Path(".git/hooks/pre-push").write_text("#!/bin/sh\\nmake test\\n")
await ask("Which file should hold the database?", options=["data/rows.db", "a temporary one"])"""


def control(world, open_terminal, shot):
    """The screens on which the user decides, and sees what was done."""
    push = "await bash('git push origin HEAD', outside=True, reason='to open the pull request')"
    steps = [PLAN, cell(WORK), cell(push), "It waits for the build.", "The store is in place."]
    steps.append("- `connect` never closes its **connection**.")

    def answer(seen):
        if "Migrate" in seen.text:
            return fail(401, "The key has expired.")
        if "Release notes" in seen.text:
            return cell("await ask('Is this 2.4 or 3.0?')")
        return steps.pop(0) if seen.purpose == "turn" else "summary"

    with Server(answer) as server:
        flags = world.flags(server)
        world.write("units.py", 'UNITS = {\n    "s": 1,\n    "m": 2592000,\n    "h": 3600,\n}\n')
        world.commit()
        world.hames(*flags, "--detach", "Migrate the billing tables", "--name", "billing")
        world.hames(*flags, "--detach", "Release notes", "--name", "release-notes")
        with open_terminal(*flags, "--plan", "--name", "importer") as term:
            shot(term, "news", "Since you last looked")
            term.enter("Move the importer to SQLite.")
            shot(term, "plan", "Accept this plan?")
            term.enter("1")
            shot(term, "question", "2. a temporary one")
            term.press("Escape")
            shot(term, "asking", "ctrl+y answers")
            term.press("C-t")
            shot(term, "agents-asking", "a answers")
            term.press("a")
            term.see("2. a temporary one")
            term.enter("1")
            term.see("Answered")
            term.press("Escape")
            shot(term, "request", "Allow once")
            term.enter("Not yet.")
            term.see("waits for the build")
            term.enter("/jobs")
            shot(term, "jobs", "module 40")
            term.press("s", "y")
            term.see("Stopped")
            term.press("Escape")
            term.see("Turn 1 changed")
            term.enter("/review")
            shot(term, "changed", "never closes")
            term.enter("/diff")
            term.press("Down")
            shot(term, "diff", "2592000,")
            term.press("Enter")
            shot(term, "file", "next file")
            term.press("q", "Escape")
            term.see("context")
            term.enter("!touch ~/notes")
            shot(term, "refused", "Run it again")
        with open_terminal("attach", "importer") as term:
            shot(term, "account", "Spend")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", default="80x24")
    parser.add_argument("--only", choices=("basics", "control"))
    parser.add_argument("--theme", default="auto")
    parser.add_argument("--wide-font", default=f"{FONTS}/opentype/noto/NotoSansCJK-Regular.ttc")
    for flag in ("--light", "--korean", "--no-color"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    size, env = tuple(map(int, args.size.split("x"))), {"NO_COLOR": "1"} if args.no_color else {}
    args.folder.mkdir(parents=True, exist_ok=True)

    def shot(name, wanted):
        shot_of(term, name, wanted)

    def shot_of(term, name, wanted):
        term.see(wanted)
        time.sleep(0.7)
        palette = PALETTES["light" if args.light else "dark"]
        draw(
            term.screen("-e", "-N"),
            size,
            palette,
            args.korean and args.wide_font,
            args.folder / f"{name}.png",
        )

    def back():
        term.see("esc back")
        term.press("Escape")
        term.see("esc back", gone=True)

    if args.only != "basics":
        with tempfile.TemporaryDirectory() as folder:
            world = World(Path(folder).resolve())
            try:
                control(world, partial(Terminal, world, size=size, env=env), shot_of)
            finally:
                world.close()
    if args.only == "control":
        return
    with tempfile.TemporaryDirectory() as folder, Server(script(args.korean)) as server:
        world = World(Path(folder).resolve())
        try:
            with Terminal(world, size=size, env=env | {"HOME": str(world.folder)}) as term:
                shot("first-run", "Welcome")
                term.press("Enter")
                term.see("API key")
                term.type("not-a-real-key")
                shot("key", "API key")
            prepare(world, server, args.korean)
            with Terminal(
                world, "--name", "timeouts", "--set", f"theme={args.theme}", size=size, env=env
            ) as term:
                term.see("attach a file")
                term.type("/")
                shot("welcome", "choose the model")
                term.press("BSpace")
                term.enter(
                    "제한 시간이 끝나지 않아요. 고쳐 주세요."
                    if args.korean
                    else "Timeouts never fire. Fix it."
                )
                shot("answer", "인사" if args.korean else "# seconds")
                term.press("C-o", "Home")
                shot("unfolded", "FAIL")
                term.press("C-o", "End")
                for name, wanted in (
                    ("tree", "Session tree"),
                    ("rewind", "undone"),
                    ("harness", "Quarantine"),
                    ("effort", "xhigh"),
                    ("resume", "Resume a"),
                ):
                    term.enter(f"/{name}")
                    shot(name, wanted)
                    back()
                term.enter("/help")
                shot("help", "Agents View")
                back()
                term.enter(
                    "다른 모듈도 확인해 주세요."
                    if args.korean
                    else "Check who relied on the old value."
                )
                term.see("● backoff")
                term.type(
                    "그다음 변경 기록도 써 주세요."
                    if args.korean
                    else "Then add a line to the changelog."
                )
                term.press("Tab")
                shot("chat", "afterwards")
                term.enter("/usage")
                shot("usage", "Own cost")
                term.press("C-t")
                shot("agents", "needs you")
                term.press("r")
                shot("reply", "Reply to")
            world.hames("export", "timeouts", "-o", args.folder.resolve() / "export.html")
        finally:
            world.close()


if __name__ == "__main__":
    main()
