"""A model: the four stages and the fallback, built from an architecture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from duolens.networks.demosaic import QuadDemosaic
from duolens.networks.legacy.fusion_v1 import FusionV1
from duolens.networks.legacy.gate_v1 import GateV1
from duolens.networks.mono_view.fusion import Fusion, FusionParts
from duolens.networks.mono_view.gate import Assessor, Gate
from duolens.networks.mono_view.restore import Fallback, Restorer
from duolens.networks.paper.colorize import Colorizer, SymmetryGate
from duolens.networks.paper.demosaic import TwoStageDemosaic
from duolens.networks.paper.upsample import CoarseToFine
from duolens.networks.resample import Paint
from duolens.runtime.model.spec import Sizing, Spec

Width = Annotated[int, Field(ge=0, le=128)]  # bounded, because a checkpoint's metadata is not trusted


@dataclass(frozen=True)
class Architecture:
    family: Literal["banded", "paper", "duolens"]  # the last is `fast` and `quality` in checkpoints of format 1
    sizing: Sizing
    fusion_width: Width = 0
    denoises_chroma: bool = False
    demosaic_width: Width = 0
    demosaic_blocks: Width = 0
    fallback_width: Width = 32
    demosaics_thoroughly: bool = False
    sees_grain: bool = False  # whether the gate has a `Grain`, as in checkpoints from format 3 on


_FAST = Architecture(
    "banded", Sizing(256 * 160, 1, 8), fusion_width=16, demosaic_width=32, demosaic_blocks=2, sees_grain=True
)
ARCHITECTURES = {
    "fast": _FAST,
    "quality": replace(
        _FAST,
        sizing=Sizing(230_000, 1, 8),
        fusion_width=32,
        denoises_chroma=True,
        demosaic_width=48,
        demosaic_blocks=5,
        demosaics_thoroughly=True,
    ),
    "paper": Architecture("paper", Sizing(100_000, 5, 16), sees_grain=True),
}
_FORMAT_2 = {name: replace(known, sees_grain=False) for name, known in ARCHITECTURES.items()}
# A plain state dict does not say what it is, so it is also tried against the models of formats 2 and 1.
EARLIER_ARCHITECTURES = [
    replace(_FORMAT_2["fast"], sizing=Sizing(42_000, 1, 8)),
    _FORMAT_2["quality"],
    _FORMAT_2["paper"],
    *(
        replace(_FORMAT_2[name], family="duolens", sizing=Sizing(pixels, 1, 32), demosaics_thoroughly=False)
        for name, pixels in (("fast", 58_000), ("quality", 230_000))
    ),
]


class Model(nn.Module):
    demosaic: QuadDemosaic | TwoStageDemosaic
    fusion: FusionParts | Colorizer
    upsample: Paint | CoarseToFine
    gate: Assessor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture.family == "paper":
            self.demosaic, self.fusion = TwoStageDemosaic(), Colorizer()
            self.upsample, self.gate = CoarseToFine(), SymmetryGate(sees_grain=architecture.sees_grain)
        else:
            self.demosaic = QuadDemosaic(
                architecture.demosaic_width, architecture.demosaic_blocks, thorough=architecture.demosaics_thoroughly
            )
            fusion = Fusion if architecture.family == "banded" else FusionV1
            gate = Gate if architecture.sees_grain else GateV1
            self.fusion = fusion(architecture.fusion_width, thorough=architecture.denoises_chroma)
            self.upsample = Paint()
            self.gate = gate(self.fusion.evidence_planes, self.fusion.cues)
        self.fallback = Fallback(architecture.fallback_width)

    @property
    def spec(self) -> Spec:
        paints = isinstance(self.upsample, Paint)
        upsampler = "paint" if paints else "upsample"
        halos = {"demosaic": self.demosaic.halo, upsampler: self.upsample.halo}
        return Spec(
            sizing=self.architecture.sizing,
            upsampler=upsampler,
            coefficient_planes=7 if paints else 2,
            evidence_planes=self.fusion.evidence_planes,
            evidence_ratio=self.fusion.evidence_ratio,
            halos={**halos, "restore_bayer": Restorer.halo, "restore_rgb": Restorer.halo},
            reasons=self.gate.reasons,
            demosaic_first=self.architecture.family == "paper",
            banding=self.fusion.banding if isinstance(self.fusion, Fusion) else None,
        )
