"""Counts that stop at a cap."""

from dataclasses import dataclass


class AtLeast(int):
    """A count that stopped early. It is written like `20,000+`, and so is any sum that has it."""

    def __add__(self, other: int) -> "AtLeast":
        return AtLeast(int(self) + int(other))

    __radd__ = __add__

    def __format__(self, spec: str) -> str:
        return f"{int(self):{spec}}+"


@dataclass
class Cap:
    """How far to count, and whether any count got that far."""

    most: int
    reached: bool = False
