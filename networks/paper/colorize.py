"""Colourization at 1/5 size, and the two checks of its quality: Dong & Li, sections 4.1 and 5."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from duolens.networks.color import to_ycbcr
from duolens.networks.graph import Graph, working
from duolens.networks.layers import blur, positions
from duolens.networks.mono_view.gate import DECIBELS_PER_NEPER, Assessment, Assessor, Grain, mean_error, score
from duolens.networks.mono_view.graphs import fusion_graph
from duolens.networks.mono_view.matcher import row_correlation
from duolens.networks.paper.prior import prior_violation
from duolens.networks.paper.propagation import propagate
from duolens.networks.paper.resnet import resnet

CONFIDENT = 0.75
PRIOR_LIMIT = 10
MOST_VIOLATED_SHARE = 0.3
USUAL_PSNR, USUAL_SYMMETRY_PSNR, LEAST_SYMMETRY_PSNR = 35, 38, 33


class Colorizer(nn.Module):
    evidence_planes = 2

    def __init__(self) -> None:
        super().__init__()
        self.similarity = resnet(1)

    def describe(self, mono: Tensor, luma: Tensor) -> tuple[Tensor, Tensor]:
        """The unit feature vectors of both views, by the same weights."""
        features = self.similarity(torch.cat([mono, luma]) * 4 - 2).float()
        features = features * ((features * features).sum(1, keepdim=True) + 1e-6).rsqrt()
        return features[: mono.shape[0]], features[mono.shape[0] :]

    def forward(self, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Chroma for `mono`; and as evidence, J^MD and the squared error of colourizing the other way."""
        view, span = to_ycbcr(color), reach.shape[0]
        luma, chroma = view.split([1, 2], 1)
        own, other = self.describe(mono, luma)
        other = other * valid
        similarity = row_correlation(own, other, span)
        best = similarity.argmax(3)[:, None].float()
        source = (positions(mono.shape[3], mono) + best - positions(span, mono)[-1]).clamp_min(0)
        matched = chroma.gather(3, source.long().expand_as(chroma))
        reverse = row_correlation(other.flip(3), own.flip(3), span).amax(3).flip(2)
        known = (torch.stack([similarity.amax(3), reverse], 1) >= CONFIDENT).float()

        def planes(pairs: Tensor) -> Tensor:
            return pairs.reshape(-1, 1, mono.shape[2], mono.shape[3])

        # Both directions and both chroma planes go through one solver.
        guides, known = (planes(torch.stack([x, x], 2)) for x in (torch.cat([mono, luma], 1), known))
        filled = propagate(guides, planes(torch.cat([matched, chroma], 1)), known)
        colorized, symmetric = filled.reshape(-1, 4, mono.shape[2], mono.shape[3]).split(2, 1)
        symmetry_error = (symmetric - chroma).square().mean(1, keepdim=True)
        return colorized, torch.cat([prior_violation(blur(view), span), symmetry_error], 1) * valid

    def graphs(self) -> list[Graph]:
        return [fusion_graph(self, 2, working(self.evidence_planes))]


class SymmetryGate(Assessor):
    """The paper's two thresholds, and the line from symmetry PSNR to true PSNR, are fitted to training data.

    The symmetry error is taken at 1/5 size, so the score adds that of finer detail.
    """

    reasons = (
        "the scene breaks the gray-colour prior: equal grays have different colours",
        "colourizing in the opposite direction failed, so too much is occluded or unmatched",
    )

    def __init__(self) -> None:
        super().__init__()
        self.grain = Grain()
        self.slopes = nn.Parameter(torch.ones(3))
        self.offsets = nn.Parameter(torch.zeros(3))

    def assess(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Assessment:
        coarse_score, logits = self.coarse_verdict(evidence).split([1, len(self.reasons)], 1)
        sampled = self.grain(samples, cell)[0]
        predicted = score((coarse_score / -DECIBELS_PER_NEPER).exp() + mean_error(sampled))
        return Assessment(torch.cat([predicted, logits], 1), sampled=sampled)

    def coarse_verdict(self, evidence: Tensor) -> Tensor:
        """Each value is a learned line in one measure, which is centred on where the fit starts."""
        violation, symmetry_error = evidence.split(1, 1)
        share = (violation > PRIOR_LIMIT).float().mean((2, 3))
        decibels = score(symmetry_error.mean((2, 3)) + 1e-5)
        measures = [decibels - USUAL_SYMMETRY_PSNR, (share - MOST_VIOLATED_SHARE) * 20, LEAST_SYMMETRY_PSNR - decibels]
        lines = torch.cat(measures, 1) * self.slopes + self.offsets * 5
        return torch.cat([lines[:, :1] + USUAL_PSNR, lines[:, 1:]], 1)
