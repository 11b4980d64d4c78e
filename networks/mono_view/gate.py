"""The quality gate of `fast` and `quality`."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import to_ycbcr
from duolens.networks.layers import Conv, Head, ImageConv, blur, conv_relu, halve

WIDTH = 32
FILTERS = 16
HEADS = 4
DECIBELS_PER_NEPER = 4.3429  # 10 / ln 10: graphs have only the natural logarithm


class Assessment(NamedTuple):
    """A verdict, and the logarithms of the squared chroma errors that it rests on."""

    verdict: Tensor  # (B, 3): the predicted chroma PSNR, then a logit per reason, where above 0 refuses the frame
    coarse: Tensor | None = None  # for each region
    fine: Tensor | None = None  # likewise, of what is finer than two working pixels
    sampled: Tensor | None = None  # that fine error, for each 8×8 block of the samples


class Assessor(nn.Module):
    reasons: tuple[str, ...]

    def forward(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Tensor:
        return self.assess(evidence, samples, cell).verdict

    def assess(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Assessment:
        """`evidence` is fusion's, `samples` are full-size patches of the colour frame, and `cell[0]` is 1 / ratio."""
        raise NotImplementedError


def score(squared_error: Tensor) -> Tensor:
    return -DECIBELS_PER_NEPER * squared_error.log()


class Grain(nn.Module):
    """Judges the error in chroma's finest detail, which is invisible at working size, from full-size samples.

    One block cannot tell noise from false colour, so each is judged against what all say about the camera.
    """

    traits = WIDTH + 3

    def __init__(self) -> None:
        super().__init__()
        self.filters = ImageConv(3, FILTERS, 4, 2)
        self.describe = conv_relu(FILTERS + 2, WIDTH, 1)
        self.attend = Head(WIDTH, HEADS, 1, gain=0.3)
        self.camera = nn.Linear(WIDTH + 2, WIDTH)
        self.body = nn.Sequential(nn.ReLU(), conv_relu(WIDTH, WIDTH, 1))
        self.error = Head(WIDTH, 1, 1, gain=0.1)

    def forward(self, samples: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of each 8×8 block's squared error; and the frame's traits, first the logarithm of its mean."""
        ycbcr, count = to_ycbcr(samples), samples.shape[0]
        detail = (ycbcr - blur(ycbcr)) * 24
        responses = [self.filters(detail).square(), halve(detail[:, 1:].square().sum(1, keepdim=True))]
        energies = (F.avg_pool2d(torch.cat(responses, 1), 4) + 0.003).log()
        brightness = (F.avg_pool2d(ycbcr[:, :1], 8) + 0.02).log() + 1
        blocks = self.describe(torch.cat([energies / 2, brightness], 1)).float()
        attention = self.attend(blocks).flatten(2).softmax(2)[..., None]
        pooled = (blocks.reshape(count, HEADS, WIDTH // HEADS, -1) @ attention).flatten(1)
        share = cell[:1].reshape(-1, 1)
        sizes = torch.cat([share * 4 - 2, share.log() + 0.7], 1)
        features = self.body(blocks + self.camera(torch.cat([pooled, sizes], 1))[..., None, None])
        log_error = (self.error(features) + energies[:, -1:] * 0.7 - 8.5).clamp(-16, 0)
        return log_error, torch.cat([mean_error(log_error).log(), features.float().mean((2, 3)), sizes], 1)


def mean_error(logarithms: Tensor) -> Tensor:
    return logarithms.exp().mean((2, 3))


class RegionGate(Assessor):
    """Predicts the error of each region from what fusion saw there, then judges the frame."""

    reasons = (
        "the mono image is too dark or blocked",
        "the two cameras do not show the same scene in line, or something is too near",
    )

    def __init__(self, cues: int) -> None:
        super().__init__()
        self.cues = cues
        self.judge = nn.Sequential(nn.Linear(WIDTH + cues + 1, WIDTH), nn.ReLU(), nn.Linear(WIDTH, len(self.reasons)))

    def verdict(self, evidence: Tensor, features: Tensor, coarse_error: Tensor, fine_error: Tensor) -> Tensor:
        levels = (evidence[:, -self.cues :].mean((2, 3)) + 1e-3).log() + 1
        summary = torch.cat([features.float().mean((2, 3)), levels, coarse_error.detach().log() + 8], 1)
        # ReLU may swallow a NaN, so one in the evidence gets its own way to the score.
        return torch.cat([score(coarse_error + fine_error) + levels[:, -1:] * 1e-30, self.judge(summary)], 1)


class Gate(RegionGate):
    """The samples tell what kind of fine detail the frame has, and the evidence tells how much of it there is."""

    def __init__(self, planes: int, cues: int) -> None:
        super().__init__(cues)
        self.grain = Grain()
        self.look = Conv(planes, WIDTH, 1)
        self.by_traits = nn.Linear(Grain.traits, WIDTH)
        self.local = nn.Sequential(nn.ReLU(), conv_relu(WIDTH, WIDTH, 3, 2), conv_relu(WIDTH, WIDTH, 1))
        self.error = Head(WIDTH, 2, 1, gain=0.1)
        self.sampled_share = nn.Parameter(torch.tensor(0.4))

    def assess(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Assessment:
        sampled, traits = self.grain(samples, cell)
        bias = self.by_traits(torch.cat([traits[:, :1] + 9, traits[:, 1:]], 1) * 0.3)
        features = self.local(self.look(evidence) + bias[..., None, None])
        errors = (self.error(features) - 9).clamp(-16, 0)
        coarse_error, fine_error = mean_error(errors).split(1, 1)
        fine_error = fine_error * ((traits[:, :1] - fine_error.log()) * self.sampled_share).exp()
        verdict = self.verdict(evidence, features, coarse_error, fine_error)
        return Assessment(verdict, errors[:, :1], errors[:, 1:], sampled)
