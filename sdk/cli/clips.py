"""Two sources named on the command line: opening and checking them, and fusing them into a sink."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from duolens import api
from duolens.cli.options import check_not_an_input
from duolens.runtime.errors import FrameError, SourceError
from duolens.runtime.io import sinks
from duolens.runtime.io.loading import Loaded
from duolens.runtime.io.sources import (
    FolderSource,
    Source,
    StoredSource,
    check_lasts_as_long,
    check_same_frames,
    open_source,
)
from duolens.runtime.model.spec import UNMATCHED
from duolens.runtime.pixels.parallax import side_from_parallax
from duolens.runtime.rig.geometry import OPPOSITE
from duolens.runtime.rig.rig import Rig
from duolens.runtime.stream.gate import shows_side

SEARCHED_FRAMES = 300  # how far into a clip the search for a pair that shows the side goes
SEARCH_GROWTH = 1.3  # it tries every frame at first, and then ever fewer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clip:
    """Two sources, and what the user has said of their rig."""

    mono: Source
    color: Source
    fields: dict[str, Any]

    @classmethod
    def open(cls, mono: str, color: str, fields: dict[str, Any]) -> Clip:
        rig = Rig(**fields) if "width" in fields else None
        clip = cls(open_source(mono, "mono", rig), open_source(color, "color", rig), fields)
        if isinstance(clip.mono, FolderSource) and isinstance(clip.color, FolderSource):
            check_same_frames(clip.mono, clip.color)
        return clip

    @property
    def stored(self) -> tuple[StoredSource, StoredSource] | None:
        """Both sources, if both are on disk."""
        if isinstance(self.mono, StoredSource) and isinstance(self.color, StoredSource):
            return self.mono, self.color
        return None

    @property
    def is_live(self) -> bool:
        return self.mono.live or self.color.live

    @property
    def names(self) -> list[str] | None:
        if isinstance(self.mono, FolderSource) and isinstance(self.color, FolderSource):
            return [path.stem for path in self.mono.paths]
        return None

    def loaded_pairs(self) -> Iterator[tuple[Loaded, Loaded]]:
        """Stored frames in their order, with the facts that their files state."""
        assert self.stored
        return zip(*(source.loaded() for source in self.stored))

    def check_lengths(self, *, mono_may_end_first: bool = False) -> None:
        if self.stored:
            mono, color = self.stored
            check_lasts_as_long(color, mono)
            if not mono_may_end_first:
                check_lasts_as_long(mono, color)


def fuse_clip(
    mono: str,
    color: str,
    output: str,
    fields: dict[str, Any],
    pipeline_options: dict[str, Any],
    stream_options: dict[str, Any],
    fps: float | None,
    limit: int | None = None,
) -> None:
    """The options go to `Pipeline` and to `Pipeline.stream`."""
    if sinks.is_on_disk(output):
        path = Path(output)
        check_not_an_input(path.parent if "%" in path.name else path, mono, color)
    clip = Clip.open(mono, color, fields)
    rig = _work_out_rig(clip, pipeline_options) if clip.stored else Rig(**fields)
    rate = fps or getattr(clip.mono, "rate", None) or sinks.DEFAULT_RATE
    count = limit or (clip.stored[1].count if clip.stored else None)
    with (
        api.Pipeline(rig, output_format=sinks.best_format(output, rig), **pipeline_options) as pipeline,
        sinks.open_sink(output, pipeline, rate, live=clip.is_live, names=clip.names, count=count) as sink,
        pipeline.stream(clip.mono, clip.color, **stream_options) as results,
    ):
        logger.info("%s + %s", rig.mono, rig.color)
        reasons: set[str] = set()
        try:
            for result in tqdm(islice(results, limit), total=count, unit=" frames", disable=None):
                sink.write(result)
                if result.reason and result.reason not in reasons:
                    reasons.add(result.reason)
                    logger.info("from one camera alone: %s", result.reason)
        finally:
            results.close()
            if results.stats.delivered:
                print(results.stats)
        if sink.count != limit:
            clip.check_lengths(mono_may_end_first=stream_options.get("keep_unpaired", False))


def _work_out_rig(clip: Clip, options: dict[str, Any]) -> Rig:
    """The rig of stored frames. A side that is not given comes from the first pair that shows one."""
    first, options = next(clip.loaded_pairs()), options | {"gate": True}  # the gate's verdicts tell the sides apart
    with api.open_for(*first, clip.fields, **options) as probe:
        rig = probe.rig
        if "mono_side" in clip.fields or rig.calibration or side_from_parallax(first[0].data, first[1].data, rig):
            return rig
        with api.Pipeline(replace(rig, mono_side=OPPOSITE[rig.mono_side]), **options) as opposite:
            telling = _find_telling_pair(clip, probe, opposite)
    if telling is None:
        return rig
    with api.open_for(*telling, clip.fields, **options) as probe:
        return probe.rig


def _find_telling_pair(clip: Clip, given: api.Pipeline, opposite: api.Pipeline) -> tuple[Loaded, Loaded] | None:
    """Cameras often start with black frames, which match alike on every side."""
    next_try = 0
    with suppress(FrameError, SourceError):  # the stream reports it, after the frames before it
        for index, (mono, color) in enumerate(islice(clip.loaded_pairs(), SEARCHED_FRAMES)):
            if index < next_try:
                continue
            verdicts = [side.examine(mono.data, color.data, [])[0] for side in (given, opposite)]
            # In the colour view a wrong side hardly lowers the score, since the picture then leaves the mono frame out.
            matches_one_side = {verdict.refusal for verdict in verdicts} == {None, UNMATCHED}
            if matches_one_side or shows_side(*verdicts) or side_from_parallax(mono.data, color.data, given.rig):
                return mono, color
            next_try = int(index * SEARCH_GROWTH)
    return None
