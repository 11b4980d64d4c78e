"""Trains the networks of a model into a run folder."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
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
from duolens.runtime.errors import DuolensError
from duolens.runtime.files import write_bytes
from duolens.training.data import Corpus
from duolens.training.loop import Schedule, Task, fit_together
from duolens.training.own_rig.captures import RigCaptures
from duolens.training.own_rig.task import OwnRigTask
from duolens.training.parts import OWN_RIG, PARTS, Tasks, choose_parts, stages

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
    chosen = choose_parts(model, parts)
    if published and model.architecture.family != "paper":
        raise DuolensError("only the model `paper` has a published recipe.")
    _check(schedule)
    _claim(folder, model)
    figures: dict[str, float] = {}
    with _device() as device:
        tasks = Tasks(model.to(device).eval(), Corpus(photos, stereo, device), published=published)
        groups = stages(chosen, on_gpu=device.type == "cuda")
        shares = [sum(PARTS[part].share for part in group) for group in groups]
        for group, share in zip(groups, shares):
            minutes = schedule.minutes * share / sum(shares)
            figures |= _fit(model, group, tasks.of, folder, replace(schedule, minutes=minutes))
    return figures


def fine_tune(model: Model, captures: RigCaptures, folder: Path, schedule: Schedule) -> dict[str, float]:
    """`train` for the colour view on one rig's captures, and on nothing else."""
    assert model.color_view
    _check(schedule)
    _claim(folder, model, captures.digest)
    with _device() as device:
        fusion = model.color_view.fusion.to(device).eval()
        return _fit(model, [OWN_RIG], lambda _: OwnRigTask(fusion, captures, device), folder, schedule)


def _fit(
    model: Model, parts: Sequence[str], task_of: Callable[[str], Task], folder: Path, schedule: Schedule
) -> dict[str, float]:
    """Trains `parts` at the same time. However that ends, the run's checkpoint then holds their best weights."""
    _take_best(model, folder)
    tasks = {_best_path(folder, part): task_of(part) for part in parts}
    try:
        return dict(zip(parts, fit_together(tasks, schedule).values()))
    finally:
        if os.environ.get("RANK", "0") == "0" and any(folder.glob("*.safetensors")):
            save_checkpoint(_take_best(model, folder), folder / CHECKPOINT)


def _check(schedule: Schedule) -> None:
    if not (schedule.minutes > 0 and schedule.rate_scale > 0):
        raise DuolensError("minutes and the rate scale must be above 0.")


def _claim(folder: Path, model: Model, captures_digest: str = "") -> None:
    """A run goes on only with the model and the captures that its best figures were measured on."""
    digest_path = folder / "captures.sha256"
    marker, form = folder / "architecture.json", TypeAdapter(type(model.architecture))
    if marker.exists():
        if read_architecture(json.loads(marker.read_bytes()), FORMAT_VERSION) != model.architecture:
            raise DuolensError(f"{folder} holds a run of another model. Choose a new folder.")
        if captures_digest != (digest_path.read_text() if digest_path.exists() else ""):
            raise DuolensError(
                f"{folder} holds a run on other images. Choose a new folder; --from can start it at this run's model."
            )
    elif (folder / CHECKPOINT).exists():
        raise DuolensError(f"{folder} holds a {CHECKPOINT} that training would overwrite. Choose a new folder.")
    else:
        if captures_digest:
            write_bytes(digest_path, captures_digest.encode())
        write_bytes(marker, form.dump_json(model.architecture))


def _best_path(folder: Path, part: str) -> Path:
    return folder / f"{part}.safetensors"


def _take_best(model: Model, folder: Path) -> Model:
    for name, part in PARTS.items():
        if (path := _best_path(folder, name)).exists():
            model.get_submodule(part.module).load_state_dict(load_file(path))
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
