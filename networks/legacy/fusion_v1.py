"""The fusion that checkpoints of format 1 hold. No shipped model uses it."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from duolens.networks.color import mix, to_ycbcr
from duolens.networks.graph import Graph
from duolens.networks.layers import double, halve
from duolens.networks.mono_view.align import Sharpener, SurfaceChooser, shift_rows
from duolens.networks.mono_view.fill import Fill
from duolens.networks.mono_view.fusion import ALWAYS_FLOAT, Fused, match_cues, refinement_cues, transfer
from duolens.networks.mono_view.graphs import fusion_graph
from duolens.networks.mono_view.judge import Judge
from duolens.networks.mono_view.matcher import Matcher
from duolens.networks.mono_view.paint import COEFFICIENTS, Lines
from duolens.networks.mono_view.refine import Refiner
from duolens.networks.mono_view.tone import fit_tone, squared_radius, toned

TONE_TOLERANCE = 6.5 / 255


class FusionV1(nn.Module):
    cues = 12

    def __init__(self, width: int, *, thorough: bool = False) -> None:
        super().__init__()
        self.evidence_planes = 2 * width + self.cues
        self.matcher = Matcher(width)
        self.judge = Judge(width)
        self.fill = Fill(2 * width)
        self.chooser = SurfaceChooser(width, rivals=2)
        self.sharpener = Sharpener(width)
        fine_refiners = Refiner(width, width), Refiner(width, width, denoise=thorough)
        self.refiners = nn.ModuleList([Refiner(2 * width, 2 * width), *fine_refiners])
        self.lines = Lines(width)

    def forward(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return self.fuse(mono, color, valid, reach, cell)[:2]

    def graphs(self) -> list[Graph]:
        evidence = f"1 {self.evidence_planes} height/8 width/8"
        return [fusion_graph(self, COEFFICIENTS.planes, evidence, always_float=ALWAYS_FLOAT)]

    def fuse(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> Fused:
        mono2, view2 = halve(mono), to_ycbcr(halve(color))
        mono4, match, found = transfer(self.matcher, self.judge, mono2, view2, valid, reach)
        tone, changes = fit_tone(mono4, found.seen.detach(), found.tone_trust)
        tangent = double(tone.tangent(mono4, squared_radius(mono4)))
        gray, gray2 = toned(double(tangent), mono), toned(tangent, mono2)
        gray4 = halve(gray2)
        gray8 = halve(gray4)
        chroma8 = self.fill(self.fill.clues(found.context, found.seen[:, 1:], found.trust), gray8)

        untint = tone.retinting(-1.0).detach()
        view2 = shift_rows(mix(untint, view2), found.drop)
        disparity2, seen2 = self.chooser(found.features, match.disparity, found.nudge, gray2, view2)
        seen4 = halve(seen2)
        level4 = self.refiners[0](found.context, gray8, chroma8, gray4, seen4)
        level2 = self.refiners[1](found.features, gray4, level4.chroma, gray2, seen2)
        features, seen = self.sharpener(level2.features, disparity2, gray2, seen2, to_ycbcr(color, untint), found.drop)
        level = self.refiners[2](features, gray2, level2.chroma, gray, seen)

        excess = (changes[:, :1] / TONE_TOLERANCE**2).pow(3)
        lines = self.lines(level, mono, mono2, seen2[:, :1] - gray2, tone, tangent, excess / (1 + excess), cell)
        cues = match_cues(mono4, match, found), refinement_cues(seen4, gray4, (level4, level2), *lines)
        return Fused(lines[0], torch.cat([found.context.float(), *cues], 1), match, chroma8, seen)
