"""Moves between full size and working size."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional as F

from duolens.networks.layers import smooth, stretch


def shrink(image: Tensor, cell: Tensor, multiple: int) -> Tensor:
    """Means over boxes of len(`cell`) pixels a side. Edges repeat until the result's sides divide by `multiple`.

    A `multiple` of 1 is for images that already divide into boxes.
    """
    batch, channels, height, width = image.shape
    ratio = cell.shape[0]
    block = ratio * multiple
    rows, columns = (height + block - 1) // block * multiple, (width + block - 1) // block * multiple
    if multiple > 1:
        image = F.pad(image, (0, columns * ratio - width, 0, rows * ratio - height), mode="replicate")
    image = image.reshape(batch * channels, rows, ratio, -1).sum(2).reshape(-1, ratio)
    return (image @ (cell * cell)[:, None]).reshape(batch, channels, rows, columns)


def spread_mosaic(raw: Tensor, sites: Tensor) -> Tensor:
    """RGB from a mosaic (B, 1, H, W) by a tent filter. `sites` (3, 2, 2) is each site's share of each colour."""
    batch, _, height, width = raw.shape
    quads = raw.reshape(batch, 1, height // 2, 2, width // 2, 2)
    planes = (quads * sites[None, :, None, :, None]).reshape(batch, 3, height, width)
    return smooth(planes, "reflect") * 4


def enlarge(planes: Tensor, cell: Tensor, like: Tensor) -> Tensor:
    """The reverse of `shrink`, to the size of `like`."""
    planes = stretch(planes, planes.shape[2] * cell.shape[0], planes.shape[3] * cell.shape[0])
    return planes[:, :, : like.shape[2], : like.shape[3]]
