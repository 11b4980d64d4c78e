"""Compiled CPU equivalents of full-size graphs that have no weights.

ONNX Runtime writes every full-size intermediate to memory, which makes these passes ten times slower as graphs.
A kernel is named after its graph, and takes the workers, the graph's inputs and then its outputs. It stands in only
for a graph whose digest is in `digests.json`. To add one, list it here and run `python -m duolens.ship --kernels`.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from duolens.runtime.backends.kernels.color_view import COLOR_VIEW_KERNELS
from duolens.runtime.backends.kernels.frames import grade_frame, nv12, resize, rgba, swap
from duolens.runtime.backends.kernels.paint import paint
from duolens.runtime.backends.kernels.resample import shrink_bayer, shrink_gray, shrink_rgb, warp
from duolens.runtime.model.digest import graph_digest

Kernel = Callable[..., None]

KERNELS: dict[str, Kernel] = {
    function.__name__: function
    for function in (
        shrink_gray,
        shrink_rgb,
        shrink_bayer,
        paint,
        warp,
        grade_frame,
        resize,
        swap,
        nv12,
        rgba,
        *COLOR_VIEW_KERNELS,
    )
}
DIGESTS_FILE = Path(__file__).with_name("digests.json")
KNOWN_DIGESTS: dict[str, list[str]] = json.loads(DIGESTS_FILE.read_bytes())


def stand_ins(graphs: Mapping[str, bytes]) -> dict[str, Kernel]:
    """The kernels that are known to compute what these graphs do."""
    found = {}
    for name in KERNELS.keys() & graphs.keys():
        if graph_digest(graphs[name]) in KNOWN_DIGESTS.get(name, ()):
            found[name] = KERNELS[name]
        else:
            logging.getLogger(__name__).info("no kernel is tested against this %r, so it runs as a graph", name)
    return found
