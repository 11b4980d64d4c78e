"""Training of the fusion network of `fast` and `quality`, end to end through the guided upsample."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.calibration.evaluation.simulate import COLOR_NOISE
from duolens.networks.color import to_ycbcr
from duolens.networks.mono_view.fusion import Fusion
from duolens.networks.mono_view.paint import Paint
from duolens.networks.resample import shrink
from duolens.runtime.model.spec import Sizing
from duolens.training.data import Corpus
from duolens.training.draws import chance, pick
from duolens.training.loop import Task
from duolens.training.losses import match_loss, mean_psnr, squared_error
from duolens.training.mono_view.cameras import (
    SEARCH_RANGE,
    Shots,
    box,
    harshly_recorded,
    narrow_view,
    reach_of,
    shoot,
    shoot_twins,
)
from duolens.training.mono_view.scenes import draw_scenes

# By ratio: how many crops, then their height, width and reach at working size. That is about a band's size.
CROPS = {1: (4, 112, 296, 112), 2: (3, 104, 288, 112), 4: (2, 96, 168, 56)}
ERROR_FLOOR = 1.5e-4  # without it, the logarithm spends the network on crops that are already perfect


def working_inputs(shots: Shots, sizing: Sizing) -> tuple[Tensor, ...]:
    """What a pipeline would hand the fusion stage for these whole frames."""
    height, width = shots.mono.shape[2:]
    ratio = sizing.ratio(height, width)
    cell = box(ratio, shots.mono.device)
    return *shots.working_views(cell, sizing.multiple), reach_of(sizing.reach(width / ratio, SEARCH_RANGE)), cell


def validation_shots(corpus: Corpus) -> Iterator[tuple[Shots, Tensor]]:
    for views in corpus.validation_pairs:
        left, right = views[:, None] / 255
        yield shoot_twins(left, right, pick([COLOR_NOISE[1], COLOR_NOISE[2]])), left


class FusionTask(Task):
    network: Fusion

    def __init__(self, network: Fusion, corpus: Corpus, sizing: Sizing) -> None:
        super().__init__(network)
        self.corpus, self.sizing = corpus, sizing

    def loss(self) -> Tensor:
        ratio = pick([1, 1, 1, 2, 2, 2, 4])
        count, height, width, reach = CROPS[ratio]
        count *= self.corpus.batch_scale
        scenes = draw_scenes(self.corpus, count, height * ratio, width * ratio, (reach - 8) * ratio)
        recorded = (harshly_recorded(left[None], right[None], 0.12) for left, right in zip(*scenes[:2]))
        left, right = map(torch.cat, zip(*recorded))
        scenes = scenes._replace(left=left, right=right)
        shots, cell = shoot(scenes.left, scenes.right), box(ratio, self.corpus.device)
        mono, color, valid = (shots.through_mosaic() if chance(0.4) else shots).working_views(cell, 1)
        if chance(0.08):
            color, valid = narrow_view(color)
        fused = self.network.fuse(mono, color, valid, reach_of(reach), cell)

        error = (Paint()(shots.mono, fused.coefficients, cell) - scenes.left).square().mean(1, keepdim=True)
        truth = to_ycbcr(shrink(scenes.left, cell, 1))
        coarse_error = squared_error(fused.coarse_chroma, F.avg_pool2d(truth[:, 1:], 8))
        fetch_error = F.avg_pool2d((fused.seen - truth).square().mean(1, keepdim=True), 4)
        disparity = scenes.disparity[:, 0, 2 * ratio :: 4 * ratio, 2 * ratio :: 4 * ratio] / (4 * ratio)
        # A crop's error is mostly that of a few unseen pixels. Patches give the rest a gradient that is not drowned.
        return (
            0.8 * _mean_log(error.mean((1, 2, 3)))
            + _mean_log(F.avg_pool2d(error, 16 * ratio))
            + 0.05 * _mean_log(coarse_error)
            + 0.2 * _mean_log(fetch_error)
            + 0.15 * match_loss(fused.match.logits, disparity)
        )

    def validate(self) -> float:
        def fuse(shots: Shots) -> Tensor:
            inputs = working_inputs(shots, self.sizing)
            return Paint()(shots.mono, self.network(*inputs)[0], inputs[-1])

        # A few whole frames turn on the luck of their unseen edges, so many made scenes count as well.
        made = [draw_scenes(self.corpus.held_out, 1, 160, 320, 80) for _ in range(4 * len(self.corpus.held_out.pairs))]
        shots = [*validation_shots(self.corpus), *((shoot(left, right), left) for left, right, _ in made)]
        return mean_psnr((fuse(shot), truth) for shot, truth in shots)


def _mean_log(squared: Tensor) -> Tensor:
    return (squared + ERROR_FLOOR).log().mean()
