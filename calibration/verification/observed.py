"""A backend that tells of each program that its slots run, from whichever thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from duolens.runtime.backends import Backend, Slot
from duolens.runtime.plan.plan import Plan

Ports = Mapping[str, Any]
Observer = Callable[[str, Ports, Ports], AbstractContextManager[object]]  # surrounds a program, with its ports


class Observed:
    def __init__(self, backend: Backend, observer: Observer) -> None:
        self.name, self.device, self.target, self.on_cpu = backend.name, backend.device, backend.target, backend.on_cpu
        self._backend, self._observer = backend, observer

    def open(self, plan: Plan, threads: int) -> _Slot:
        return _Slot(self._backend.open(plan, threads), self._observer)

    def close(self) -> None:
        self._backend.close()


@dataclass(frozen=True)
class _Slot:
    own: Slot
    observer: Observer

    def run(self, program: str, inputs: Ports, outputs: Ports) -> None:
        with self.observer(program, inputs, outputs):
            self.own.run(program, inputs, outputs)

    def start(self, program: str, inputs: Ports) -> None:
        with self.observer(program, inputs, {}):
            self.own.start(program, inputs)

    def follow(self, earlier: _Slot) -> None:
        self.own.follow(earlier.own)

    def close(self) -> None:
        self.own.close()
