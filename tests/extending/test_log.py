from support.hosts import Hosts
from support.server import Server, cell
from support.world import until

SECRET = "sk-made-up-8f3a9c2e71b64d05"
TELLS = """
import logging, os
print("loading")
def setup(hames):
    logging.getLogger("hames.mine").warning("my key is %s", os.environ["MY_API_KEY"])
"""


def logged(world, level):
    world.env |= {"HAMES_LOG": level, "MY_API_KEY": SECRET}
    return "--set", f"extensions={world.write('e.py', TELLS)}"


def test_a_foreground_run_logs_to_standard_error_without_secrets(world):
    with Server([cell("1"), "done"]) as server:
        ran = world.run(server, *logged(world, "DEBUG"))
    for part in ("operation send", "asking openai-chat/m", "kernel started", "key is [redacted]"):
        assert part in ran.err
    assert ran.result["status"] == "done" and SECRET not in ran.err  # all of stdout was JSON


def test_nothing_is_logged_unless_asked(world):
    with Server(["done"]) as server:
        ran = world.run(server, *logged(world, ""))
    assert "my key" not in ran.err and "answered" not in ran.err


def test_a_background_host_logs_to_its_file_from_the_start(world):
    hosts = Hosts(world)
    with Server(["done"]) as server:
        root = hosts.detach(server, *logged(world, "info"))
        until(lambda: hosts.events(root, "ended"))
    text = (world.home / "sessions" / root / "host.log").read_text()
    assert "my key is [redacted]" in text and "answered" in text and "DEBUG" not in text


def test_a_wrong_level_is_named(world):
    ran = world.hames("list", env={"HAMES_LOG": "loud"})
    assert ran.code == 2 and "HAMES_LOG cannot be 'loud'. Choose from debug, info" in ran.err
