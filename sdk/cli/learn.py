"""The command that trains models."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from duolens.cli.evaluate import PHOTOS_HELP, STEREO_HELP
from duolens.runtime.errors import DuolensError, require, unknown
from duolens.weights import Checkpoint, find_weights


def train(
    photos: Annotated[Path, Option(help=PHOTOS_HELP)],
    stereo: Annotated[Path, Option(help=STEREO_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. The same command resumes it.")],
    model: Annotated[str | None, Option(help="fast (default), quality or paper.")] = None,
    start: Annotated[str | None, Option("--from", help="A checkpoint or shipped model to fine-tune or widen.")] = None,
    minutes: Annotated[float, Option(help="Training time, shared among the parts.")] = 60,
    part: Annotated[list[str] | None, Option(help="fusion, upsample, gate, demosaic or fallback. Repeatable.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Steps per part. A run bounded by steps repeats exactly.")] = None,
    seed: int = 0,
    rate_scale: Annotated[
        float | None, Option(help="Times the learning rate. By default 1, or 0.3 with --from.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Train with INT8 rounding in the loop.")] = False,
    published: Annotated[bool, Option("--published", help="Use the papers' own losses and optimizers.")] = False,
) -> None:
    """Train or fine-tune a model. It runs on a GPU if there is one, and under torchrun."""
    torch = require("torch", "training")
    from duolens import training
    from duolens.networks.model import ARCHITECTURES, Model

    if model is not None and model not in ARCHITECTURES:
        raise DuolensError(unknown("model", model, ARCHITECTURES) + " To start from a checkpoint, use --from.")
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    network = Model(ARCHITECTURES[model or "fast"])
    if start:
        weights = find_weights(start)
        if not isinstance(weights, Checkpoint):
            raise DuolensError(f"{start} is a bundle, and training needs a checkpoint.")
        if model is None:
            network = weights.load()
        else:
            training.grow(network, weights.load())
    rate_scale = (0.3 if start else 1.0) if rate_scale is None else rate_scale
    schedule = training.Schedule(minutes, steps, seed, rate_scale, int8)
    figures = training.train(network, photos, stereo, output, schedule, parts=part or (), published=published)
    if os.environ.get("RANK", "0") == "0":
        print(f"{output / 'model.safetensors'}:", ", ".join(f"{name} {figure:.2f}" for name, figure in figures.items()))
