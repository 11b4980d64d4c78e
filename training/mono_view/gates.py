"""Training of a gate on what its frozen fusion network makes of good and of ruined captures."""

from __future__ import annotations

from collections import deque

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.model import Model
from duolens.networks.mono_view.gate import Assessor, RegionGate
from duolens.training.data import Corpus
from duolens.training.draws import pick
from duolens.training.loop import Task
from duolens.training.mono_view.gate_examples import Example, RegionExamples, SymmetryExamples

REMEMBERED = 3000


class GateTask(Task):
    """Fusing costs far more than judging, so each example is kept and used many times."""

    network: Assessor
    rate = 3e-3

    def __init__(self, model: Model, corpus: Corpus) -> None:
        super().__init__(model.gate)
        self.corpus = corpus
        self.is_learned = isinstance(model.gate, RegionGate)
        self.maker = RegionExamples(model) if self.is_learned else SymmetryExamples(model)
        self.examples: deque[Example] = deque(maxlen=REMEMBERED)
        self._validation: list[Example] = []

    def loss(self) -> Tensor:
        self.examples.extend(self.maker.make(self.corpus) for _ in range(2 * self.corpus.batch_scale))
        return self._loss([pick(self.examples) for _ in range(16)])

    def validate(self) -> float:
        held_out = self.corpus.held_out
        self._validation = self._validation or [self.maker.make(held_out) for _ in range(4 * len(held_out.pairs))]
        return -self._loss(self._validation).item()

    def _loss(self, examples: list[Example]) -> Tensor:
        batch = Example(*map(torch.cat, zip(*examples)))
        found = self.network.assess(batch.evidence, batch.samples, batch.cell[None])
        miss = F.smooth_l1_loss(found.verdict[:, 0], batch.psnr, reduction="none")
        wrong = F.binary_cross_entropy_with_logits(found.verdict[:, 1:], batch.refuse.nan_to_num(), reduction="none")
        if not self.is_learned:  # one threshold cannot part the classes, and a ruined frame costs more than a fallback
            wrong = wrong * (1 + batch.refuse.nan_to_num())
        weight = 0.15 * self.is_learned + batch.is_sound
        loss = 0.5 * (miss * weight).mean() + 2 * (wrong * ~batch.refuse.isnan()).mean()
        if found.coarse is not None:  # these errors have so long a tail that their deviance makes every score too low
            loss = loss + 0.3 * F.smooth_l1_loss(found.coarse, batch.coarse_error.clamp_min(1e-6).log())
        for guess, error in ((found.fine, batch.fine_error), (found.sampled, batch.sampled_error)):
            if guess is not None:
                loss = loss + (_deviance(guess.exp(), error) * batch.is_sound).mean()
        return loss


def _deviance(guess: Tensor, error: Tensor) -> Tensor:
    """The gamma deviance of each example. It is least for the mean error, where a loss on logarithms aims lower."""
    excess = (error + 2e-5) / (guess + 2e-5)
    return (excess - excess.log() - 1).mean((1, 2, 3))
