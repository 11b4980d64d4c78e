"""A model: the networks of each view and the demosaicker, built from an architecture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from duolens.networks.color_view.fusion import FAST, QUALITY, ColorArchitecture
from duolens.networks.color_view.view import ColorNetworks
from duolens.networks.demosaic import QuadDemosaic
from duolens.networks.frame_graphs import frame_graphs
from duolens.networks.graph import GRAY_FRAME, Graph, frame_graph
from duolens.networks.mono_view.fusion import TONE_SHARE, Fusion
from duolens.networks.mono_view.gate import Assessor, Gate
from duolens.networks.mono_view.graphs import gate_graph, shrink_graphs
from duolens.networks.mono_view.paint import Paint
from duolens.networks.mono_view.restore import Fallback
from duolens.networks.paper.colorize import Colorizer, SymmetryGate
from duolens.networks.paper.demosaic import TwoStageDemosaic
from duolens.networks.paper.prior import prior_graph
from duolens.networks.paper.upsample import CoarseToFine
from duolens.runtime.model.spec import MonoView, Sizing, Spec

Width = Annotated[int, Field(ge=0, le=128)]  # bounded, because a checkpoint's metadata is not trusted


@dataclass(frozen=True)
class Architecture:
    family: Literal["banded", "paper"]
    sizing: Sizing
    fusion_width: Width = 0
    denoises_chroma: bool = False
    demosaic_width: Width = 0
    demosaic_blocks: Width = 0
    fallback_width: Width = 32
    demosaics_thoroughly: bool = False
    color_view: ColorArchitecture | None = None

    @property
    def demosaics_first(self) -> bool:
        return self.family == "paper"


_FAST = Architecture(
    "banded", Sizing(256 * 160, 1, 8), fusion_width=16, demosaic_width=32, demosaic_blocks=2, color_view=FAST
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
        color_view=QUALITY,
    ),
    "paper": Architecture("paper", Sizing(100_000, 5, 16)),
}


class Model(nn.Module):
    """Outside `networks` and `training`, a model is only its `graphs()` and its `spec`."""

    demosaic: QuadDemosaic | TwoStageDemosaic
    fusion: Fusion | Colorizer
    upsample: Paint | CoarseToFine
    gate: Assessor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture.family == "paper":
            self.demosaic, self.fusion = TwoStageDemosaic(), Colorizer()
            self.upsample, self.gate = CoarseToFine(), SymmetryGate()
        else:
            self.demosaic = QuadDemosaic(
                architecture.demosaic_width, architecture.demosaic_blocks, thorough=architecture.demosaics_thoroughly
            )
            self.fusion = Fusion(architecture.fusion_width, thorough=architecture.denoises_chroma)
            self.upsample = Paint()
            self.gate = Gate(self.fusion.evidence_planes, self.fusion.cues)
        self.fallback = Fallback(architecture.fallback_width)
        self.color_view = ColorNetworks(architecture.color_view) if architecture.color_view else None

    def graphs(self) -> list[Graph]:
        return [
            frame_graph("demosaic", self.demosaic, GRAY_FRAME, path="demosaic", halo=self.demosaic.halo),
            *self.fusion.graphs(),
            *self.upsample.graphs(),
            gate_graph(self.gate, self.fusion.evidence_planes, len(self.gate.reasons)),
            *self.fallback.graphs(),
            *shrink_graphs(self.architecture.sizing.multiple, mosaics=not self.architecture.demosaics_first),
            *frame_graphs(),
            prior_graph(),
            *(self.color_view.graphs() if self.color_view else ()),
        ]

    @property
    def spec(self) -> Spec:
        steady_share = TONE_SHARE if isinstance(self.fusion, Fusion) else None
        mono_view = MonoView(
            self.architecture.sizing, self.gate.reasons, self.architecture.demosaics_first, steady_share
        )
        color_view = self.color_view.view if self.color_view else None
        return Spec(tuple(graph.spec for graph in self.graphs()), mono_view, color_view)
