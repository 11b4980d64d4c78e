"""What a bundle says about each graph of the colour view."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn

from duolens.networks.color_view import stages
from duolens.networks.color_view.fusion import ColorFusion
from duolens.networks.color_view.memory import Memory
from duolens.networks.color_view.passes import COARSE_PLANES, PAINTED_PLANES
from duolens.networks.color_view.picture import display
from duolens.networks.color_view.picture.bands import CELL_PLANES
from duolens.networks.color_view.picture.denoise import CONDITIONS, MAPS
from duolens.networks.color_view.sensing import samples
from duolens.networks.color_view.sensing.gate import REASONS
from duolens.networks.color_view.sensing.meter import Balancer
from duolens.networks.color_view.sharpen import sharpen_plane, sharpen_sites
from duolens.networks.graph import RGB_FRAME, Graph, working
from duolens.runtime.model.color_view import Coding, Look, Settings

DENOISER_HALO = 96  # pixels. It sees a little farther, but what it sees there no longer shows.


def _vector(length: int) -> str:
    return f"1 {length} 1 1"


def _halved(planes: int | str) -> str:
    return f"1 {planes} height/2 width/2"


BYTES = "uint8 lines bytes"
PLANE, OTHER_PLANE = "1 1 plane_rows plane_columns", "1 1 other_rows other_columns"
QUADS = "1 1 plane_rows/2 plane_columns/2"
SMALL = "1 colors height width"
MONO_SMALL = "1 1 mono_height mono_width"
LEFTS = {"color_left": _halved(1), "mono_left": "1 1 mono_height/2 mono_width/2"}
NOISE, NOISES, LEVELS, METERED, FAULTS = (_vector(length) for length in (7, 14, 6, 7, 4))
LOOK, SETTINGS, CHECKS = _vector(len(Look._fields)), _vector(len(Settings._fields)), _vector(1 + len(REASONS))
PITCH = "pitch"
CELLS, MEANS = (f"1 {planes} cell_rows cell_columns" for planes in (CELL_PLANES, 4))
MAP = "map_rows map_columns"
PAINTED, COARSE = f"1 {sum(PAINTED_PLANES)} map_rows*2 map_columns*2", f"1 {sum(COARSE_PLANES)} {MAP}"
SMALL_GRAPH: dict[str, Any] = {"one_thread": True, "small_nodes": True}


def _stage(name: str) -> Callable[..., Graph]:
    def graph(
        role: str,
        function: Callable[..., Any],
        inputs: dict[str, str],
        outputs: dict[str, str],
        network: nn.Module | None = None,
        **facts: Any,
    ) -> Graph:
        return Graph(
            facts.pop("name", role), function, network, inputs=inputs, outputs=outputs, role=role, stage=name, **facts
        )

    return graph


def _unpack_graphs() -> list[Graph]:
    graph = _stage("unpack")
    raw = {
        "frame": BYTES,
        "rows": "read_rows",
        "columns": "3 read_columns",
        "coding": str(len(Coding._fields)),
        "table": "codes",
    }
    rgb = {"frame": RGB_FRAME, "rows": "plane_rows", "columns": "plane_columns", "table": "steps"}
    yuv = {"frame": BYTES, "rows": "3 rows", "columns": "3 columns", "matrix": "3 4"}
    shrunk = {"plane": PLANE, "pitch": PITCH, "rows": "height", "columns": "width"}
    resized = {"plane": OTHER_PLANE, "rows": "plane_rows", "columns": "plane_columns"}
    return [
        graph("unpack", samples.unpack, raw, {"plane": PLANE}),
        graph("unpack_rgb", samples.unpack_rgb, rgb, {"plane": PLANE}),
        graph("rgb_of_yuv", samples.rgb_of_yuv, yuv, {"frame": RGB_FRAME}),
        graph("rescale", stages.rescale, resized, {"plane": PLANE}),
        graph("shrink_mosaic", stages.shrink_mosaic, shrunk, {"quads": QUADS, "small": working(3)}),
        graph("shrink_plane", stages.shrink_plane, shrunk, {"quads": QUADS, "small": working(1)}),
    ]


def _meter_graphs(fusion: ColorFusion, balancer: Balancer) -> list[Graph]:
    graph = _stage("meter")
    surveyed = {"color_small": working(3), "mono_small": MONO_SMALL, "color_noise": NOISE, "mono_noise": NOISE}
    surveyed |= {**LEFTS, "settings": SETTINGS, "earlier": METERED}
    found = {
        "color": working(3),
        "mono": MONO_SMALL,
        "levels": LEVELS,
        "noises": NOISES,
        "faults": FAULTS,
        "metered": METERED,
    }
    return [
        graph(
            "measure_noise",
            stages.measure_noise,
            {"plane": PLANE, "kind": _vector(2)},
            {"noise": NOISE},
            fusion.noise,
            **SMALL_GRAPH,
        ),
        graph("meter", stages.meter_frames, surveyed, found, balancer, **SMALL_GRAPH),
    ]


def _memory_graphs(memory: Memory) -> list[Graph]:
    graph = _stage("remember")
    pair = {"now": SMALL, "past": SMALL}
    recalled = {**pair, "left": _halved(1), "offsets": _halved(2), "sums": _halved(8), "noise": NOISE, "pitch": PITCH}
    moved, parts = {"motion": working(3), "terms": _vector(3), "pitch": PITCH}, {"luma": PLANE, "colors": PLANE}
    sharpened = {"past": PLANE, "motion": working(3), "pitch": PITCH}
    return [
        graph(
            "track", stages.track, {**pair, "noise": NOISE}, {"offsets": _halved(2), "levels": LEVELS}, **SMALL_GRAPH
        ),
        graph(
            "recall",
            stages.recall,
            recalled,
            {"motion": _halved(3), "terms": _vector(3), "left": _halved(1)},
            memory,
            **SMALL_GRAPH,
        ),
        graph("sharpen_plane", sharpen_plane, sharpened, {"plane": PLANE}),
        graph("sharpen_sites", sharpen_sites, sharpened, {"plane": PLANE}),
        graph("blend_mosaic", stages.blend_mosaic, {"now": PLANE, **parts, **moved}, {"plane": PLANE, **parts}),
        graph("blend_plane", stages.blend_plane, {"now": PLANE, "past": PLANE, **moved}, {"plane": PLANE}),
    ]


def _align_graphs(fusion: ColorFusion) -> list[Graph]:
    graph = _stage("align")
    flow = {"flow": working(2), "confidence": _halved(1)}
    features = f"1 {fusion.inspector.planes} aligned_height/8 aligned_width/8"
    compared = {
        "own": PLANE,
        "other": OTHER_PLANE,
        "offsets": working(2),
        "axes": "2 2",
        "levels": LEVELS,
        "pitch": PITCH,
    }
    located = {
        "flow": "1 2 aligned_height aligned_width",
        "into_mono": "1 2 aligned_height aligned_width",
        "to_aligned": working(2),
    }
    refined = {**flow, "sums": working(8), "color": working(3), "noises": NOISES, "levels": LEVELS, "pitch": PITCH}
    found = {**flow, "found": working(2), "features": f"1 {fusion.inspector.planes} height/8 width/8"}
    judged = {
        "features": features,
        "found": working(2),
        "offsets": working(2),
        "far_offsets": working(2),
        "faults": FAULTS,
    }
    judged |= {
        "noises": NOISES,
        "levels": LEVELS,
        "metered": METERED,
        **LEFTS,
        "kinds": _vector(4),
        "settings": SETTINGS,
    }
    judged |= {"pitch": PITCH, "rows": "map_rows", "columns": "map_columns"}
    brief = {"offsets": working(2), "maps": f"1 {MAPS} {MAP}", "conditions": _vector(CONDITIONS), "look": LOOK}
    brief |= {"checks": CHECKS, "shown": working(2)}
    return [
        graph(
            "search",
            stages.search,
            {"color": working(3), "mono": working(1), "reach": "reach"},
            flow,
            fusion.search,
            small_nodes=True,
        ),
        graph("locate", stages.locate, located, {"offsets": working(2)}),
        graph("compare", stages.compare, compared, {"sums": working(8)}),
        *(
            graph("refine_flow", stages.refine, refined, found, refiner, name=f"refine_flow{index}", small_nodes=True)
            for index, refiner in enumerate(fusion.refiners)
        ),
        graph("judge", stages.judge, judged, brief, fusion.inspector, **SMALL_GRAPH),
    ]


def _picture_graphs(fusion: ColorFusion) -> list[Graph]:
    gathered = {
        "color": PLANE,
        "mono": OTHER_PLANE,
        "offsets": working(2),
        "levels": LEVELS,
        "look": LOOK,
        "pitch": PITCH,
    }
    briefed = {
        "color": CELLS,
        "mono": CELLS,
        "means": MEANS,
        "maps": f"1 {MAPS} {MAP}",
        "conditions": _vector(CONDITIONS),
    }
    denoised = {"painted": PAINTED, "coarse": COARSE, "doubt": f"1 1 {MAP}"}
    shown = {"painted": PAINTED, "coarse": COARSE, "means": MEANS, "levels": LEVELS, "look": LOOK}
    shown |= {"matrix": "3 3", "curve": "4", "rows": "rows", "columns": "columns"}
    scored = {"doubt": f"1 1 {MAP}", "levels": LEVELS, "look": LOOK, "checks": CHECKS}
    graph = _stage("display")
    return [
        _stage("gather")("gather", stages.gather, gathered, {"color": CELLS, "mono": CELLS, "means": MEANS}),
        _stage("denoise")(
            "denoise", stages.denoise, briefed, denoised, fusion.denoiser, path="color", halo=DENOISER_HALO
        ),
        graph("display", display.display, shown, {"frame": RGB_FRAME}),
        graph("display_rgb", display.display_rgb, {**shown, "frame": RGB_FRAME, "table": "256"}, {"frame": RGB_FRAME}),
        graph("score", stages.score, scored, {"verdict": f"1 {2 + len(REASONS)}"}, **SMALL_GRAPH),
    ]


def color_view_graphs(fusion: ColorFusion, memory: Memory, balancer: Balancer) -> list[Graph]:
    return [
        *_unpack_graphs(),
        *_meter_graphs(fusion, balancer),
        *_memory_graphs(memory),
        *_align_graphs(fusion),
        *_picture_graphs(fusion),
    ]
