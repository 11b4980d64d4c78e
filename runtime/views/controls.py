"""What a user may change while a pipeline runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

from duolens.runtime.errors import DuolensError
from duolens.runtime.pixels.balance import Balance
from duolens.runtime.rig.rig import Rig

MOST_STOPS = 12
Exposure = float | Literal["auto"]


@dataclass(frozen=True)
class Controls:
    exposure: Exposure
    white_balance: Balance


def checked_exposure(value: Any) -> Exposure:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    if isinstance(value, bool) or not isinstance(value, Real) or not math.fabs(value) <= MOST_STOPS:
        raise DuolensError(f"exposure must be 'auto' or stops from -{MOST_STOPS} to {MOST_STOPS}, not {value!r}.")
    return float(value)


def checked_balance(value: Any, rig: Rig) -> Balance:
    """By the rules of a rig's own `white_balance`."""
    return replace(rig, white_balance=value).white_balance
