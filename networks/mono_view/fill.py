"""Colours the pixels that have no trusted match from similar ones that do."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.layers import Head, halve, positions
from duolens.networks.mono_view.matcher import geodesic_affinities, spread

EMBEDDING = 12
CLUES = EMBEDDING + 7


class Fill(nn.Module):
    """Every result is a weighted mean of colours that the camera saw; none is made up."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = Head(width, EMBEDDING + 4, gain=0.3)
        self.gray_weight = nn.Parameter(torch.tensor(0.5))

    def clues(self, features: Tensor, chroma: Tensor, trust: Tensor) -> Tensor:
        """What `forward` needs, at the size of `features`, from matched `chroma` and `trust` at twice that size."""
        return torch.cat([self.head(features), halve(torch.cat([chroma * trust, trust + 1e-5], 1))], 1)

    def forward(self, clues: Tensor, gray: Tensor) -> Tensor:
        embedding, edges, locality, reliance, known = clues.split([EMBEDDING, 2, 1, 1, 3], 1)
        embedding = torch.cat([embedding, gray * (self.gray_weight * 16)], 1)
        far = _look_alikes(embedding, torch.sigmoid(locality - 2) * 0.05, known)
        near = spread(known.permute(0, 2, 3, 1), geodesic_affinities(edges + 1.5)).permute(0, 3, 1, 2)
        prior = torch.sigmoid(reliance - 3)
        return (near[:, :2] + prior * far) / (near[:, 2:] + prior + 1e-6)


def _look_alikes(embedding: Tensor, locality: Tensor, known: Tensor) -> Tensor:
    """Attention from every cell to a lattice of trusted cells that look alike and lie near."""
    batch, _, height, width = embedding.shape
    rows, columns = positions(height, embedding), positions(width, embedding)
    y = (rows - rows[-1] / 2)[:, None].expand_as(locality)
    x = (columns - columns[-1] / 2).expand_as(locality)
    weight = known[:, 2:]
    queries = torch.cat([2 * embedding, 2 * locality * x, 2 * locality * y, -locality, torch.ones_like(x)], 1)
    bias = 2 * weight.log() - embedding.square().sum(1, keepdim=True)
    keys = torch.cat([embedding, x, y, x * x + y * y, bias], 1)[:, :, ::2, 1::2]
    colors = (known[:, :2] / weight)[:, :, ::2, 1::2]
    queries, keys, colors = (planes.flatten(2).transpose(1, 2) for planes in (queries, keys, colors))
    if torch.is_grad_enabled():  # the fused kernel stores no matrix for the backward pass, but wants wide values
        values = F.pad(colors, (0, keys.shape[2] - 2))
        queries, keys, values = (planes[:, None].contiguous() for planes in (queries, keys, values))
        mixed = F.scaled_dot_product_attention(queries, keys, values, scale=1)[:, 0, :, :2]
    else:
        mixed = torch.softmax(queries @ keys.transpose(1, 2), -1) @ colors
    return mixed.transpose(1, 2).reshape(batch, 2, height, width)
