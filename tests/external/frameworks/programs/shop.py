"""What the programs share: two tools, and a typed output."""

from pydantic import BaseModel

INSTRUCTIONS = "You work out what an order costs. Use the tools."


def get_price(item: str) -> int:
    """Look up the price of one item, in euros."""
    return {"kettle": 14, "mug": 5}[item]


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


class Quote(BaseModel):
    """What an order costs."""

    answer: int
    working: str
