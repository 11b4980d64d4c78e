"""The command that trains models."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from duolens import api
from duolens.cli.evaluate import PHOTOS_HELP, STEREO_HELP
from duolens.runtime.errors import DuolensError, require, unknown
from duolens.runtime.io.sinks.captures import RIG_FILE
from duolens.weights import Checkpoint, find_weights

if TYPE_CHECKING:
    from duolens.networks.model import Model

DEFAULT_MODEL = "fast"
MINUTES, CAPTURES_MINUTES = 60, 10
FINE_TUNING_RATE_SCALE = 0.3
PART_HELP = "Train only color, memory, balance, fusion, upsample, gate, demosaic or fallback. Repeatable."


def train(
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. The same command resumes it.")],
    photos: Annotated[Path | None, Option(help=PHOTOS_HELP)] = None,
    stereo: Annotated[Path | None, Option(help=STEREO_HELP)] = None,
    captures: Annotated[Path | None, Option(help="Or a folder that `record` wrote, to fine-tune for its rig.")] = None,
    rig: Annotated[Path | None, Option(help="The captures' rig file. By default the one in their folder.")] = None,
    model: Annotated[str | None, Option(help="fast (default), quality or paper.")] = None,
    start: Annotated[str | None, Option("--from", help="A checkpoint or shipped model to fine-tune or widen.")] = None,
    minutes: Annotated[float | None, Option(help="Shared among the parts. By default 60, or 10 on captures.")] = None,
    part: Annotated[list[str] | None, Option(help=PART_HELP)] = None,
    steps: Annotated[int | None, Option(min=1, help="Steps per part. A run bounded by steps repeats exactly.")] = None,
    seed: int = 0,
    rate_scale: Annotated[
        float | None, Option(help="Times the learning rate. By default 1, or 0.3 when fine-tuning.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Train with INT8 rounding in the loop.")] = False,
    published: Annotated[bool, Option("--published", help="Use the papers' own losses and optimizers.")] = False,
) -> None:
    """Train a model, or fine-tune it on a rig's captures. It runs on a GPU if there is one, and under torchrun."""
    if captures and (photos or stereo or part or published):
        raise DuolensError("--captures is a run of its own: it takes no --photos, --stereo, --part or --published.")
    if not captures and (rig or not (photos and stereo)):
        raise DuolensError("give --photos and --stereo, or a rig's --captures with its --rig.")
    torch = require("torch", "training")
    from duolens import training

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    network = _first_model(model, start, is_trained=bool(captures))
    if minutes is None:
        minutes = CAPTURES_MINUTES if captures else MINUTES
    if rate_scale is None:
        rate_scale = FINE_TUNING_RATE_SCALE if start or captures else 1.0
    schedule = training.Schedule(minutes, steps, seed, rate_scale, int8)
    if captures:
        if not network.color_view:
            raise DuolensError(
                f"--captures trains the colour view, which {start or model} lacks. "
                "Start from fast or quality; with --model, an earlier checkpoint of theirs gets the shipped one."
            )
        own_rig = captures / RIG_FILE if (captures / RIG_FILE).exists() else None
        found = training.RigCaptures.read(captures, api.rig_fields(rig or own_rig), find_weights(network))
        figures = training.fine_tune(network, found, output, schedule)
    else:
        assert photos and stereo
        figures = training.train(network, photos, stereo, output, schedule, parts=part or (), published=published)
    if os.environ.get("RANK", "0") == "0":
        print(f"{output / 'model.safetensors'}:", ", ".join(f"{name} {figure:.2f}" for name, figure in figures.items()))


def _first_model(name: str | None, start: str | None, *, is_trained: bool) -> "Model":
    """The weights to begin with. Without a `start` they are random, or the shipped ones if `is_trained`."""
    from duolens.networks.model import ARCHITECTURES, Model
    from duolens.training import grow

    if name is not None and name not in ARCHITECTURES:
        raise DuolensError(unknown("model", name, ARCHITECTURES) + " To start from a checkpoint, use --from.")
    if not start:
        return _load(name or DEFAULT_MODEL) if is_trained else Model(ARCHITECTURES[name or DEFAULT_MODEL])
    if name is None:
        return _load(start)
    wide, narrow = Model(ARCHITECTURES[name]), _load(start)
    grow(wide, narrow)
    if wide.architecture.color_view != narrow.architecture.color_view:  # then it is missing, or built otherwise
        wide.color_view = _load(name).color_view
    return wide


def _load(name_or_path: str) -> "Model":
    weights = find_weights(name_or_path)
    if not isinstance(weights, Checkpoint):
        raise DuolensError(f"{name_or_path} is a bundle, and training needs a checkpoint.")
    return weights.load()
