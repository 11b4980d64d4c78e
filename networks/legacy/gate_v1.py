"""The gates in checkpoints of formats 1 and 2."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import to_ycbcr
from duolens.networks.layers import Conv, Head, blur, conv_relu
from duolens.networks.mono_view.gate import WIDTH, Assessment, RegionGate, mean_error
from duolens.networks.paper.colorize import SymmetryGate


class GateV1(RegionGate):
    def __init__(self, planes: int, cues: int) -> None:
        super().__init__(cues)
        self.local = nn.Sequential(conv_relu(planes, WIDTH, 1), conv_relu(WIDTH, WIDTH, 3, 2), Conv(WIDTH, WIDTH, 1))
        self.error = Head(WIDTH, 1, 1, gain=0.1)
        self.grain = nn.Sequential(conv_relu(3, 16, 4, 2), conv_relu(16, 16, 4, 2), Head(16, 3, 1, gain=0.1))

    def assess(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Assessment:
        features = self.local(evidence).relu()
        coarse = (self.error(features) - 9).clamp(-16, 0)
        ycbcr = to_ycbcr(samples)
        base, by_width, by_area = self.grain((ycbcr - blur(ycbcr)) * 24).split(1, 1)
        share = cell[:1].reshape(-1, 1, 1, 1)
        sampled = (base + (by_width + by_area * share) * share - 10).clamp(-16, 0)
        verdict = self.verdict(evidence, features, mean_error(coarse), mean_error(sampled))
        return Assessment(verdict, coarse, sampled=F.avg_pool2d(sampled.exp(), 2).log())


class SymmetryGateV1(SymmetryGate):
    """Its score leaves out the error of fine detail."""

    def __init__(self) -> None:
        super().__init__()
        del self.grain

    def assess(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Assessment:
        return Assessment(self.coarse_verdict(evidence))
