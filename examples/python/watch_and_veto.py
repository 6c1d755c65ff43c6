"""Hold a conversation about the current folder, print it live, and refuse some cells."""

import asyncio

import hames


def veto(cell: hames.Cell) -> str | None:
    return "Pushing is the user's job." if "git push" in cell.code else None


async def main() -> None:
    async with hames.Session(cwd=".", veto=veto, sandbox="read-only", max_turns=30) as session:
        async for event in session.prompt("Map this repository."):
            if event.session != session.id:
                continue  # a sub-agent's
            if event.type == "delta" and event.kind == "text":
                print(event.text, end="", flush=True)
            elif event.type == "output":
                print(f"\n[{event.status}] {event.text[:200]}")
        result = await session.prompt("Which file should I read first?")
        print(f"\n{result.text}\nTo go on: hames -r {session.id}")


asyncio.run(main())
