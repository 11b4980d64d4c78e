"""What each network of the colour view is held to."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import to_ycbcr
from duolens.networks.color_view.passes import enlarge, sample
from duolens.networks.color_view.sensing.noise import Noise
from duolens.networks.layers import blur, halve
from duolens.training.color_view.optics import to_display
from duolens.training.color_view.sensors import Recording

ERROR_FLOOR = 2e-5  # 47 dB: a picture that is better than this needs no more work
PATCH = 24
LINE = 32


def display_error(light: Tensor, truth: Tensor) -> Tensor:
    """The error in sRGB. Beyond black and white it is clipped, but keeps a little of its gradient."""
    display = to_display(light)
    return torch.lerp(display.clamp(0, 1), display, 0.05) - truth


def picture_loss(error: Tensor, patches_share: float = 0.15) -> Tensor:
    """Mostly the mean PSNR. The patches' own PSNR keeps smooth areas clean, which the eye asks for."""
    patches = F.avg_pool2d(error.square().mean(1, keepdim=True), PATCH)
    whole = patches.mean((2, 3), keepdim=True)
    return torch.lerp((whole + ERROR_FLOOR).log().mean(), (patches + ERROR_FLOOR).log().mean(), patches_share)


def doubt_loss(doubt: Tensor, error: Tensor, scale: Tensor) -> Tensor:
    """Least when exp(`doubt`) is the mean squared chroma error, in the curve's units."""
    squared = F.avg_pool2d(to_ycbcr(error.detach())[:, 1:].square().mean(1, keepdim=True), 8) * scale.square()
    ratio = ((squared + 1e-4).log() - doubt).clamp_max(8)
    return (torch.where(ratio < 3, ratio.exp(), (ratio - 2) * 20.0855) - ratio).mean()


def noise_loss(noise: Noise, recording: Recording) -> Tensor:
    """The likelihood of the noise that is really there, and the error in how its means fall off."""
    error, unclipped = recording.noisy - recording.clean, recording.clean < 0.95
    variance = noise.shot * recording.clean + noise.least_read
    squared = (error.square() / variance).clamp_max(50)
    likelihood = (((variance / noise.level.square()).log() + squared) * unclipped).mean()
    with torch.no_grad():
        even = (error * variance.rsqrt()).clamp(-5, 5)
        powers = [
            F.avg_pool2d(even, box).square().mean((2, 3), True) * box[0] * box[1] + 1e-2
            for box in ((1, 1), (4, 4), (1, LINE), (LINE, 1))
        ]
    found = noise.in_blocks, noise.in_rows, noise.in_columns
    return likelihood + sum(
        F.smooth_l1_loss(log, (power / powers[0]).log() / 2, beta=0.2) for log, power in zip(found, powers[1:])
    )


def flow_loss(flow: Tensor, truth: Tensor) -> Tensor:
    """In pixels, where `truth` is not NaN. Far off is far off, however far."""
    known = ~truth.isnan().any(1, keepdim=True)
    distance = ((flow - truth.nan_to_num()).square().sum(1, keepdim=True) + 0.01).sqrt()
    return ((distance + 0.5).log() * known).mean()


def mismatch(gray: Tensor, mono: Tensor, flow: Tensor, pitch: int) -> tuple[Tensor, Tensor]:
    """At half size, without noise: the squared error of the detail that `flow` fetches, and the agreement in 0..1."""
    own, other = (halve(plane) for plane in (gray, mono))
    gain = (own.mean((2, 3), keepdim=True) + 1e-4) / (other.mean((2, 3), keepdim=True) + 1e-4)
    own, moved = (
        (own + 0.01).sqrt(),
        sample((other * gain + 0.01).sqrt(), enlarge(flow * pitch, pitch, own)),
    )
    own_mean, moved_mean = blur(blur(own)), blur(blur(moved))
    squared = (own - own_mean - moved + moved_mean).square()
    with torch.no_grad():
        detail = blur(squared) / (0.5 * blur((own - own_mean).square()) + 1.5e-4)
        agreement = (-detail - ((own_mean / moved_mean).log() / 0.4).square()).exp()
    return squared, agreement
