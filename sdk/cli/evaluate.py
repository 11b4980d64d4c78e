"""The command that scores a model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from duolens.cli.options import AsJson, BackendName, Model, print_json, print_table
from duolens.runtime.errors import DuolensError
from duolens.weights import find_weights

PHOTOS_HELP = "A folder of photos, at any depth."
STEREO_HELP = "A folder of <scene>/left.* and right.*, at any depth."


def evaluate(
    stereo: Annotated[Path | None, Option(help=STEREO_HELP)] = None,
    photos: Annotated[Path | None, Option(help=PHOTOS_HELP)] = None,
    model: Model = "fast",
    setup: Annotated[
        list[int] | None, Option(min=1, max=3, help="Noise setup; 1 and 2 by default. Repeatable.")
    ] = None,
    backend: BackendName = "auto",
    as_json: AsJson = False,
) -> None:
    """Print PSNR, SSIM, demosaic, upsampling, gate and prior tables for a model."""
    from duolens.calibration.evaluation import evaluation

    if stereo is None and photos is None:
        raise DuolensError("give --stereo, --photos or both.")
    tables = evaluation.evaluate(find_weights(model), stereo, photos, setup or (1, 2), backend)
    if as_json:
        return print_json(tables)
    for title, rows in tables.items():
        print_table(title, rows)
