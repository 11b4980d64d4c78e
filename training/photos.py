"""Tasks that learn from photos alone: demosaicking and the fallback."""

from __future__ import annotations

import torch
from torch import Tensor

from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.layers import mosaic, smooth
from duolens.networks.mono_view.restore import Fallback
from duolens.networks.paper.demosaic import TwoStageDemosaic
from duolens.training.color_view.atlas import Atlas
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.optics import centred, mix_colors, read_at
from duolens.training.color_view.scenes import draw_palette
from duolens.training.data import Corpus, crop
from duolens.training.draws import add_noise, per_image, quantize
from duolens.training.loop import StaticTask
from duolens.training.losses import mean_psnr, root_error

SOFT_CHROMA_SHARE = 0.25
LONGEST_STRETCH = 10
GPU_BATCH_SCALE = 10


class PhotoTask(StaticTask):
    def __init__(self, network: torch.nn.Module, corpus: Corpus, atlas: Atlas) -> None:
        super().__init__(network)
        self.corpus, self._atlas = corpus, atlas
        self.batch_scale = GPU_BATCH_SCALE if corpus.device.type == "cuda" else 1

    def patches(self, count: int, side: int) -> Tensor:
        """Turned, mirrored and recoloured crops. Flat ones teach little, so the busier of two is taken."""
        atlas, dice = self._atlas, Dice(count, self.corpus.device)
        first, second = (atlas.crops(atlas.choose(dice, dice.chance(0), side, side), side, side) for _ in range(2))
        patches = torch.where(_detail(first) > _detail(second), first, second)
        for axis in (2, 3):
            patches = dice.sometimes(0.5, patches.flip(axis), patches)
        return quantize(mix_colors(draw_palette(dice), dice.sometimes(0.5, patches.mT, patches)).contiguous())


def _detail(images: Tensor) -> Tensor:
    return images.diff().abs().mean((1, 2, 3), keepdim=True)


def with_soft_chroma(images: Tensor) -> Tensor:
    """Some of `images` as sharp lenses see scenes of little coloured detail: crisper in luma, softer in chroma."""
    ycbcr = to_ycbcr(images)
    soft = smooth(ycbcr)
    luma = ycbcr[:, :1].lerp(soft[:, :1], per_image(images, -0.7, 0))
    changed = quantize(to_rgb(torch.cat([luma, smooth(soft[:, 1:]) * per_image(images, 0.5, 1)], 1)))
    return torch.where(per_image(images, 0, 1) < SOFT_CHROMA_SHARE, changed, images)


def validation_photos(corpus: Corpus, side: int = 256) -> list[Tensor]:
    return [crop(photo, side, side)[None].float() / 255 for photo in corpus.held_out.photos]


class DemosaicTask(PhotoTask):
    def loss(self) -> Tensor:
        truth = with_soft_chroma(self.patches(10 * self.batch_scale, 64))
        return root_error(self.network(mosaic(truth)), truth, border_weight=0.3)

    def validate(self) -> float:
        inner = (..., slice(10, -10), slice(10, -10))
        return mean_psnr((self.network(mosaic(p))[inner], p[inner]) for p in validation_photos(self.corpus))


class TwoStageDemosaicTask(DemosaicTask):
    """Tan's loss covers both stages."""

    network: TwoStageDemosaic

    def loss(self) -> Tensor:
        truth = with_soft_chroma(self.patches(10 * self.batch_scale, 40))
        green, rgb = self.network.stages(mosaic(truth))
        return root_error(rgb, truth, border_weight=0.3) + 0.2 * root_error(green, truth[:, 1:2], border_weight=0.3)


class PublishedDemosaicTask(TwoStageDemosaicTask):
    """Tan section 2.3 to the letter."""

    def loss(self) -> Tensor:
        truth = self.patches(128, 50)
        green, rgb = self.network.stages(mosaic(truth))
        return ((green - truth[:, 1:2]).square().sum() + (rgb - truth).square().sum()) / (2 * len(truth))

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), 2e-4)

    def rate_factor(self, progress: float) -> float:
        return 1.0 if progress < 0.5 else 0.5


def _stretched(images: Tensor) -> Tensor:
    """`images`, enlarged along one side or both: a large sensor outresolves its lens, and motion blurs one way."""
    dice = Dice(len(images), images.device)
    x, y = (
        places / dice.sometimes(0.6, dice.log_between(1, LONGEST_STRETCH), 1.0)
        for places in centred(images.shape[2], images.shape[3], images)
    )
    return quantize(read_at(images, x, y))


class FallbackTask(PhotoTask):
    network: Fallback

    def loss(self) -> Tensor:
        sharp, to_stretch = (self.patches(count * self.batch_scale, 64) for count in (10, 6))
        truth = torch.cat([sharp, _stretched(to_stretch)])
        noisy = add_noise(truth, per_image(truth, -0.01, 0.09).clamp_min(0))
        return root_error(self.network.bayer(mosaic(noisy)), truth) + root_error(self.network.rgb(noisy), truth)

    def validate(self) -> float:
        photos = validation_photos(self.corpus)
        shots = [(add_noise(photo, 0.05), photo) for photo in (*photos, *map(_stretched, photos[::2]))]
        from_bayer = mean_psnr((self.network.bayer(mosaic(noisy)), truth) for noisy, truth in shots)
        return (from_bayer + mean_psnr((self.network.rgb(noisy), truth) for noisy, truth in shots)) / 2
