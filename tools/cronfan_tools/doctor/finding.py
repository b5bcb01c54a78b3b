"""What one check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "problem", "unchecked"]
    message: str
    fix: str | None = None
    kind: str | None = None
    """Set if it is one of the problems that `status` lists."""
