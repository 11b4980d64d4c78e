"""The networks that make one frame in the colour view, and the way from one to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color_view.align import Inspector, Refiner, Search
from duolens.networks.color_view.curve import Levels
from duolens.networks.color_view.picture.bands import Bands
from duolens.networks.color_view.picture.denoise import DeepDenoiser, GuidedDenoiser, LightDenoiser
from duolens.networks.color_view.picture.pyramid import BoundedLag, LocalTone
from duolens.networks.color_view.sensing.noise import Noise, NoiseMeter
from duolens.networks.layers import overall
from duolens.runtime.model.color_view import MAP_RATIO

Count = Annotated[int, Field(ge=1, le=128)]  # bounded, because a checkpoint's metadata is not trusted
LARGEST_TRAINED_PITCH = 3
LEFT_POWER = 4
WORKING_KNEE = 0.1  # of the frame's level


@dataclass(frozen=True)
class ColorArchitecture:
    working_pixels: Annotated[int, Field(ge=1000)]  # the most that alignment works on
    match_width: Count
    refine_width: Count
    refinements: Annotated[int, Field(ge=1, le=4)]
    bands: Annotated[int, Field(ge=16, le=128)]
    width: Count
    is_deep: bool
    bands_overlap: bool = False
    bounds_lag: bool = False
    tone_is_local: bool = False
    luma_guides_chroma: bool = False  # a deep denoiser always lets it


FAST = ColorArchitecture(
    45_000,
    match_width=16,
    refine_width=16,
    refinements=1,
    bands=16,
    width=32,
    is_deep=False,
    bands_overlap=True,
    bounds_lag=True,
    tone_is_local=True,
    luma_guides_chroma=True,
)
QUALITY = ColorArchitecture(
    125_000,
    match_width=32,
    refine_width=48,
    refinements=2,
    bands=32,
    width=64,
    is_deep=True,
    bounds_lag=True,
    tone_is_local=True,
)


class ColorFusion(nn.Module):
    def __init__(self, architecture: ColorArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.noise = NoiseMeter()
        self.search = Search(architecture.match_width)
        self.refiners = nn.ModuleList(Refiner(architecture.refine_width) for _ in range(architecture.refinements))
        self.inspector = Inspector(architecture.refine_width)
        bands = Bands(architecture.bands, overlap=architecture.bands_overlap)
        tone = nn.Sequential(
            BoundedLag() if architecture.bounds_lag else nn.Identity(),
            LocalTone() if architecture.tone_is_local else nn.Identity(),
        )
        light = GuidedDenoiser if architecture.luma_guides_chroma else LightDenoiser
        self.denoiser = (DeepDenoiser if architecture.is_deep else light)(bands, architecture.width, tone)


def working_view(small: Tensor, gain: Tensor, level: Tensor) -> Tensor:
    """Shrunk planes of light as alignment sees them: balanced, in a root curve, and about one on average."""
    light = small * (gain / level)
    return light * (light.abs() + WORKING_KNEE).rsqrt()


def _log(x: Tensor) -> Tensor:
    return (x + 1e-4).log() / 4


def align_conditions(color: Noise, mono: Noise, levels: Levels, pitch: Tensor) -> Tensor:
    """What a refiner is told of the whole frame."""
    contrast = levels.encode(color.level).log() - 2
    variances = _log(color.relative_variance()) + 1, _log(mono.relative_variance()) + 1
    return torch.cat([*variances, contrast, pitch.clamp_max(LARGEST_TRAINED_PITCH).log().expand_as(contrast)], 1)


def denoise_conditions(
    color: Noise, mono: Noise, levels: Levels, kind: Tensor, left: Tensor, uses_mono: Tensor
) -> Tensor:
    """What the denoiser is told of the whole frame. `left` is the share of noise that earlier frames have left."""
    of_color = [
        _log(color.shot * levels.scale.square()),
        _log(levels.knee / color.level),
        levels.encode(color.level).log() - 2,
        (levels.red / levels.green).log(),
        (levels.blue / levels.green).log(),
        color.in_blocks,
        color.in_rows,
        color.in_columns,
        left.log(),
    ]
    mono_noise = _log(mono.relative_variance() * levels.encode(color.level).square())
    of_mono = torch.cat([torch.ones_like(mono_noise), mono_noise, mono.in_blocks, mono.in_rows, mono.in_columns], 1)
    return torch.cat([*of_color, kind, of_mono * uses_mono], 1)


def on_map(planes: Tensor, pitch: int, size: Sequence[int]) -> Tensor:
    """Planes of this `pitch` at an eighth of the full size, cut to `size`."""
    whole = [side * 2 * pitch // MAP_RATIO for side in planes.shape[2:]]
    return F.interpolate(planes, whole, mode="bilinear")[:, :, : size[0], : size[1]]


def frame_left(left: Tensor) -> Tensor:
    """The share of noise that the curve and the denoiser take the whole frame to have left.

    It leans to the noisiest places: a denoiser copes with a cleaner place, but takes more noise for detail.
    """
    return overall(left**LEFT_POWER) ** (1 / LEFT_POWER)


def denoise_maps(trust: Tensor, color_left: Tensor, mono_left: Tensor, uses_mono: Tensor) -> Tensor:
    """What the denoiser is told of each place: the trust, and where earlier frames have left more noise or less."""
    color, mono = ((left / frame_left(left)).log() / 2 for left in (color_left, mono_left))
    return torch.cat([trust * uses_mono, color, mono * uses_mono], 1)
