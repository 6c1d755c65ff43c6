"""The user's and the project's own words: instruction files, and commands that send a prompt.

`files` finds the instruction files, and `showing` puts them in the context: those of the working
folder in the preface, and those of a subfolder in a note once `reach` sees work go there.
"""

from pathlib import Path

from hames.agent import Hames, Session
from hames.agent.hooks import Command, Response
from hames.agent.operations import Trait
from hames.features.contracts import Instructions, places_of
from hames.features.instructions import showing
from hames.features.instructions.commands import Prompt, all_prompts, find_prompts
from hames.features.instructions.files import Search


def setup(hames: Hames) -> None:
    hames.parts[Instructions] = _Instructions
    hames.before_preface(showing.standing_rules)
    hames.before_delivery(showing.for_request)
    hames.after_cell(showing.for_cell)
    hames.on_compaction(showing.carried_over)
    hames.operations.add("expand", Trait.QUERY)(_expand)


class _Instructions(Instructions):
    def commands(self) -> dict[str, Command[Session]]:
        prompts = all_prompts(places_of(self.tree.root))
        return {name: _as_command(prompt) for name, prompt in prompts.items()}

    def project_files(self) -> list[Path]:
        places = places_of(self.tree.root)
        paths = [rules.path for rules in Search(places).whole_project()]
        paths += [prompt.path for prompt in find_prompts(places).values() if prompt.path]
        return [path for path in paths if path.is_relative_to(places.root)]


def _as_command(prompt: Prompt) -> Command[Session]:
    async def run(session: Session, text: str) -> Response:
        return Response(prompt=prompt.fill(text))

    return Command(run, prompt.usage, prompt.about)


async def _expand(session: Session, text: str) -> str:
    """The prompt that `/NAME TEXT` stands for. Any other text comes back as it is."""
    name, arguments = [*text.split(maxsplit=1), "", ""][:2]
    prompts = all_prompts(places_of(session.tree.root)) if name.startswith("/") else {}
    prompt = prompts.get(name[1:].lower())
    return prompt.fill(arguments.strip()) if prompt else text
