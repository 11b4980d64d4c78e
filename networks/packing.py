"""Named groups of planes that travel between graphs as one tensor, which saves a buffer and a binding for each."""

from __future__ import annotations

from types import SimpleNamespace

import torch
from torch import Tensor


class Packing:
    """Each keyword is a group, with its number of planes."""

    def __init__(self, **groups: int) -> None:
        self.groups, self.planes = groups, sum(groups.values())

    def start(self, name: str) -> int:
        """The index of a group's first plane."""
        return sum(list(self.groups.values())[: list(self.groups).index(name)])

    def pack(self, **groups: Tensor) -> Tensor:
        return torch.cat([groups[name] for name in self.groups], 1)

    def unpack(self, packed: Tensor) -> SimpleNamespace:
        return SimpleNamespace(**dict(zip(self.groups, packed.split(list(self.groups.values()), 1))))
