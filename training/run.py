"""Trains the networks of a model, one after another, into a run folder."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file
from torch import distributed

from duolens.networks.checkpoint import FORMAT_VERSION, save_checkpoint
from duolens.networks.legacy.models import read_architecture
from duolens.networks.model import Model
from duolens.networks.paper.colorize import Colorizer
from duolens.networks.paper.demosaic import TwoStageDemosaic
from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.files import write_bytes
from duolens.training.data import Corpus
from duolens.training.loop import Schedule, Task, fit
from duolens.training.mono_view.gates import GateTask
from duolens.training.mono_view.paper import CoarseToFineTask, SimilarityTask
from duolens.training.mono_view.stereo import FusionTask
from duolens.training.photos import DemosaicTask, FallbackTask, PublishedDemosaicTask, TwoStageDemosaicTask

# In the order that they depend on each other, with their shares of the time.
PARTS = {"fusion": 10, "upsample": 4, "gate": 1, "demosaic": 4, "fallback": 1}
CHECKPOINT = "model.safetensors"


def train(
    model: Model,
    photos: Path,
    stereo: Path,
    folder: Path,
    schedule: Schedule,
    *,
    parts: Sequence[str] = (),
    published: bool = False,
) -> dict[str, float]:
    """Train `parts`, or every network, and write `folder`/model.safetensors. Returns the validation figures.

    The same call resumes an interrupted run. Calls for different parts may share a folder, even at the same time.
    """
    trainable = [part for part in PARTS if list(getattr(model, part).parameters())]
    for part in parts:
        if part not in trainable:
            raise DuolensError(unknown("part", part, trainable))
    if published and model.architecture.family != "paper":
        raise DuolensError("only the model `paper` has a published recipe.")
    if not (schedule.minutes > 0 and schedule.rate_scale > 0):
        raise DuolensError("minutes and the rate scale must be above 0.")
    chosen = [part for part in trainable if part in parts or not parts]
    _claim(folder, model)
    figures = {}
    with _device() as device:
        corpus = Corpus(photos, stereo, device)
        model.to(device).eval()
        for part in chosen:
            _take_best(model, folder)
            minutes = schedule.minutes * PARTS[part] / sum(PARTS[other] for other in chosen)
            task = _task(model, part, corpus, published)
            try:
                figures[part] = fit(task, replace(schedule, minutes=minutes), folder / f"{part}.safetensors")
            finally:
                if os.environ.get("RANK", "0") == "0" and any(folder.glob("*.safetensors")):
                    save_checkpoint(_take_best(model, folder), folder / CHECKPOINT)
    return figures


def _task(model: Model, part: str, corpus: Corpus, published: bool) -> Task:
    if part == "demosaic":
        if isinstance(model.demosaic, TwoStageDemosaic):
            return (PublishedDemosaicTask if published else TwoStageDemosaicTask)(model.demosaic, corpus)
        return DemosaicTask(model.demosaic, corpus)
    if part == "fusion":
        if not isinstance(model.fusion, Colorizer):
            return FusionTask(model.fusion, corpus, model.architecture.sizing)
        return SimilarityTask(model, corpus, published=published)
    if part == "upsample":
        return CoarseToFineTask(model, corpus, published=published)
    return GateTask(model, corpus) if part == "gate" else FallbackTask(model.fallback, corpus)


def _claim(folder: Path, model: Model) -> None:
    marker, form = folder / "architecture.json", TypeAdapter(type(model.architecture))
    if marker.exists():
        if read_architecture(json.loads(marker.read_bytes()), FORMAT_VERSION) != model.architecture:
            raise DuolensError(f"{folder} holds a run of another model. Choose a new folder.")
    elif (folder / CHECKPOINT).exists():
        raise DuolensError(f"{folder} holds a {CHECKPOINT} that training would overwrite. Choose a new folder.")
    else:
        write_bytes(marker, form.dump_json(model.architecture))


def _take_best(model: Model, folder: Path) -> Model:
    for part in PARTS:
        if (path := folder / f"{part}.safetensors").exists():
            getattr(model, part).load_state_dict(load_file(path))
    return model


@contextmanager
def _device() -> Iterator[torch.device]:
    """This process's device, inside the process group that torchrun asks for."""
    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if has_gpu else "cpu")
    if has_gpu:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    joins = "WORLD_SIZE" in os.environ and not distributed.is_initialized()
    if joins:
        # Optimizers import this. After the group is made, it would keep the group's threads alive to abort the exit.
        importlib.import_module("torch._dynamo")
        distributed.init_process_group("nccl" if has_gpu else "gloo")
    try:
        yield device
    finally:
        if joins:
            distributed.destroy_process_group()
