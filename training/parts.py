"""The parts of a model that are trained apart, and the task of each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from duolens.networks.model import Model
from duolens.networks.paper.colorize import Colorizer
from duolens.networks.paper.demosaic import TwoStageDemosaic
from duolens.runtime.errors import DuolensError, unknown
from duolens.training.color_view.atlas import Atlas
from duolens.training.color_view.balance import BalanceTask
from duolens.training.color_view.memory import MemoryTask
from duolens.training.color_view.tasks import ColorFusionTask
from duolens.training.data import Corpus
from duolens.training.loop import Task
from duolens.training.mono_view.gates import GateTask
from duolens.training.mono_view.paper import CoarseToFineTask, SimilarityTask
from duolens.training.mono_view.stereo import FusionTask
from duolens.training.photos import DemosaicTask, FallbackTask, PublishedDemosaicTask, TwoStageDemosaicTask


class Part(NamedTuple):
    module: str  # its place in a `Model`
    share: int  # of the time

    @property
    def is_of_color_view(self) -> bool:
        return self.module.startswith("color_view.")


OWN_RIG = "captures"  # the part that a rig's captures train, in a run of its own
# In the order that they depend on each other.
PARTS = {
    "color": Part("color_view.fusion", 24),
    "memory": Part("color_view.memory", 4),
    "balance": Part("color_view.balancer", 2),
    "fusion": Part("fusion", 10),
    "upsample": Part("upsample", 4),
    "gate": Part("gate", 1),
    "demosaic": Part("demosaic", 4),
    "fallback": Part("fallback", 1),
    OWN_RIG: Part("color_view.fusion.denoiser", 0),
}
# These need nothing of each other, and one alone does not fill it.
SHARE_A_GPU = ("color", "balance", "demosaic", "fallback")


def choose_parts(model: Model, asked: Sequence[str]) -> list[str]:
    """Those `asked` for in their order of training, or all that have weights in this model."""
    with_weights = {name for name, module in model.named_modules() if list(module.parameters())}
    trainable = [name for name, part in PARTS.items() if name != OWN_RIG and part.module in with_weights]
    for name in asked:
        if name not in trainable:
            raise DuolensError(unknown("part", name, trainable))
    return [name for name in trainable if name in asked or not asked]


def stages(parts: Sequence[str], *, on_gpu: bool) -> list[list[str]]:
    """The groups of parts that train at the same time."""
    together = [name for name in parts if on_gpu and name in SHARE_A_GPU]
    alone = [[name] for name in parts if name not in together]
    return [together, *alone] if together else alone


class Tasks:
    """Makes each part's task, and shares the images among them."""

    def __init__(self, model: Model, corpus: Corpus, *, published: bool) -> None:
        self._model, self._corpus, self._published = model, corpus, published

    def of(self, part: str) -> Task:
        return self._of_color_view(part) if PARTS[part].is_of_color_view else self._of_mono_view(part)

    @cached_property
    def _atlas(self) -> Atlas:
        return Atlas(self._corpus)

    @cached_property
    def _held_out_atlas(self) -> Atlas:
        return Atlas(self._corpus.held_out)

    def _of_color_view(self, part: str) -> Task:
        networks, corpus = self._model.color_view, self._corpus
        assert networks
        if part == "color":
            return ColorFusionTask(networks.fusion, corpus, self._atlas)
        if part == "memory":
            return MemoryTask(networks.memory, networks.fusion, self._atlas, self._held_out_atlas, corpus.device)
        return BalanceTask(networks.balancer, self._atlas, self._held_out_atlas, corpus.device)

    def _of_mono_view(self, part: str) -> Task:
        model, corpus, published = self._model, self._corpus, self._published
        if part == "demosaic":
            if isinstance(model.demosaic, TwoStageDemosaic):
                task = PublishedDemosaicTask if published else TwoStageDemosaicTask
                return task(model.demosaic, corpus, self._atlas)
            return DemosaicTask(model.demosaic, corpus, self._atlas)
        if part == "fusion":
            if not isinstance(model.fusion, Colorizer):
                return FusionTask(model.fusion, corpus, model.architecture.sizing)
            return SimilarityTask(model, corpus, published=published)
        if part == "upsample":
            return CoarseToFineTask(model, corpus, published=published)
        return GateTask(model, corpus) if part == "gate" else FallbackTask(model.fallback, corpus, self._atlas)
