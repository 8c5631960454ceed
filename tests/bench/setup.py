"""What every benchmark is told."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .processes import BenchError

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    ringkv: Path
    peer_bin: Path
    directory: Path
    engines: list[str]
    only: list[str] | None
    seconds: int
    runs: int
    keys: int
    scale: float

    def scaled(self, full: int, least: int = 1) -> int:
        """A size or duration as --scale leaves it."""
        return max(least, round(full * self.scale))

    def pick(self, cases: Mapping[str, T]) -> dict[str, T]:
        """The cases that --only leaves."""
        if unknown := set(self.only or ()) - set(cases):
            raise BenchError(f"there is no case {min(unknown)!r}: choose among {', '.join(cases)}")
        return {name: case for name, case in cases.items() if not self.only or name in self.only}
