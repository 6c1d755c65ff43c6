"""`allow_hosts`: the network closed but for named hosts, through a proxy in the host.

The sandbox leaves processes no way out but the proxy (`sandbox.policy.Route`). `gateway` decides
what the proxy lets through, and `notes` tells the model what it has refused.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import Delivery, FinishedCell
from hames.config import Home, Settings
from hames.config.hosts import Host
from hames.features.contracts import Network
from hames.features.network.notes import Notes
from hames.kernel import Launcher
from hames.sandbox import policy_for
from hames.sandbox.policy import Router, no_route
from hames.wire.messages import Setup

if TYPE_CHECKING:
    from hames.features.network.gateway import Gateway


def setup(hames: Hames) -> None:
    hames.parts[Network] = _TreeNetwork

    @hames.on_settings
    @hames.on_open
    async def start(tree: Tree) -> None:
        await _network(tree).start()

    @hames.on_close
    async def close(tree: Tree) -> None:
        if gateway := _network(tree).gateway:
            await gateway.close()

    @hames.before_kernel
    async def prepare(session: Session, setup: Setup) -> None:
        tree = session.tree
        setup.offline = not (tree.settings.open_network or tree.allowed_hosts)
        if tree.settings.kernel_command and not tree.settings.open_network:
            # Behind a wrapper, the script that the route has Node load may not exist.
            setup.env.setdefault("NODE_OPTIONS", tree.visible_env.get("NODE_OPTIONS", ""))

    @hames.after_cell
    async def explain_in_result(session: Session, cell: FinishedCell) -> list[str]:
        return session.tree.part(Notes).take(session)

    @hames.before_delivery
    async def explain_with_message(session: Session, delivery: Delivery) -> None:
        """For a job or a gate that has been refused."""
        if notes := session.tree.part(Notes).take(session):
            delivery.ids.append(session.tell("\n".join(notes), "passive"))


class _TreeNetwork(Network):
    gateway: "Gateway | None" = None

    async def start(self) -> None:
        """Start the proxy, also where no host is allowed yet, since a grant can come any time."""
        tree = self.tree
        if self.gateway or tree.settings.open_network:
            return
        from hames.features.network.gateway import Gateway

        policy = policy_for(tree.settings, tree.home, tree.env, workspace=tree.cwd, own=[])
        gateway = Gateway(tree.home, tree.env, tree.launcher, policy, lambda: tree.allowed_hosts)
        await gateway.start(tree.part(Notes).add)
        self.gateway, tree.route = gateway, gateway.route

    def allows(self, host: Host) -> bool:
        return super().allows(host) or bool(self.gateway and self.gateway.allows(host))


def _network(tree: Tree) -> _TreeNetwork:
    network = tree.part(Network)
    assert isinstance(network, _TreeNetwork)
    return network


@asynccontextmanager
async def own_proxy(
    settings: Settings, home: Home, env: Mapping[str, str], launcher: Launcher, workspace: Path
) -> AsyncIterator[Router]:
    """Serve `allow_hosts` for processes that belong to no tree, as the lab's graders do."""
    if not settings.allow_hosts:
        yield no_route
        return
    from hames.features.network.gateway import Gateway

    policy = policy_for(settings, home, env, workspace=workspace, own=[])
    gateway = Gateway(home, env, launcher, policy, lambda: settings.allow_hosts)
    await gateway.start(lambda client, refusal: None)
    try:
        yield gateway.route
    finally:
        await gateway.close()
