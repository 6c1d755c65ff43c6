"""Words that the lab's messages share."""


def token_change(share: float) -> str:
    """Format a change in tokens. A large rise is a multiple, since "+798%" is easily misread."""
    return f"{round(share * 100):+}%" if share < 1 else f"×{1 + share:.1f}"


def more_tokens(share: float) -> str:
    return f"{share:.0%} more tokens" if share < 1 else f"{1 + share:.1f} times the tokens"
