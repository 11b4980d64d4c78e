"""The models that stored checkpoints hold, as far as they differ from today's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from duolens.networks.color_view.fusion import ColorArchitecture
from duolens.networks.legacy.fusion_v1 import FusionV1
from duolens.networks.legacy.gate_v1 import GateV1, SymmetryGateV1
from duolens.networks.model import Architecture, Model
from duolens.runtime.model.spec import Sizing


@dataclass(frozen=True)
class EarlyArchitecture(Architecture):
    """Formats 1 and 2, whose gates have no `Grain`. The family "duolens" is `fast` and `quality` in format 1."""

    family: Literal["banded", "paper", "duolens"]  # type: ignore[assignment]
    sees_grain: Literal[False] = False  # marks it in later formats, when such a model is saved again


def read_architecture(fields: Mapping[str, Any], format_version: int) -> Architecture:
    is_early = fields["family"] == "duolens" or not fields.get("sees_grain", format_version >= 4)
    return TypeAdapter(EarlyArchitecture if is_early else Architecture).validate_python(fields)


def build_model(architecture: Architecture) -> Model:
    """Today's model, with the earlier networks in it if the architecture is an early one."""
    model = Model(architecture)
    if not isinstance(architecture, EarlyArchitecture):
        return model
    if architecture.family == "paper":
        model.gate = SymmetryGateV1()
        return model
    if architecture.family == "duolens":
        model.fusion = FusionV1(architecture.fusion_width, thorough=architecture.denoises_chroma)  # type: ignore[assignment]
    model.gate = GateV1(model.fusion.evidence_planes, model.fusion.cues)  # type: ignore[arg-type]
    return model


_FAST: dict[str, Any] = {"fusion_width": 16, "demosaic_width": 32, "demosaic_blocks": 2}
_QUALITY: dict[str, Any] = {"fusion_width": 32, "denoises_chroma": True, "demosaic_width": 48, "demosaic_blocks": 5}
_FAST_COLOR_VIEW = ColorArchitecture(
    45_000, match_width=16, refine_width=16, refinements=1, bands=16, width=32, is_deep=False
)
_QUALITY_COLOR_VIEW = ColorArchitecture(
    125_000, match_width=32, refine_width=48, refinements=2, bands=32, width=64, is_deep=True
)
_OVERLAPPING_COLOR_VIEW = replace(_FAST_COLOR_VIEW, bands_overlap=True, bounds_lag=True)
_PAPER_SIZING = Sizing(100_000, 5, 16)
# A plain state dict does not say what it is, so it is also tried against the models of formats 5 down to 1.
STORED_ARCHITECTURES = [
    Architecture("banded", Sizing(256 * 160, 1, 8), **_FAST, color_view=_OVERLAPPING_COLOR_VIEW),
    Architecture(
        "banded", Sizing(230_000, 1, 8), **_QUALITY, demosaics_thoroughly=True, color_view=_QUALITY_COLOR_VIEW
    ),
    Architecture("banded", Sizing(256 * 160, 1, 8), **_FAST, color_view=_FAST_COLOR_VIEW),
    Architecture("banded", Sizing(256 * 160, 1, 8), **_FAST),
    Architecture("banded", Sizing(230_000, 1, 8), **_QUALITY, demosaics_thoroughly=True),
    EarlyArchitecture("banded", Sizing(42_000, 1, 8), **_FAST),
    EarlyArchitecture("banded", Sizing(230_000, 1, 8), **_QUALITY, demosaics_thoroughly=True),
    EarlyArchitecture("paper", _PAPER_SIZING),
    EarlyArchitecture("duolens", Sizing(58_000, 1, 32), **_FAST),
    EarlyArchitecture("duolens", Sizing(230_000, 1, 32), **_QUALITY),
]
