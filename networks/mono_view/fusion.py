"""Fusion at working size for `fast` and `quality`: match, transfer, fill, refine.

A number in a name says how many times smaller than the working size it is.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import mix, to_ycbcr
from duolens.networks.layers import double, halve
from duolens.networks.mono_view.align import Sharpener, SurfaceChooser, shift_rows
from duolens.networks.mono_view.fill import CLUES, Fill
from duolens.networks.mono_view.judge import Judge, Transfer
from duolens.networks.mono_view.lines import Lines
from duolens.networks.mono_view.matcher import Match, Matcher
from duolens.networks.mono_view.refine import Level, Refiner, SamplingRefiner, Spreader
from duolens.networks.mono_view.tone import RIDGE, Tone, ToneShare, fit_tone, squared_radius, toned
from duolens.runtime.plan.bands import Banding

# `eighths` starts with these groups of planes, which are all that `settle` reads.
SURVEYED = (CLUES, 5, 4)  # for the fill; for the tone; the first of the gate's cues
GUIDES = (2, 1, len(RIDGE), 1, 2)  # chroma, squared radius, tone terms, their share, grain


class Fused(NamedTuple):
    coefficients: Tensor  # what `Paint` needs
    evidence: Tensor  # what the gate needs
    match: Match
    coarse_chroma: Tensor
    seen: Tensor  # the colour camera's YCbCr, as fetched for each pixel


class FusionParts(nn.Module):
    """The networks that every version of the fusion has, and the steps that they all take alike."""

    evidence_ratio = 8
    cues = 12  # the planes of evidence that follow the network's own features

    def __init__(self, width: int, fine_refiner: type[Refiner], rivals: int, *, thorough: bool) -> None:
        super().__init__()
        self.width, self.evidence_planes = width, 2 * width + self.cues
        self.matcher = Matcher(width)
        self.judge = Judge(width)
        self.fill = Fill(2 * width)
        self.chooser = SurfaceChooser(width, rivals)
        self.sharpener = Sharpener(width)
        self.refiners = nn.ModuleList(
            [Refiner(2 * width, 2 * width), fine_refiner(width, width), fine_refiner(width, width, denoise=thorough)]
        )
        self.lines = Lines(width)

    def forward(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return self.fuse(mono, color, valid, reach, cell)[:2]

    def fuse(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> Fused:
        """Colour `mono` (B, 1, H, W) from the view to its right, `color` (B, 3, H, W), where `valid` is 1.

        `reach` has one element per pixel of search range, and `cell` is the box filter that made the views.
        """
        raise NotImplementedError

    def transfer(self, mono2: Tensor, view2: Tensor, valid: Tensor, reach: Tensor) -> tuple[Tensor, Match, Transfer]:
        mono4, match = halve(mono2), self.matcher(mono2, view2[:, :1], reach.shape[0] // 4)
        return mono4, match, self.judge(mono4, torch.cat([halve(view2), F.avg_pool2d(valid, 4)], 1), match)


def match_cues(mono4: Tensor, match: Match, found: Transfer) -> Tensor:
    return halve(torch.cat([mono4, found.trust, found.in_view, match.confidence], 1))


def refinement_cues(seen4: Tensor, gray4: Tensor, levels: tuple[Level, Level], lines: tuple[Tensor, Tensor]) -> Tensor:
    (level4, level2), (coefficients, activity) = levels, lines
    residue = torch.cat([seen4 - torch.cat([gray4, level4.chroma], 1), level4.chroma_detail], 1).abs() * 16
    fine = F.avg_pool2d(torch.cat([activity, level2.chroma_detail.abs()], 1), 4) * 32
    # Nothing but a NaN or an infinity survives this, and the gate must hear of those.
    fine = fine + coefficients.detach().mean((2, 3), keepdim=True).sum(1, keepdim=True) * 1e-30
    return torch.cat([halve(residue), fine], 1)


class Fusion(FusionParts):
    """Matches at a quarter of the working size, fills at an eighth, and climbs back by three doublings.

    `survey` and `refine` hold nearly all of the work, and run on bands of rows. Only `settle` needs the whole frame.
    """

    cues = FusionParts.cues + 4

    def __init__(self, width: int, *, thorough: bool = False) -> None:
        super().__init__(width, SamplingRefiner, 1 + thorough, thorough=thorough)
        self.banding = Banding(4, width + 2, sum(SURVEYED) + 2 * width + 1, sum(GUIDES))
        self.tone_share = ToneShare()
        self.by_noise = nn.Linear(3, 3 * width, bias=False)
        self.spreaders = nn.ModuleList([Spreader(2 * width, 1), Spreader(width, 2), *[Spreader(width, 2)] * thorough])
        nn.init.normal_(self.by_noise.weight, std=0.05)

    def fuse(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> Fused:
        halves, quarters, eighths, match = self.survey(mono, color, valid, reach)
        guides = self.settle(eighths[:, : sum(SURVEYED)], color)
        coefficients, evidence, seen = self.refine(mono, color, halves, quarters, eighths, guides, cell)
        return Fused(coefficients, evidence, match, guides[:, :2], seen)

    def survey(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor) -> tuple[Tensor, Tensor, Tensor, Match]:
        """Matches the views. What it found comes as planes at a half, a quarter and an eighth of the size."""
        mono2, view2 = halve(mono), to_ycbcr(halve(color))
        mono4, match, found = self.transfer(mono2, view2, valid, reach)
        clues = self.fill.clues(found.context, found.seen[:, 1:], found.trust)
        weight = found.tone_trust + 1e-6
        samples = halve(torch.cat([torch.cat([mono4, found.seen.detach()], 1) * weight, weight], 1))
        drop = found.drop.expand_as(clues[:, :1])
        return (
            torch.cat([mono2, view2], 1),
            torch.cat([found.features.float(), match.disparity, found.nudge], 1),
            torch.cat([clues, samples, match_cues(mono4, match, found), found.context.float(), drop], 1),
            match,
        )

    def settle(self, surveyed: Tensor, color: Tensor) -> Tensor:
        """What all bands must agree on: the tone, the colours of unseen areas, and the noise. See `GUIDES`."""
        clues, samples, cues = surveyed.split(list(SURVEYED), 1)
        mono8, radius = cues[:, :1].detach(), squared_radius(cues).expand_as(cues[:, :1])
        means = (samples[:, :4] / samples[:, 4:]).detach()
        tone, changes = fit_tone(means[:, :1], means[:, 1:], samples[:, 4:] * 4)
        chroma8 = self.fill(clues, toned(tone.tangent(mono8, radius), mono8))
        numbers = torch.cat([tone.terms, self.tone_share(tone, changes), _grain(color)], 1)
        return torch.cat([chroma8, radius, numbers.expand(-1, -1, mono8.shape[2], mono8.shape[3])], 1)

    def refine(
        self,
        mono: Tensor,
        color: Tensor,
        halves: Tensor,
        quarters: Tensor,
        eighths: Tensor,
        guides: Tensor,
        cell: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The coefficients, the evidence, and the colour camera's view as it was fetched."""
        mono2, view2 = halves.split([1, 3], 1)
        features, disparity4, nudge = quarters.split([self.width, 1, 1], 1)
        _, cues, context, drop = eighths.split([sum(SURVEYED[:2]), SURVEYED[2], 2 * self.width, 1], 1)
        chroma8, radius = guides[:, :2], guides[:, 2:3]
        terms, share, grain = guides[:, 3:, :1, :1].split(list(GUIDES[2:]), 1)
        tone, drop = Tone(terms), drop[:, :, :1, :1]
        noise = torch.cat([grain.flatten(1), (cell[:1] * 2 - 1).expand(grain.shape[0], 1)], 1)
        context_bias, bias = self.by_noise(noise)[..., None, None].split([2 * self.width, self.width], 1)

        tangent = double(tone.tangent(halve(mono2), double(radius)))
        gray, gray2 = toned(double(tangent), mono), toned(tangent, mono2)
        gray4 = halve(gray2)
        untint = tone.retinting(-1.0).detach()
        disparity2, seen2 = self.chooser(features, disparity4, nudge, gray2, shift_rows(mix(untint, view2), drop))
        seen4 = halve(seen2)
        level4 = self.spreaders[0](self.refiners[0](context + context_bias, halve(gray4), chroma8, gray4, seen4), gray4)
        level2 = self.spreaders[1](self.refiners[1](features + bias, gray4, level4.chroma, gray2, seen2), gray2)
        features, seen = self.sharpener(level2.features, disparity2, gray2, seen2, to_ycbcr(color, untint), drop)
        level = self.refiners[2](features, gray2, level2.chroma, gray, seen)
        if len(self.spreaders) > 2:
            level = self.spreaders[2](level, gray)

        lines = self.lines(level, mono, mono2, seen2[:, :1] - gray2, tone, tangent, share, cell)
        left_over = (seen[:, 1:, ::2] - level.chroma[:, :, ::2]).square()
        roughness = F.avg_pool2d(left_over, (4, 8)).sqrt() * 32, guides[:, -2:].exp()
        evidence = context, *roughness, cues, refinement_cues(seen4, gray4, (level4, level2), lines)
        return lines[0], torch.cat(evidence, 1), seen


def _grain(color: Tensor) -> Tensor:
    """How rough the colour view's chroma is over one pixel and over two, (B, 2, 1, 1): mostly its noise."""
    red, green, blue = color[:, :, ::8].split(1, 1)
    line = red + blue - 2 * green
    bends = (line[..., : -2 * step] + line[..., 2 * step :] - 2 * line[..., step:-step] for step in (1, 2))
    return torch.cat([(bend.abs() + 2e-3).log().mean((2, 3), keepdim=True) for bend in bends], 1) + 3.2
