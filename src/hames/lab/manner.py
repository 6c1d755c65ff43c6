"""Which prompt and tool mode a variant starts with, where its settings say `auto`."""

from contextlib import aclosing

from hames.agent.manner import Manner, manner_for
from hames.config import Settings, UsageError
from hames.lab.plan import User
from hames.models.sizes import parameters_in


async def first_manner(settings: Settings, user: User) -> Manner:
    """Resolve `auto`. A self-hosted server is asked its model's size; an embedded one stays off."""
    async with aclosing(user.models(settings)) as models:
        try:
            endpoint = models.resolve(settings)
        except UsageError:  # the key may be on a cluster's nodes only
            return manner_for(settings, parameters_in(settings.model or ""))
        if endpoint.provider != "local":
            await models.describe(settings, endpoint, tokens=0)
        return manner_for(settings, models.parameters(endpoint), endpoint.takes_tools)
