"""The quality gate of `fast` and `quality`."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import to_ycbcr
from duolens.networks.layers import Conv, Head, blur, conv_relu

WIDTH = 32


class Gate(nn.Module):
    """Predicts the error of each region from what fusion saw there, then judges the frame."""

    reasons = (
        "the mono image is too dark or blocked",
        "the two cameras do not show the same scene in line, or something is too near",
    )

    def __init__(self, planes: int, cues: int, *, relative: bool) -> None:
        super().__init__()
        self.cues, self.relative = cues, relative
        self.local = nn.Sequential(conv_relu(planes, WIDTH, 1), conv_relu(WIDTH, WIDTH, 3, 2), Conv(WIDTH, WIDTH, 1))
        self.error = Head(WIDTH, 1, 1, gain=0.1)
        self.grain = nn.Sequential(conv_relu(3, 16, 4, 2), conv_relu(16, 16, 4, 2), Head(16, 3, 1, gain=0.1))
        self.judge = nn.Sequential(nn.Linear(WIDTH + cues + 1, WIDTH), nn.ReLU(), nn.Linear(WIDTH, len(self.reasons)))

    def forward(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> Tensor:
        """The verdict (B, 3): the predicted chroma PSNR, then a logit per reason, where above 0 refuses the frame."""
        return self.assess(evidence, samples, cell)[0]

    def assess(self, evidence: Tensor, samples: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The verdict; the logarithm of each region's squared chroma error; and that of the error in fine detail.

        That last part is invisible at working size, so it is judged from full-size `samples` of the colour frame.
        """
        features = self.local(evidence).relu()
        log_error = (self.error(features) - 9).clamp(-16, 0)
        ycbcr = to_ycbcr(samples)
        detail = (ycbcr - blur(ycbcr)) * 24
        if self.relative:  # as a share of the chroma's own detail, so that fringes of any strength are judged alike
            base, by_width, by_area = self.grain(detail / (1 + detail.abs() / 2)).split(1, 1)
            base = base + (F.avg_pool2d(detail[:, 1:].square(), 4).sum(1, keepdim=True) + 0.003).log() + 2
        else:
            base, by_width, by_area = self.grain(detail).split(1, 1)
        log_fine_error = (base + (by_width + by_area * cell[0]) * cell[0] - 10).clamp(-16, 0)
        coarse_error, fine_error = (logarithm.exp().mean((2, 3)) for logarithm in (log_error, log_fine_error))
        levels = (evidence[:, -self.cues :].mean((2, 3)) + 1e-3).log() + 1
        summary = torch.cat([features.float().mean((2, 3)), levels, coarse_error.detach().log() + 8], 1)
        # ReLU may swallow a NaN, so one in the evidence gets its own way to the score.
        score = -4.3429 * (coarse_error + fine_error).log() + levels[:, -1:] * 1e-30
        return torch.cat([score, self.judge(summary)], 1), log_error, log_fine_error
