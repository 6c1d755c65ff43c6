"""Give an agent your data and one of your functions, and get a typed value back."""

import asyncio
from dataclasses import dataclass

import hames

ORDERS = [{"customer": "acme", "amount": 120.0}, {"customer": "globex", "amount": 310.0}]
OVERDUE = {"globex"}


@dataclass
class Hold:
    customer: str
    amount: float


def account(customer: str) -> dict[str, object]:
    """A customer's standing."""
    return {"customer": customer, "overdue": customer in OVERDUE}  # runs here, not in the kernel


async def main() -> None:
    result = await hames.run(
        "`context` holds orders. Which are from customers with an overdue account?",
        context=ORDERS,
        functions=[account],
        returns=list[Hold],
        sandbox="read-only",
        max_turns=10,
    )
    for hold in result.value:
        print(hold)


asyncio.run(main())
