"""Fusion at working size for `fast` and `quality`: match, transfer, fill, refine.

A number in a name says how many times smaller than the working size it is.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import mix, to_ycbcr
from duolens.networks.graph import CELL, Graph, Outputs
from duolens.networks.layers import double, halve, take_rows
from duolens.networks.mono_view.align import Sharpener, SurfaceChooser, shift_rows
from duolens.networks.mono_view.fill import CLUES, Fill
from duolens.networks.mono_view.graphs import MATCH_INPUTS, VIEWS
from duolens.networks.mono_view.judge import Judge, Transfer
from duolens.networks.mono_view.matcher import Match, Matcher
from duolens.networks.mono_view.paint import COEFFICIENTS, Lines
from duolens.networks.mono_view.refine import Level, Refiner, SamplingRefiner, Spreader
from duolens.networks.mono_view.tone import RIDGE, Tone, ToneShare, fit_tone, squared_radius, toned
from duolens.networks.packing import Packing
from duolens.runtime.plan.bands import UNIT

HALVES = Packing(mono=1, view=3)
# All that `settle` reads: clues for the fill, weighted sums for the tone, and the first of the gate's cues.
SURVEYED = Packing(clues=CLUES, tone_sums=4, tone_weight=1, cues=4)
# What `settle` gives. The last three are the same all over the frame.
GUIDES = Packing(chroma=2, radius=1, tone_terms=len(RIDGE), tone_share=1, grain=2)
TONE_SHARE = "guides", GUIDES.start("tone_share")  # for `MonoView.steady_share`
# Eight bits drown the faint texture by which plain surfaces are matched, and a calibration may hold none to show it.
ALWAYS_FLOAT = ("matcher.",)
USUAL_LOG_GRAIN = -3.2


class Fused(NamedTuple):
    coefficients: Tensor  # what `Paint` needs
    evidence: Tensor  # what the gate needs
    match: Match
    coarse_chroma: Tensor
    seen: Tensor  # the colour camera's YCbCr, as fetched for each pixel


class Surveyed(NamedTuple):
    """What matching found, packed by size."""

    halves: Tensor
    quarters: Tensor
    eighths: Tensor


class Fusion(nn.Module):
    """Matches at a quarter of the working size, fills at an eighth, and climbs back by three doublings.

    `survey` and `refine` hold nearly all of the work, and run on bands of rows. Only `settle` needs the whole frame.
    """

    cues = 16  # the planes of evidence that follow the network's own features

    def __init__(self, width: int, *, thorough: bool = False) -> None:
        super().__init__()
        self.width, self.evidence_planes = width, 2 * width + self.cues
        self.quarters = Packing(features=width, disparity=1, nudge=1)
        self.eighths = Packing(**SURVEYED.groups, context=2 * width, drop=1)
        self.matcher = Matcher(width)
        self.judge = Judge(width)
        self.fill = Fill(2 * width)
        self.chooser = SurfaceChooser(width, rivals=2 if thorough else 1)
        self.sharpener = Sharpener(width)
        fine_refiners = SamplingRefiner(width, width), SamplingRefiner(width, width, denoise=thorough)
        self.refiners = nn.ModuleList([Refiner(2 * width, 2 * width), *fine_refiners])
        self.lines = Lines(width)
        self.tone_share = ToneShare()
        self.by_noise = nn.Linear(3, 3 * width, bias=False)
        self.spreaders = nn.ModuleList([Spreader(2 * width, 1), Spreader(width, 2)])
        if thorough:
            self.spreaders.append(Spreader(width, 2))
        nn.init.normal_(self.by_noise.weight, std=0.05)

    def forward(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return self.fuse(mono, color, valid, reach, cell)[:2]

    def fuse(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> Fused:
        """Colour `mono` (B, 1, H, W) from the view to its right, `color` (B, 3, H, W), where `valid` is 1.

        `reach` has one element per pixel of search range, and `cell` is the box filter that made the views.
        """
        surveyed, match = self.survey(mono, color, valid, reach)
        guides = self.settle(surveyed.eighths[:, : SURVEYED.planes], color)
        coefficients, evidence, seen = self.refine(mono, color, surveyed, guides, cell)
        return Fused(coefficients, evidence, match, GUIDES.unpack(guides).chroma, seen)

    def survey(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor) -> tuple[Surveyed, Match]:
        mono2, view2 = halve(mono), to_ycbcr(halve(color))
        mono4, match, found = transfer(self.matcher, self.judge, mono2, view2, valid, reach)
        clues = self.fill.clues(found.context, found.seen[:, 1:], found.trust)
        weight = found.tone_trust + 1e-6
        eighths = self.eighths.pack(
            clues=clues,
            tone_sums=halve(torch.cat([mono4, found.seen.detach()], 1) * weight),
            tone_weight=halve(weight),
            cues=match_cues(mono4, match, found),
            context=found.context.float(),
            drop=found.drop.expand_as(clues[:, :1]),
        )
        quarters = self.quarters.pack(features=found.features.float(), disparity=match.disparity, nudge=found.nudge)
        return Surveyed(HALVES.pack(mono=mono2, view=view2), quarters, eighths), match

    def settle(self, surveyed: Tensor, color: Tensor) -> Tensor:
        """What all bands must agree on: the tone, the colours of unseen areas, and the noise."""
        found = SURVEYED.unpack(surveyed)
        mono8 = found.cues[:, :1].detach()
        radius = squared_radius(mono8).expand_as(mono8)
        mean_mono, mean_seen = (found.tone_sums / found.tone_weight).detach().split([1, 3], 1)
        tone, changes = fit_tone(mean_mono, mean_seen, found.tone_weight * 4)  # four matched pixels to a cell
        chroma8 = self.fill(found.clues, toned(tone.tangent(mono8, radius), mono8))
        numbers = {"tone_terms": tone.terms, "tone_share": self.tone_share(tone, changes), "grain": _grain(color)}
        everywhere = {name: value.expand(-1, -1, mono8.shape[2], mono8.shape[3]) for name, value in numbers.items()}
        return GUIDES.pack(chroma=chroma8, radius=radius, **everywhere)

    def refine(
        self, mono: Tensor, color: Tensor, surveyed: Surveyed, guides: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The coefficients, the evidence, and the colour camera's view as it was fetched."""
        at2, at4 = HALVES.unpack(surveyed.halves), self.quarters.unpack(surveyed.quarters)
        at8, settled = self.eighths.unpack(surveyed.eighths), GUIDES.unpack(guides)
        tone, share, drop = Tone(_corner(settled.tone_terms)), _corner(settled.tone_share), _corner(at8.drop)
        context_bias, bias = self._noise_biases(_corner(settled.grain), cell)

        # The mono view in the colour camera's tone, and the colour view in the mono camera's spectral response.
        tangent = double(tone.tangent(halve(at2.mono), double(settled.radius)))
        gray, gray2 = toned(double(tangent), mono), toned(tangent, at2.mono)
        gray4 = halve(gray2)
        untint = tone.retinting(-1.0).detach()
        view2 = shift_rows(mix(untint, at2.view), drop)

        disparity2, seen2 = self.chooser(at4.features, at4.disparity, at4.nudge, gray2, view2)
        seen4 = halve(seen2)
        level4 = self.refiners[0](at8.context + context_bias, halve(gray4), settled.chroma, gray4, seen4)
        level4 = self.spreaders[0](level4, gray4)
        level2 = self.refiners[1](at4.features + bias, gray4, level4.chroma, gray2, seen2)
        level2 = self.spreaders[1](level2, gray2)
        features, seen = self.sharpener(level2.features, disparity2, gray2, seen2, to_ycbcr(color, untint), drop)
        level = self.refiners[2](features, gray2, level2.chroma, gray, seen)
        if len(self.spreaders) > 2:
            level = self.spreaders[2](level, gray)
        coefficients, activity = self.lines(level, mono, at2.mono, seen2[:, :1] - gray2, tone, tangent, share, cell)

        left_over = (seen[:, 1:, ::2] - level.chroma[:, :, ::2]).square()
        roughness = F.avg_pool2d(left_over, (4, 8)).sqrt() * 32
        refinement = refinement_cues(seen4, gray4, (level4, level2), coefficients, activity)
        return coefficients, torch.cat([at8.context, roughness, settled.grain.exp(), at8.cues, refinement], 1), seen

    def _noise_biases(self, grain: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """What the noise and the shrinking add to the context and to the features."""
        noise = torch.cat([grain.flatten(1), (cell[:1] * 2 - 1).expand(grain.shape[0], 1)], 1)
        return self.by_noise(noise)[..., None, None].split([2 * self.width, self.width], 1)

    def graphs(self) -> list[Graph]:
        def in_bands(planes: int, ratio: int) -> str:
            return f"bands {planes} band/{ratio} width/{ratio}" if ratio > 1 else f"bands {planes} band width"

        surveyed = {
            "halves": in_bands(HALVES.planes, 2),
            "quarters": in_bands(self.quarters.planes, 4),
            "eighths": in_bands(self.eighths.planes, 8),
        }
        rows, guides = {"rows": "bands band"}, {"guides": f"1 {GUIDES.planes} height/8 width/8"}
        results = {"coefficients": in_bands(COEFFICIENTS.planes, 1), "evidence": in_bands(self.evidence_planes, 8)}
        to_settle = {"eighths": surveyed["eighths"], "color": VIEWS["color"], "kept": "height/8"}
        to_refine = {**VIEWS, **surveyed, **guides, "cell": CELL, **rows}
        facts: dict[str, Any] = {"role": "fusion", "path": "fused", "small_nodes": True}
        return [
            Graph(
                "survey",
                _survey,
                self,
                inputs=MATCH_INPUTS | rows,
                outputs=surveyed,
                always_float=ALWAYS_FLOAT,
                **facts,
            ),
            Graph("settle", _settle, self, inputs=to_settle, outputs=guides, one_thread=True, **facts),
            Graph("refine", _refine, self, inputs=to_refine, outputs=results, **facts),
        ]


def _survey(fusion: Fusion, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, rows: Tensor) -> Outputs:
    surveyed, _ = fusion.survey(take_rows(mono, rows), take_rows(color, rows), take_rows(valid, rows), reach)
    return tuple(surveyed)


def _settle(fusion: Fusion, eighths: Tensor, color: Tensor, kept: Tensor) -> Tensor:
    stacked = eighths[:, : SURVEYED.planes].transpose(0, 1).reshape(1, SURVEYED.planes, -1, eighths.shape[3])
    return fusion.settle(take_rows(stacked, kept[None]), color)


def _refine(fusion: Fusion, mono: Tensor, color: Tensor, *inputs: Tensor) -> Outputs:
    *surveyed, guides, cell, rows = inputs
    guides = take_rows(guides, rows[:, ::UNIT] / UNIT)
    return fusion.refine(take_rows(mono, rows), take_rows(color, rows), Surveyed(*surveyed), guides, cell)[:2]


def _corner(planes: Tensor) -> Tensor:
    """The value (B, C, 1, 1) of planes that are the same everywhere."""
    return planes[:, :, :1, :1]


def transfer(
    matcher: Matcher, judge: Judge, mono2: Tensor, view2: Tensor, valid: Tensor, reach: Tensor
) -> tuple[Tensor, Match, Transfer]:
    """The mono view, the match and the matched colours, all at a quarter of the working size."""
    mono4, match = halve(mono2), matcher(mono2, view2[:, :1], reach.shape[0] // 4)
    return mono4, match, judge(mono4, torch.cat([halve(view2), F.avg_pool2d(valid, 4)], 1), match)


def match_cues(mono4: Tensor, match: Match, found: Transfer) -> Tensor:
    return halve(torch.cat([mono4, found.trust, found.in_view, match.confidence], 1))


def refinement_cues(
    seen4: Tensor, gray4: Tensor, levels: tuple[Level, Level], coefficients: Tensor, activity: Tensor
) -> Tensor:
    level4, level2 = levels
    residue = torch.cat([seen4 - torch.cat([gray4, level4.chroma], 1), level4.chroma_detail], 1).abs() * 16
    fine = F.avg_pool2d(torch.cat([activity, level2.chroma_detail.abs()], 1), 4) * 32
    # Nothing but a NaN or an infinity survives this, and the gate must hear of those.
    fine = fine + coefficients.detach().mean((2, 3), keepdim=True).sum(1, keepdim=True) * 1e-30
    return torch.cat([halve(residue), fine], 1)


def _grain(color: Tensor) -> Tensor:
    """How rough the colour view's chroma is over one pixel and over two, (B, 2, 1, 1): mostly its noise."""
    red, green, blue = color[:, :, ::8].split(1, 1)
    line = red + blue - 2 * green
    bends = (line[..., : -2 * step] + line[..., 2 * step :] - 2 * line[..., step:-step] for step in (1, 2))
    return torch.cat([(bend.abs() + 2e-3).log().mean((2, 3), keepdim=True) for bend in bends], 1) - USUAL_LOG_GRAIN
