"""The graphs that have the same form in every model of the mono view, whatever networks are inside."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from duolens.networks.color import mix
from duolens.networks.graph import CELL, GRAY_FRAME, RGB_FRAME, Graph, call, on_frame, to_planes, working
from duolens.networks.resample import shrink, spread_mosaic
from duolens.runtime.model.spec import SAMPLE_SIDE, SAMPLES

VIEWS = {"mono": working(1), "color": working(3)}
# `reach` is a number, as a length: the search range in working pixels.
MATCH_INPUTS = {**VIEWS, "valid": working(1), "reach": "reach"}


def shrink_graphs(multiple: int, *, mosaics: bool) -> list[Graph]:
    """From frames to the working size, whose sides divide by `multiple`. Not every model reads `mosaics`."""

    def shrink_gray(frame: Tensor, cell: Tensor) -> Tensor:
        return shrink(to_planes(frame), cell, multiple)

    def shrink_rgb(frame: Tensor, cell: Tensor, mixing: Tensor) -> Tensor:
        return mix(mixing, shrink(to_planes(frame), cell, multiple))

    def shrink_bayer(frame: Tensor, cell: Tensor, sites: Tensor) -> Tensor:
        return shrink(spread_mosaic(to_planes(frame), sites), cell, multiple)

    return [
        Graph(function.__name__, function, inputs=inputs, outputs={"planes": working(planes)}, stage="shrink")
        for function, planes, inputs in (
            (shrink_gray, 1, {"frame": GRAY_FRAME, "cell": CELL}),
            (shrink_rgb, 3, {"frame": RGB_FRAME, "cell": CELL, "mixing": "3 3"}),
            (shrink_bayer, 3, {"frame": GRAY_FRAME, "cell": CELL, "sites": "3 2 2"}),
        )
        if mosaics or function is not shrink_bayer
    ]


def fusion_graph(network: nn.Module, coefficient_planes: int, evidence: str, **facts: Any) -> Graph:
    """Fusion as one graph on the whole frame."""
    outputs = {"coefficients": working(coefficient_planes), "evidence": evidence}
    return Graph("fusion", call, network, inputs={**MATCH_INPUTS, "cell": CELL}, outputs=outputs, path="fused", **facts)


def upsample_graph(name: str, network: nn.Module, coefficient_planes: int, **facts: Any) -> Graph:
    inputs = {"frame": GRAY_FRAME, "coefficients": working(coefficient_planes), "cell": CELL}
    return Graph(name, on_frame, network, inputs=inputs, outputs={"frame": RGB_FRAME}, role="upsample", **facts)


def gate_graph(network: nn.Module, evidence_planes: int, reasons: int) -> Graph:
    """It has no path, so it stays in float: it is tiny, and must be right on frames unlike a calibration's."""
    side = SAMPLES * SAMPLE_SIDE
    inputs = {"evidence": working(evidence_planes), "samples": f"1 3 {side} {side}", "cell": CELL}
    return Graph("gate", call, network, inputs=inputs, outputs={"verdict": f"1 {1 + reasons}"}, one_thread=True)
