"""The slash commands that `slash.COMMANDS` names. Each is `async def NAME(chat, arguments)`."""
