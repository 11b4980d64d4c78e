"""The command that makes rig files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from duolens.api import rig_fields
from duolens.cli.options import Output, check_not_an_input, parse_size
from duolens.runtime.errors import DuolensError
from duolens.runtime.io.sources import FolderSource, check_same_frames
from duolens.runtime.rig.rig import Rig


def calibrate(
    inputs: Annotated[list[Path], Argument(help="MONO_FOLDER COLOR_FOLDER, or with --from, calibration files.")],
    output: Output,
    board: Annotated[str | None, Option(help="The chessboard's inner corners, such as 9x6.")] = None,
    from_files: Annotated[bool, Option("--from", help="Import OpenCV, ROS, Kalibr, DepthAI or KITTI files.")] = False,
    mono: Annotated[str | None, Option(help="With --from: the mono camera's name in the files.")] = None,
    color: Annotated[str | None, Option(help="With --from: the colour camera's name.")] = None,
    size: Annotated[str | None, Option(help="WIDTHxHEIGHT, for OpenCV files, which lack it.")] = None,
    rig: Annotated[Path | None, Option(help="A rig file to add the calibration to. By default the output.")] = None,
) -> None:
    """Make a rig file from chessboard shots, or from another tool's calibration."""
    check_not_an_input(output, *inputs)
    kept = rig_fields(rig or (output if output.is_file() else None))
    if from_files:
        from duolens.calibration.lenses.importers import import_calibration

        calibration, mono, color = import_calibration(inputs, mono, color, parse_size(size, "--size") if size else None)
        outcome = f"mono camera {mono!r}, colour camera {color!r}"
    elif len(inputs) != 2 or board is None:
        raise DuolensError("give MONO_FOLDER COLOR_FOLDER --board 9x6, or --from and calibration files.")
    else:
        from duolens.calibration.lenses.chessboard import calibrate_from_shots

        corners, folders = (
            parse_size(board, "--board"),
            (FolderSource(inputs[0], "mono"), FolderSource(inputs[1], "color")),
        )
        if not 3 <= min(corners) <= max(corners) <= 50:
            raise DuolensError(f"a board has 3 to 50 inner corners a side, not {board}.")
        check_same_frames(*folders)
        fit = calibrate_from_shots(folders[0].paths, folders[1].paths, corners)
        calibration, outcome = fit.calibration, f"error {fit.error:.3f} px over {fit.used} shots"
        for path in fit.skipped:
            print(f"skipped {path.name}: the board is not whole in both cameras")
    if "width" not in kept:
        kept["width"], kept["height"] = calibration.mono.size
        if calibration.color.size != calibration.mono.size:
            kept["color_width"], kept["color_height"] = calibration.color.size
    kept.update(calibration=calibration, mono_side=calibration.mono_side)
    Rig(**kept).save(output)
    print(f"{output}: {outcome}; the mono camera is on the {calibration.mono_side}")
