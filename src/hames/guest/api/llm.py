"""Plain model calls."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from hames.guest.link import HostError, LimitReached, link
from hames.wire.schema import Schema, to_schema, to_type


class Failed:
    """Stands in llm.map's result where one prompt failed. It is false; .error says why."""

    def __init__(self, error: str) -> None:
        self.error = error

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"Failed({self.error!r})"


class Llm:
    """A plain model call. It sees only its prompt: no tools, no variables, no history.

        text = await llm("Summarise:\\n" + chunk)
        rows = await llm.map([f"Label each line:\\n{c}" for c in chunks], returns=list[str])

    returns= is a type (int, bool, list[str], a dataclass…), fields ({"name": str, "age": int}),
    a list of choices (["bug", "feature"]) or a JSON schema. You get the checked value.
    Also: system=, model="provider/name", thinking="low".
    Each call costs its prompt: put tens of small items in one, and count or sum in code.
    """

    async def __call__(
        self,
        prompt: str,
        *,
        returns: Any = None,
        system: str = "",
        model: str | None = None,
        thinking: str | None = None,
    ) -> Any:
        options = {"system": system, "model": model, "thinking": thinking}
        return await _call(_text(prompt), returns, to_schema(returns), options)

    async def map(
        self,
        prompts: Iterable[str],
        *,
        returns: Any = None,
        system: str = "",
        model: str | None = None,
        thinking: str | None = None,
    ) -> list[Any]:
        """Run many prompts at once; the results are in their order.

        One that fails gives a false `Failed` in its place, with .error; the others are kept.
        """
        if isinstance(prompts, str):
            raise TypeError("llm.map takes a list of prompts. For one, use await llm(prompt).")
        todo = [_text(prompt) for prompt in prompts]
        schema = to_schema(returns)
        options = {"system": system, "model": model, "thinking": thinking}
        await link.ask("llm.check", model=model, thinking=thinking)
        results: list[Any] = [None] * len(todo)
        queue = iter(enumerate(todo))
        done = 0
        shown = 0.0
        spent = ""

        async def work() -> None:
            nonlocal done, shown, spent
            for index, prompt in queue:
                try:
                    if spent:
                        raise LimitReached(spent)
                    results[index] = await _call(prompt, returns, schema, options)
                except (HostError, ValueError) as error:
                    results[index] = Failed(str(error))
                    spent = str(error) if isinstance(error, LimitReached) else spent
                done += 1
                if time.monotonic() - shown > 0.2 or done == len(todo):
                    shown = time.monotonic()
                    link.notify("progress", text=f"llm.map {done}/{len(todo)}")

        await asyncio.gather(*(work() for _ in range(min(link.setup.llm_concurrency, len(todo)))))
        if failed := [i for i, result in enumerate(results) if isinstance(result, Failed)]:
            link.notes.append(
                f"llm.map: {len(failed)} of {len(todo)} prompts failed, and hold a false Failed "
                f"(indexes {str(failed[:20])[1:-1]}). The first: {results[failed[0]].error}"
            )
        return results

    def __repr__(self) -> str:
        return "<llm; see help(llm)>"


async def _call(prompt: str, returns: Any, schema: Schema | None, options: dict[str, Any]) -> Any:
    value = await link.ask("llm", prompt=prompt, schema=schema, **options)
    return value if schema is None else to_type(value, returns)


def _text(prompt: object) -> str:
    if not isinstance(prompt, str) or not prompt.strip():
        raise TypeError(f"A prompt is a str with some text in it, not {prompt!r:.60}.")
    return prompt


llm = Llm()
