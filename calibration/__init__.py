"""Captures, metrics, rig calibration, and `verify(bundle, captures, ...)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duolens.calibration.verification.verification import Verification

verify: Callable[..., Verification]  # `duolens.deploy.verify`, which `duolens` puts here
