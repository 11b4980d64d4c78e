"""The command that makes rig files."""

from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Argument, Option

from duolens.calibration.evaluation.captures import find_scenes
from duolens.calibration.lenses.cameras import LensModel, Stated
from duolens.calibration.lenses.chessboard import calibrate_from_shots
from duolens.calibration.lenses.importers import import_calibration
from duolens.cli.options import Output, check_not_an_input, parse_size
from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.io.sources import FolderSource, check_same_frames
from duolens.runtime.rig import rig_file
from duolens.runtime.rig.lenses import Calibration, same_shape
from duolens.runtime.rig.rig import Rig

BOARD_CORNERS = range(3, 51)
INPUTS_HELP = "MONO_FOLDER COLOR_FOLDER, or a folder that `record` wrote; with --from, calibration files."


def calibrate(
    inputs: Annotated[list[Path], Argument(help=INPUTS_HELP)],
    output: Output,
    board: Annotated[str | None, Option(help="The chessboard's inner corners, such as 9x6.")] = None,
    from_files: Annotated[bool, Option("--from", help="Import OpenCV, ROS, Kalibr, DepthAI or KITTI files.")] = False,
    mono: Annotated[str | None, Option(help="With --from: the mono camera's name in the files.")] = None,
    color: Annotated[str | None, Option(help="With --from: the colour camera's name.")] = None,
    size: Annotated[str | None, Option(help="With --from: the calibrated WIDTHxHEIGHT, if the files lack it.")] = None,
    color_size: Annotated[str | None, Option(help="With --size: the colour camera's, if it differs.")] = None,
    lens: Annotated[str | None, Option(help="With --from: pinhole or fisheye, if the files do not say.")] = None,
    rig: Annotated[Path | None, Option(help="A rig file to add the calibration to. By default the output.")] = None,
) -> None:
    """Make a rig file from chessboard shots, or from another tool's calibration."""
    check_not_an_input(output, *inputs)
    base = rig or (output if output.is_file() else None)
    # These are checked with the calibration, since cameras of two shapes are no rig without one.
    kept = rig_file.read(base) if base else {}
    if from_files:
        calibration, mono, color = import_calibration(inputs, mono, color, _stated(size, color_size, lens))
        outcome = f"mono camera {mono!r}, colour camera {color!r}"
    elif len(inputs) <= 2 and board and not (size or color_size or lens):
        calibration, outcome = _from_shots(inputs, board, kept)
    else:
        raise DuolensError(
            "give MONO_FOLDER COLOR_FOLDER or a captures folder, and --board 9x6; "
            "or --from and calibration files and options."
        )
    changes = {**_missing_sizes(kept, calibration), "mono_side": calibration.mono_side, "calibration": calibration}
    fields = Rig.of_file(base or output, kept | changes).fields()
    rig_file.write(output, {key: fields[key] for key in changes}, base)
    print(f"{output}: {outcome}; the mono camera is on the {calibration.mono_side}")


def _stated(size: str | None, color_size: str | None, lens: str | None) -> Stated:
    if lens and lens.lower() not in get_args(LensModel):
        raise DuolensError(unknown("lens", lens, get_args(LensModel)))
    return Stated(
        parse_size(size, "--size") if size else None,
        parse_size(color_size, "--color-size") if color_size else None,
        cast(LensModel, lens.lower()) if lens else None,
    )


def _shots(folders: list[Path]) -> tuple[list[Path], list[Path]]:
    """The mono camera's files and the colour camera's, from one captures folder or from a folder for each."""
    if len(folders) == 1:
        scenes = find_scenes(folders[0])
        return [scene.first for scene in scenes], [scene.second for scene in scenes]
    mono, color = FolderSource(folders[0], "mono"), FolderSource(folders[1], "color")
    check_same_frames(mono, color)
    return mono.paths, color.paths


def _from_shots(folders: list[Path], board: str, fields: dict[str, Any]) -> tuple[Calibration, str]:
    corners = parse_size(board, "--board")
    if not all(count in BOARD_CORNERS for count in corners):
        raise DuolensError(f"a board has {BOARD_CORNERS[0]} to {BOARD_CORNERS[-1]} inner corners a side, not {board}.")
    fit = calibrate_from_shots(*_shots(folders), corners, fields)
    for path in fit.skipped:
        print(f"skipped {path.relative_to(folders[0])}: the board is not whole in both cameras")
    return fit.calibration, f"error {fit.error:.3f} px over {fit.used} shots"


def _missing_sizes(kept: dict[str, Any], calibration: Calibration) -> dict[str, int]:
    """The calibrated sizes, where the rig file gives none. Its one size is both cameras' if they have one shape."""
    mono, color = calibration.mono.size, calibration.color.size
    sizes = {} if "width" in kept else {"width": mono[0], "height": mono[1]}
    needs_own_size = not same_shape(mono, color) if "width" in kept else mono != color
    if needs_own_size and "color_width" not in kept:
        sizes |= {"color_width": color[0], "color_height": color[1]}
    return sizes
