"""Factorio through `factorio-learning-environment`, on a server that the user has started.

It was written against version 0.4.3 of that package, and has never met the game.
"""

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hames.base.files import try_lock
from hames.config import Settings, UsageError
from hames.config.hosts import Host
from hames.lab.environments.factorio_verbs import GUIDE, Translator, plain
from hames.lab.environments.players import Player
from hames.lab.tasks import Task

_PACKAGE_LOCK = threading.Lock()  # it has one Lua parser for the whole process, which keeps state
_PATIENCE = 300.0  # seconds for one answer of the server
_COUNT_RESEARCH = (
    "/sc local n = 0 for _, each in pairs(game.forces.player.technologies) do "
    "if each.researched then n = n + 1 end end rcon.print(n)"
)


class _Options(Struct, forbid_unknown_fields=True):
    address: str = "localhost"
    ports: Annotated[tuple[int, ...], Meta(min_length=1)] = (27000,)  # of RCON; one for each job
    players: Annotated[int, Meta(ge=1, le=64)] = 1
    inventory: dict[str, int] = {}  # of each character, at the start
    researched: bool = False  # all technologies, at the start


def check_factorio(task: Task, variants: Mapping[str, Settings]) -> None:
    """Refuse a variant that could connect to the console. Its password is the same everywhere."""
    try:
        given = {key: value for key, value in task.options.items() if key != "max_actions"}
        options = msgspec.convert(given, _Options)
    except msgspec.ValidationError as error:
        raise UsageError(f"Task {task.id}, options: {str(error).replace('$.', '')}.") from None
    if not task.unbounded:
        raise UsageError(f"Task {task.id}: Factorio's score has no limit. Set `unbounded` to true.")
    consoles = [Host(Host.parse(options.address).name, port) for port in options.ports]
    for name, settings in variants.items():
        allowed = [Host.parse(host) for host in settings.allow_hosts]
        is_open = settings.sandbox == "off" or settings.open_network
        if is_open or any(c.port in settings.allow_ports or c.is_among(allowed) for c in consoles):
            raise UsageError(
                f"In task {task.id}, {name!r} could reach the game's console at {consoles[0]}, "
                "which can make any item. Keep the sandbox on, set network = false, and leave the "
                "server out of allow_hosts and allow_ports."
            )


class Factorio:
    instructions = (
        "Build a factory in Factorio. Your score is the value of all that is produced. "
        "`await observe()` gives your position, your inventory and the score. "
        '`await act("harvest_resource", position=[10, 4], quantity=5)` uses a verb, and returns '
        '{"result": …}, or {"error": …} if the game refused. The game\'s clock runs only during an '
        f"action, so let machines work with the verb sleep.\n{GUIDE}"
    )

    def __init__(self, folder: Path, seed: int, **given: Any) -> None:
        os.environ["PYTHON_DOTENV_DISABLED"] = "1"  # or it loads any .env above its own folder
        from factorio_rcon import RCONConnectError
        from fle.env import FactorioInstance

        options = msgspec.convert(given, _Options)
        self.players = options.players
        self._translator = Translator()
        with ExitStack() as stack, _PACKAGE_LOCK:
            port = _take_server(options.address, options.ports, stack)
            try:
                self._game = FactorioInstance(
                    address=options.address,
                    tcp_port=port,
                    num_agents=options.players,
                    inventory=options.inventory,
                    all_technologies_researched=options.researched,
                )
            except RCONConnectError:
                raise UsageError(
                    f"No Factorio server answers at {options.address}:{port}. Start one with "
                    "`fle cluster start`, or correct the options `address` and `ports`."
                ) from None
            # Not its `cleanup`, which waits for every thread of this process.
            stack.callback(self._game.rcon_client.close)
            self._game.rcon_client.rcon_socket.settimeout(_PATIENCE)
            self._game.pause()  # or a slower model's factory would run for longer
            self.close = stack.pop_all().close

    def observe(self, player: Player) -> dict[str, Any]:
        character = self._game.namespaces[player.number]
        with self._connected():
            return {
                "player": player.number,
                "position": plain(character.player_location),
                "inventory": plain(character.inspect_inventory()),
                "score": character.score()[0],
            }

    def act(self, verb: str, /, *, player: Player, **given: Any) -> dict[str, Any]:
        character = self._game.namespaces[player.number]
        with self._connected():
            arguments = self._translator.arguments(verb, given, character)
            self._game.unpause()
            try:
                return {"result": plain(getattr(character, verb)(**arguments))}
            except Exception as error:  # it counts, as part of it may have been done
                return {"error": str(error)}
            finally:
                self._game.pause()

    def measures(self) -> dict[str, float]:
        with self._connected():
            return {
                "made by machines": self._game.first_namespace.score()[1],
                "technologies": int(self._game.rcon_client.send_command(_COUNT_RESEARCH)),
                "game seconds": self._game.get_elapsed_ticks() / 60,
            }

    def score(self) -> float:
        with self._connected():
            return max(0.0, self._game.first_namespace.score()[0])

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """The package reports a lost server as an empty result, which must not count as play."""
        with _PACKAGE_LOCK:
            try:
                yield
            finally:
                if not self._game.is_rcon_connected():
                    raise ConnectionError("the connection to Factorio's server is lost")


def _take_server(address: str, ports: Sequence[int], stack: ExitStack) -> int:
    """Pick a server that no other trial on this machine is using. A new trial would wipe it."""
    host = Host.parse(address)
    name = "localhost" if host.is_local else host.name
    for port in ports:
        path = Path(tempfile.gettempdir(), f"hames-factorio-{os.getuid()}-{name}-{port}")
        lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        stack.callback(os.close, lock)
        if try_lock(lock):
            return port
    raise UsageError(
        f"Every Factorio server is in use, and each trial needs its own. Set jobs = {len(ports)}, "
        "or start more servers and list them in the option `ports`."
    )
