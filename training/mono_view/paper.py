"""Training of Dong & Li's two networks: section 6.1."""

from __future__ import annotations

from collections import deque

import torch
from torch import Tensor

from duolens.networks.color import to_rgb, to_ycbcr
from duolens.networks.layers import positions
from duolens.networks.model import Model
from duolens.networks.mono_view.matcher import row_correlation
from duolens.networks.paper.colorize import CONFIDENT, Colorizer
from duolens.networks.paper.propagation import affinities, apply_stencil, propagate
from duolens.networks.paper.upsample import CoarseToFine, rough_chroma
from duolens.networks.resample import enlarge, shrink
from duolens.training.data import Corpus, crop
from duolens.training.draws import per_image, pick
from duolens.training.loop import Task
from duolens.training.losses import mean_psnr, root_error
from duolens.training.mono_view.cameras import Shots, box, reach_of, shoot_twins
from duolens.training.mono_view.scenes import Scenes, draw_scenes
from duolens.training.mono_view.stereo import validation_shots, working_inputs

SAME_COLOR = 2 / 255
REACH = 24


def _twin_scenes(corpus: Corpus, count: int, height: int, width: int, ratio: int) -> tuple[Scenes, Shots]:
    scenes = draw_scenes(corpus, count, height * ratio, width * ratio, (REACH - 2) * ratio)
    return scenes, shoot_twins(scenes.left, scenes.right, per_image(scenes.left, 0.02, 0.08))


def _regret(distance: Tensor) -> Tensor:
    return (1 + (distance * (255 / 8)).square()).log()


@torch.no_grad()
def _left_to_neighbours(mono: Tensor, candidates: Tensor, similarity: Tensor) -> Tensor:
    """About the chroma that each pixel would get from propagation, if it gave up its own match."""
    confidence, best = similarity[:, None].max(4, keepdim=True)
    matched = candidates.gather(4, best.expand(-1, 2, -1, -1, -1))[..., 0]
    known = (confidence[..., 0] >= CONFIDENT) & (torch.rand_like(mono) < 0.75)
    gray, values, known = (x.expand_as(matched).flatten(0, 1)[:, None] for x in (mono, matched, known.float()))
    return apply_stencil(affinities(gray), propagate(gray, values, known, cycles=4)).view(matched.shape)


class SimilarityTask(Task):
    """Squared error to 1 on pairs of the same colour and to 0 on the others.

    The paper draws one of each per pixel; this takes the expectation over all of them, from one pass per view.
    """

    network: Colorizer

    def __init__(self, model: Model, corpus: Corpus, *, published: bool) -> None:
        super().__init__(model.fusion)
        self.corpus, self.sizing, self.published = corpus, model.architecture.sizing, published

    def loss(self) -> Tensor:
        ratio = pick([2, 3, 4])
        scenes, shots = _twin_scenes(self.corpus, 4 * self.corpus.batch_scale, 48, 80, ratio)
        cell = box(ratio, self.corpus.device)
        mono, color, _ = shots.working_views(cell, 1)
        similarity = row_correlation(*self.network.describe(mono, to_ycbcr(color)[:, :1]), REACH)
        truth, right = (to_ycbcr(shrink(view, cell, 1))[:, 1:] for view in scenes[:2])
        source = positions(80, mono)[:, None] + positions(REACH, mono) - (REACH - 1)
        candidates = right[..., source.clamp_min(0).long()]
        distance = (truth[..., None] - candidates).square().sum(1).sqrt()
        same, different = (distance < SAME_COLOR) & (source >= 0), (distance >= SAME_COLOR) & (source >= 0)
        errors = [
            ((similarity - label).square() * pairs).sum(3) / pairs.sum(3).clamp_min(1)
            for label, pairs in ((1, same), (0, different))
        ]
        loss = errors[0].mean() + errors[1].mean()
        if self.published:
            return loss
        # Only the best match is used, so the loss also asks that its colour be right, or else that propagation's be.
        choice = torch.softmax(torch.cat([similarity, torch.full_like(similarity[..., :1], CONFIDENT)], 3) * 30, 3)
        by_filling = (truth - _left_to_neighbours(mono, candidates, similarity)).square().sum(1).sqrt()
        regrets = [_regret(distance).masked_fill(source < 0, 4), _regret(by_filling)[..., None] + 0.05]
        return 0.05 * loss + (choice * torch.cat(regrets, 3)).sum(3).mean()

    def validate(self) -> float:
        def colorize(shots: Shots) -> Tensor:
            inputs = working_inputs(shots, self.sizing)
            return to_rgb(torch.cat([shots.mono, enlarge(self.network(*inputs)[0], inputs[-1], shots.mono)], 1))

        return mean_psnr((colorize(shots), truth) for shots, truth in validation_shots(self.corpus))

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.network.parameters(), 1e-3, 0.9) if self.published else super().optimizer()

    def rate_factor(self, progress: float) -> float:
        return 1.0 if self.published else super().rate_factor(progress)


class CoarseToFineTask(Task):
    """Learns to correct what the trained colourizer really gives."""

    network: CoarseToFine

    def __init__(self, model: Model, corpus: Corpus, *, published: bool) -> None:
        super().__init__(model.upsample)
        self.model, self.corpus, self.published = model, corpus, published
        self.examples: deque[Tensor] = deque(maxlen=200)
        self._validation: list[Tensor] = []
        self._steps = 0

    def loss(self) -> Tensor:
        if self._steps % 4 == 0:
            self.examples.append(self._example(self.corpus))
        self._steps += 1
        if self.published:
            batch = crop(pick(self.examples), 256, 512)[None]
        else:
            batch = torch.stack([crop(pick(self.examples), 64, 64) for _ in range(4 * self.corpus.batch_scale)])
        mono, rough, truth = batch.split([1, 2, 2], 1)
        chroma = self.network.correct(mono, rough)
        return (chroma - truth).square().mean() if self.published else root_error(chroma, truth)

    def validate(self) -> float:
        held_out = self.corpus.held_out
        self._validation = self._validation or [crop(self._example(held_out), 96, 160) for _ in held_out.pairs]
        examples = (example[None].split([1, 2, 2], 1) for example in self._validation)
        return mean_psnr((self.network.correct(mono, rough) + 0.5, truth + 0.5) for mono, rough, truth in examples)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(self.network.parameters(), 1e-3) if self.published else super().optimizer()

    def rate_factor(self, progress: float) -> float:
        return 1.0 if self.published else super().rate_factor(progress)

    @torch.no_grad()
    def _example(self, corpus: Corpus) -> Tensor:
        """Five planes: mono, rough chroma and true chroma."""
        ratio = self.model.architecture.sizing.least_ratio
        scenes, shots = _twin_scenes(corpus, 1, 64, 112 if self.published else 80, ratio)
        cell = box(ratio, corpus.device)
        chroma, _ = self.model.fusion(*shots.working_views(cell, 1), reach_of(REACH), cell)
        return torch.cat([shots.mono, rough_chroma(chroma, cell), to_ycbcr(scenes.left)[:, 1:]], 1)[0]
