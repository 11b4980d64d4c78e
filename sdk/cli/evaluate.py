"""The command that scores a model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from duolens.api import rig_fields
from duolens.cli.options import AsJson, BackendName, Model, RigFile, print_json, print_table
from duolens.runtime.errors import DuolensError
from duolens.weights import find_weights

PHOTOS_HELP = "A folder of photos, at any depth."
STEREO_HELP = "A folder of <scene>/left.* and right.*, at any depth."


def evaluate(
    stereo: Annotated[Path | None, Option(help=STEREO_HELP)] = None,
    photos: Annotated[Path | None, Option(help=PHOTOS_HELP)] = None,
    captures: Annotated[Path | None, Option(help="A folder of well-lit <scene>/mono.* and color.*.")] = None,
    rig: RigFile = None,
    model: Model = "fast",
    view: Annotated[str | None, Option(help="color or mono. By default the model's own.")] = None,
    against: Annotated[str, Option(help="The model whose picture of a well-lit capture is the truth.")] = "quality",
    setup: Annotated[
        list[int] | None, Option(min=1, max=3, help="The mono view's noise setup; 1 and 2 by default. Repeatable.")
    ] = None,
    backend: BackendName = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model: the colour view by light and in video, or the mono view by the papers' tables."""
    from duolens.calibration.evaluation import color_view, evaluation
    from duolens.calibration.evaluation.lighting import LitScene

    if not (stereo or photos or captures):
        raise DuolensError("give --stereo, --photos or --captures.")
    if rig and not captures:
        raise DuolensError("--rig describes the frames of --captures. Give both.")
    weights = find_weights(model)
    view = weights.spec.view_name(view or ("color" if captures else "mono" if setup else None))
    if (captures and view == "mono") or (setup and view == "color"):
        raise DuolensError("--captures is for the colour view, and --setup for the mono view.")
    datasets: dict[str, Iterable[LitScene]] = {}
    tables: dict[str, color_view.Table] = {}
    if stereo and view == "color":
        sets = evaluation.find_stereo_sets(stereo)
        datasets |= {name: color_view.stereo_scenes(scenes) for name, scenes in sets.items()}
    if captures:
        judge = find_weights(against)
        judge.spec.view_name("color")
        datasets[str(captures)] = color_view.captured_scenes(captures, rig_fields(rig), judge)
    if datasets:
        tables |= color_view.color_view_tables(weights, datasets, backend)
    if photos or view == "mono":
        tables |= evaluation.evaluate(weights, stereo if view == "mono" else None, photos, setup or (1, 2), backend)
    if as_json:
        return print_json(tables)
    for title, rows in tables.items():
        print_table(title, rows)
