"""All training images in one tensor, from which a batch of crops is a single gather."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.training.color_view.dice import Dice
from duolens.training.data import Corpus

PHOTO_SCALES = (1.0, 0.7, 0.5)
ENLARGEMENT = 1.7  # large sensors outresolve their lenses, so some images are softer than their pixels
ENLARGED_EVERY = 3
NARROWEST_PAIR = 370


class Places(NamedTuple):
    """One image for each crop, and the crop's corner in it. Each field is (B, 1, 1, 1)."""

    start: Tensor
    partner_start: Tensor  # of the view from the left; a photo is its own partner
    height: Tensor
    width: Tensor
    farthest: Tensor  # disparities; zero for a photo
    nearest: Tensor
    top: Tensor
    left: Tensor


class Atlas:
    def __init__(self, corpus: Corpus) -> None:
        self._pixels: list[Tensor] = []
        self._disparities: list[Tensor] = []
        self._length = 0
        pairs = []
        wide = [pair for pair in corpus.pairs if pair.views.shape[3] >= NARROWEST_PAIR] or corpus.pairs
        for index, pair in enumerate(wide):
            # A pair knows its left view's disparity. In a mirror that view is the right one, as the colour camera is.
            views, disparity = pair.views.flip(3), pair.disparity.flip(2)
            for scale in (1.0, ENLARGEMENT)[: 1 + (index % ENLARGED_EVERY == 0)]:
                own, partner = (_scaled(view, scale) for view in views)
                known = F.interpolate(disparity[None], own.shape[1:], mode="nearest-exact")[0] * scale
                starts = self._add(own, known), self._add(partner)
                pairs.append([*starts, *own.shape[1:], int(pair.farthest * scale), int(pair.nearest * scale)])
        photos = []
        for index, photo in enumerate(corpus.photos):
            for scale in PHOTO_SCALES + (ENLARGEMENT,) * (index % ENLARGED_EVERY == 0):
                image = _scaled(photo, scale)
                photos.append([self._add(image)] * 2 + [*image.shape[1:], 0, 0])
        views_as_photos = [[start, start, height, width, 0, 0] for start, _, height, width, _, _ in pairs]
        self._pairs, self._photos = (
            torch.tensor(rows, device=corpus.device) for rows in (pairs, photos + views_as_photos)
        )
        self._all_pixels, self._all_disparities = torch.cat(self._pixels), torch.cat(self._disparities)
        self._pixels.clear()
        self._disparities.clear()

    def _add(self, image: Tensor, disparity: Tensor | None = None) -> int:
        start = self._length
        self._pixels.append(F.pad(image.permute(1, 2, 0), (0, 1)).contiguous().view(torch.int32).flatten())
        self._disparities.append((torch.zeros_like(image[0]) if disparity is None else disparity).half().flatten())
        self._length += len(self._pixels[-1])
        return start

    def choose(self, dice: Dice, is_pair: Tensor, height: int, width: int) -> Places:
        pairs, photos = (
            table[(dice.between(0, 0.9999) * len(table)).long()[:, 0]] for table in (self._pairs, self._photos)
        )
        facts = torch.where(is_pair, pairs, photos).permute(0, 3, 1, 2).split(1, 1)
        top, left = (
            (dice.between(0, 1) * (side - crop).clamp_min(0)).long() for side, crop in zip(facts[2:4], (height, width))
        )
        return Places._make([*facts, top, left])

    def crops(self, places: Places, height: int, width: int) -> Tensor:
        """RGB (B, 3, H, W) in 0..1. Past its edges, an image is mirrored."""
        words = self._all_pixels[_indices(places, height, width)[:, 0]]
        return words[..., None].view(torch.uint8)[..., :3].permute(0, 3, 1, 2).contiguous() / 255

    def disparities(self, places: Places, height: int, width: int) -> Tensor:
        """(B, 1, H, W); NaN where it is not known."""
        return self._all_disparities[_indices(places, height, width)].float()


def _scaled(image: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return image
    resized = F.interpolate(image[None].float(), scale_factor=scale, mode="bicubic", antialias=True)
    return resized[0].round().clamp(0, 255).byte()


def _indices(places: Places, height: int, width: int) -> Tensor:
    def mirrored(steps: Tensor, length: Tensor) -> Tensor:
        return length - 1 - (steps.remainder(2 * length - 2) - (length - 1)).abs()

    device = places.start.device
    rows = mirrored(places.top + torch.arange(height, device=device)[:, None], places.height)
    return places.start + rows * places.width + mirrored(places.left + torch.arange(width, device=device), places.width)
