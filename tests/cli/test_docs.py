"""The manual's examples run, its commands parse, and its links lead somewhere."""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.family import name_of
from support.manual import PAGES, ROOT, blocks, commands
from support.server import Server, cell

from hames.ui import cli
from hames.ui.commands.settings import reference


@pytest.mark.parametrize("page", ["kernel", "sub-agents", "harness"])
def test_the_kernel_examples_run(world, page):
    cells = iter(map(cell, blocks(f"docs/{page}.md", "python")))

    def script(seen):
        return next(cells, "done") if seen.purpose == "turn" and name_of(seen) == "root" else "6"

    with Server(script) as server:
        ran = world.run(server, input="one line")
    assert [output["status"] for output in ran.of("output")] == ["ok", "ok"], ran.outputs


@pytest.mark.slow
def test_the_python_examples_run(world):
    code = "\n".join(blocks("docs/python.md", "python"))
    runner = "import ast, asyncio, sys; flag = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT\n"
    runner += "asyncio.run(eval(compile(sys.argv[1], 'docs', 'exec', flag)))"
    with Server(lambda seen: "done") as server:
        world.home.mkdir()
        (world.home / "config.toml").write_text(
            f'model = "anthropic/m"\n[providers.anthropic]\nbase_url = "{server.url}"'
        )
        world.write("test_nothing.py", "def test_nothing(): pass")
        env = world.env | {"ANTHROPIC_API_KEY": "made-up", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        done = subprocess.run(
            [sys.executable, "-c", runner, code], cwd=world.project, env=env, capture_output=True
        )
    assert done.returncode == 0, done.stderr.decode()
    assert len(server.requests) >= 2


class Parsed(Exception):
    pass


def arguments():
    for page in PAGES:
        for line in commands(page, "hames"):
            lexer = shlex.shlex(line, posix=True, punctuation_chars="|;>")
            lexer.whitespace_split = True
            words = list(lexer)
            words = words[words.index("hames") + 1 :]
            end = next((i for i, word in enumerate(words) if word in "|;>"), len(words))
            yield pytest.param(words[:end], id=f"{page.stem}: {line[:40]}")


@pytest.mark.parametrize("argv", list(arguments()))
def test_a_command_in_the_manual_parses(argv, world, monkeypatch, capsys):
    # These read stray arguments themselves: `login` so as not to echo a key, `doctor` for --live.
    methods = ["parse_known_args"] if argv[:1] in (["login"], ["doctor"]) else []
    for name in methods or ["parse_args", "parse_intermixed_args"]:
        method = getattr(argparse.ArgumentParser, name)

        def stop(self, *args, real=method):
            real(self, *args)
            raise Parsed

        monkeypatch.setattr(argparse.ArgumentParser, name, stop)
    for name in ("HOME", "HAMES_HOME"):
        monkeypatch.setenv(name, world.env[name])
    monkeypatch.setattr(sys, "argv", ["hames", *argv])
    with pytest.raises((Parsed, SystemExit)) as ending:
        cli.main()
    assert ending.type is Parsed, capsys.readouterr().err


def test_the_settings_page_is_the_codes(world):
    assert reference() in (ROOT / "docs/reference/settings.md").read_text()
    world.home.mkdir()
    (world.home / "config.toml").write_text(blocks("docs/reference/settings.md", "toml")[0])
    assert "claude-opus-5" in world.hames("settings").out


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(ROOT.glob("examples/**/README.md")), *sorted(ROOT.glob("benchmarks/*/*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert {page.resolve() for page in pages} <= {target for target, _ in links(readme)}


def test_the_pages_that_the_source_names_exist():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", source))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_extension_example_runs(world):
    path = world.folder / "tickets.py"
    path.write_text(blocks("docs/extending.md", "python")[0])
    (shown,) = world.cells("await ticket(7)", args=("--set", f"extensions={path}"))
    assert "Ticket 7" in shown
