"""Tasks that learn from photos alone: demosaicking and the fallback."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.layers import mosaic, smooth
from duolens.networks.mono_view.restore import Fallback
from duolens.networks.paper.demosaic import TwoStageDemosaic
from duolens.training.data import Corpus, crop
from duolens.training.draws import add_noise, between, chance, per_image, pick, quantize, recolor
from duolens.training.loop import Task
from duolens.training.losses import mean_psnr, root_error

SOFT_CHROMA_SHARE = 0.25
LONGEST_STRETCH = 10


def patches(corpus: Corpus, count: int, side: int) -> Tensor:
    """Turned, mirrored and recoloured crops. Flat ones teach little, so the busier of two is taken."""
    batch = []
    for _ in range(count * corpus.batch_scale):
        photo = pick(corpus.photos)
        options = [crop(photo, side, side).float() / 255 for _ in range(2)]
        patch = max(options, key=lambda option: option.diff().abs().mean().item())
        patch = patch.flip([axis for axis in (1, 2) if chance(0.5)])
        batch.append(recolor((patch.mT if chance(0.5) else patch).contiguous()))
    return quantize(torch.stack(batch))


def with_soft_chroma(images: Tensor) -> Tensor:
    """Some of `images` as sharp lenses see scenes of little coloured detail: crisper in luma, softer in chroma."""
    ycbcr = to_ycbcr(images)
    soft = smooth(ycbcr)
    luma = ycbcr[:, :1].lerp(soft[:, :1], per_image(images, -0.7, 0))
    changed = quantize(to_rgb(torch.cat([luma, smooth(soft[:, 1:]) * per_image(images, 0.5, 1)], 1)))
    return torch.where(per_image(images, 0, 1) < SOFT_CHROMA_SHARE, changed, images)


def validation_photos(corpus: Corpus, side: int = 256) -> list[Tensor]:
    return [crop(photo, side, side)[None].float() / 255 for photo in corpus.held_out.photos]


class DemosaicTask(Task):
    def __init__(self, network: torch.nn.Module, corpus: Corpus) -> None:
        super().__init__(network)
        self.corpus = corpus

    def loss(self) -> Tensor:
        truth = with_soft_chroma(patches(self.corpus, 10, 64))
        return root_error(self.network(mosaic(truth)), truth, border_weight=0.3)

    def validate(self) -> float:
        inner = (..., slice(10, -10), slice(10, -10))
        return mean_psnr((self.network(mosaic(p))[inner], p[inner]) for p in validation_photos(self.corpus))


class TwoStageDemosaicTask(DemosaicTask):
    """Tan's loss covers both stages."""

    network: TwoStageDemosaic

    def loss(self) -> Tensor:
        truth = with_soft_chroma(patches(self.corpus, 10, 40))
        green, rgb = self.network.stages(mosaic(truth))
        return root_error(rgb, truth, border_weight=0.3) + 0.2 * root_error(green, truth[:, 1:2], border_weight=0.3)


class PublishedDemosaicTask(TwoStageDemosaicTask):
    """Tan section 2.3 to the letter."""

    def loss(self) -> Tensor:
        truth = patches(self.corpus, 128, 50)
        green, rgb = self.network.stages(mosaic(truth))
        return ((green - truth[:, 1:2]).square().sum() + (rgb - truth).square().sum()) / (2 * len(truth))

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), 2e-4)

    def rate_factor(self, progress: float) -> float:
        return 1.0 if progress < 0.5 else 0.5


def _stretched(images: Tensor) -> Tensor:
    """`images`, enlarged along one side or both: a large sensor outresolves its lens, and motion blurs one way."""
    factors = [LONGEST_STRETCH ** between(0, 1) if chance(0.6) else 1.0 for _ in range(2)]
    height, width = images.shape[2:]
    shown = images[:, :, : round(height / factors[0]), : round(width / factors[1])]
    return quantize(F.interpolate(shown, (height, width), mode="bicubic"))


class FallbackTask(Task):
    network: Fallback

    def __init__(self, network: Fallback, corpus: Corpus) -> None:
        super().__init__(network)
        self.corpus = corpus

    def loss(self) -> Tensor:
        truth = torch.cat([patches(self.corpus, 10, 64), _stretched(patches(self.corpus, 6, 64))])
        noisy = add_noise(truth, per_image(truth, -0.01, 0.09).clamp_min(0))
        return root_error(self.network.bayer(mosaic(noisy)), truth) + root_error(self.network.rgb(noisy), truth)

    def validate(self) -> float:
        photos = validation_photos(self.corpus)
        shots = [(add_noise(photo, 0.05), photo) for photo in (*photos, *map(_stretched, photos[::2]))]
        from_bayer = mean_psnr((self.network.bayer(mosaic(noisy)), truth) for noisy, truth in shots)
        return (from_bayer + mean_psnr((self.network.rgb(noisy), truth) for noisy, truth in shots)) / 2
