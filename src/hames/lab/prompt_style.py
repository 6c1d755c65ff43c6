"""Which prompt and tool mode a variant starts with, where its settings say `auto`."""

from contextlib import aclosing

from hames.agent.prompt_style import PromptStyle, style_for
from hames.config import Settings, UsageError
from hames.lab.user import User
from hames.models.sizes import parameters_in


async def first_style(settings: Settings, user: User) -> PromptStyle:
    """Resolve `auto`. A self-hosted server is asked its model's size; an embedded one stays off."""
    async with aclosing(user.models(settings)) as models:
        try:
            endpoint = models.resolve(settings)
        except UsageError:  # the key may be on a cluster's nodes only
            return style_for(settings, parameters_in(settings.model or ""))
        if endpoint.provider != "local":
            await models.describe(settings, endpoint, tokens=0)
        return style_for(settings, models.parameters(endpoint), endpoint.takes_tools)
