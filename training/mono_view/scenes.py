"""Stereo scenes with known disparity, made on the training device."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.layers import smooth
from duolens.training.data import Corpus, at_least, crop
from duolens.training.draws import below, between, chance, per_image, pick, recolor

REAL_SHARE = 0.45


class Scenes(NamedTuple):
    left: Tensor  # (B, 3, H, W) in 0..1
    right: Tensor
    disparity: Tensor  # (B, 1, H, W) of the left view; NaN where it is not known


def draw_scenes(corpus: Corpus, count: int, height: int, width: int, reach: int) -> Scenes:
    """A mix of real and layered scenes, with disparities mostly under `reach` pixels."""
    views, disparities = [], []
    for _ in range(count):
        both, disparity = (_real if chance(REAL_SHARE) else _layered)(corpus, height, width, reach)
        if chance(0.3):
            both, disparity = both.flip(-2), disparity.flip(-2)
        views.append(recolor(both))
        disparities.append(disparity)
    left, right = torch.stack(views, 1)
    return Scenes(left, right, torch.stack(disparities))


def _real(corpus: Corpus, height: int, width: int, reach: int) -> tuple[Tensor, Tensor]:
    """A crop of a real pair. Cropping the views at different columns moves the whole scene nearer or farther."""
    pair = pick([pair for pair in corpus.pairs if pair.views.shape[3] >= width] or corpus.pairs)
    views, disparity = at_least(pair.views, height, width), at_least(pair.disparity, height, width)
    top, spare = below(views.shape[2] - height + 1), views.shape[3] - width
    shift = min(between(-pair.farthest, 0.15 * reach), reach - pair.nearest)
    shift = round(max(-spare, -pair.farthest, min(shift, spare)))
    column = max(0, -shift) + below(spare - abs(shift) + 1)
    rows, columns = slice(top, top + height), slice(column, column + width)
    both = torch.stack([views[0, :, rows, columns], views[1, :, rows, column + shift : column + shift + width]])
    return both / 255, disparity[:, rows, columns] + shift


def _layered(corpus: Corpus, height: int, width: int, reach: int) -> tuple[Tensor, Tensor]:
    """Cut-outs of photos as tilted planes in front of another photo."""
    layers, canvas = 2 + below(3), width + reach
    photos = torch.stack([_texture(corpus, height, canvas) for _ in range(layers)]) / 255
    outlines = [_silhouette(photo) if chance(0.4) else _blobs(height, canvas, photo.device) for photo in photos[1:]]
    for photo in photos:
        if chance(0.15):  # a thing of one colour, with the photo for its shading
            photo.copy_((photo.mean(0) * between(0.2, 0.75) + 0.25) * (torch.rand_like(photo[:, :1, :1]) * 0.8 + 0.2))
    cutouts = torch.cat([photos, torch.cat([torch.ones_like(outlines[0]), *outlines])], 1)

    nearest = reach * between(0.2, 0.95) ** 2
    centre = (per_image(photos, between(0, 0.7), 1) * nearest).sort(0).values
    tilt_x, tilt_y = (per_image(photos, -1, 1) ** 3 * limit for limit in (0.1, 0.2))
    x = torch.arange(width, device=photos.device)
    y = torch.arange(height, device=photos.device)[:, None]
    at_left_edge = centre + tilt_y * (y - height / 2) - tilt_x * width / 2
    disparities = (at_left_edge + tilt_x * x).clamp(0, reach)
    source = x + ((at_left_edge + tilt_x * x) / (1 - tilt_x)).clamp(0, reach - 1)
    before, after = (cutouts.gather(3, (source.long() + step).expand(-1, 4, -1, -1)) for step in (0, 1))
    placed = torch.stack([cutouts[..., :width], before.lerp_(after, source.frac())], 1)

    views, disparity = placed[0, :, :3], disparities[0]
    for layer, layer_disparity in zip(placed[1:], disparities[1:]):
        views = torch.lerp(views, layer[:, :3], layer[:, 3:])
        disparity = torch.where(layer[0, 3:] > 0.5, layer_disparity, disparity)
    return views, disparity


def _texture(corpus: Corpus, height: int, width: int) -> Tensor:
    photo = pick(corpus.photos) if chance(0.7) else pick(corpus.pairs).views[0]
    zoom = max(1.0, height / photo.shape[1], width / photo.shape[2]) * (between(1, 3) if chance(0.3) else 1)
    patch = crop(photo, int(height / zoom), int(width / zoom)).float()
    return patch if zoom == 1 else F.interpolate(patch[None], (height, width), mode="bilinear")[0]


def _silhouette(photo: Tensor) -> Tensor:
    """The parts of `photo` that lean toward one colour. As with real things, their outline follows its edges."""
    leaning = torch.randn(1, 3, 1, 1, device=photo.device)
    field = smooth((F.avg_pool2d(photo[None], pick([2, 4])) * leaning).sum(1, keepdim=True))
    field = (field - field[..., ::4, ::4].quantile(between(0.55, 0.85))) / (field.std() + 1e-4)
    return (F.interpolate(field, photo.shape[1:], mode="bilinear") * 12 + 0.5).clamp_(0, 1)


def _blobs(height: int, width: int, device: torch.device) -> Tensor:
    """Blobs, or the thin strips between two levels of the same random field."""
    field = torch.randn(1, 1, 2 + below(4), 3 + below(8), device=device)
    field = F.interpolate(field, (height // 8, width // 8), mode="bicubic")
    field = F.interpolate(field, (height, width), mode="bilinear")
    inside = between(0.03, 0.2) - (field - 0.5).abs() if chance(0.25) else field - between(0.2, 0.9)
    return (inside * 60 + 0.5).clamp_(0, 1)
