"""The command that saves a rig's frames as a captures folder."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from tqdm import tqdm
from typer import Argument, Option

from duolens import api
from duolens.cli.clips import Clip
from duolens.cli.options import Output, Tolerance, check_not_an_input
from duolens.runtime.errors import DuolensError, FrameError
from duolens.runtime.io.loading import infer_rig
from duolens.runtime.io.sinks.captures import CaptureWriter
from duolens.runtime.rig.rig import Rig
from duolens.runtime.stream.intake import Intake
from duolens.runtime.stream.stats import count_drops, describe_drops

Source = Annotated[str, Argument(help="A folder, video, .raw file, /dev/video device or GStreamer pipeline.")]
STAMP_ROUNDING = 1e-3  # seconds; Matroska keeps no finer timestamps


def record(
    mono: Source,
    color: Source,
    output: Output,
    rig: Annotated[Path, Option(help="A rig file.")],
    count: Annotated[int | None, Option(min=1, help="Stop after this many pairs.")] = None,
    every: Annotated[float, Option(min=0, help="Seconds from one saved pair to the next.")] = 0,
    tolerance: Tolerance = None,
) -> None:
    """Save pairs of frames without loss, as a captures folder, until they end or Ctrl-C."""
    check_not_an_input(output, mono, color)
    clip = Clip.open(mono, color, api.rig_fields(rig))
    actual_rig = infer_rig(*next(clip.loaded_pairs()), clip.fields) if clip.stored else Rig(**clip.fields)
    writer = CaptureWriter(output, actual_rig, knows_side="mono_side" in clip.fields)
    interval = _Interval(every)
    with closing(Intake(clip.mono, clip.color, tolerance)) as pairs:
        try:
            with tqdm(total=count, unit=" pairs", disable=None) as progress:
                for pair in pairs:
                    assert pair.mono
                    if not interval.is_over(pair.timestamp):
                        continue
                    try:
                        writer.write(pair.mono.data, pair.color.data)
                    except FrameError as error:
                        pairs.reject(pair, error)
                        continue
                    pairs.accept()
                    interval.restart(pair.timestamp)
                    progress.update()
                    if writer.count == count:
                        return
        finally:
            if writer.count:
                print(f"{output}: {writer.count} pairs; {describe_drops(count_drops(pairs.counts, pairs.dropped))}")
    if not writer.count:
        raise DuolensError(f"no frame arrived, so nothing was written to {output}.")
    clip.check_lengths()


class _Interval:
    """Measures `--every` on the cameras' clock."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._start: float | None = None

    def is_over(self, timestamp: float | None) -> bool:
        if not self._seconds:
            return True
        if timestamp is None:
            raise DuolensError("--every needs timestamps, and these frames have none. Leave it out, or use --count.")
        # A clock that has jumped back ends the interval too.
        return self._start is None or not 0 <= timestamp - self._start < self._seconds - STAMP_ROUNDING

    def restart(self, timestamp: float | None) -> None:
        self._start = timestamp
