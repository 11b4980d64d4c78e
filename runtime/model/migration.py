"""Manifests of formats 1 and 2 left their graphs' facts to the code. This is the one place that still knows them."""

from __future__ import annotations

from typing import Any

Fields = dict[str, Any]

_FRAME = {"dtype": "uint8", "shape": ["rows", "columns", 3]}
_STAGES = {"warp": "rectify", "swap": "encode", "nv12": "encode", "grade": "shrink", "grade_frame": "grade"}
_STAGES |= dict.fromkeys(("shrink_gray", "shrink_rgb", "shrink_bayer"), "shrink")
_TONE_SHARE = ["guides", 10]


def migrate(fields: Fields) -> Fields:
    """A manifest's JSON in today's format."""
    if fields["format_version"] >= 3:
        return fields
    old, facts = fields["spec"], _graph_facts(fields["spec"])
    graphs = [
        {
            "name": name,
            "role": name,
            "stage": _STAGES.get(name, name),
            "inputs": {
                tensor: {"dtype": "uint8" if tensor == "frame" else "float32", "shape": shape}
                for tensor, shape in inputs.items()
            },
            "halo": old["halos"].get(name),
            **facts[name],
        }
        for name, inputs in fields["signatures"].items()
    ]
    mono_view = {name: old[name] for name in ("sizing", "reasons", "demosaic_first") if name in old}
    if old.get("banding"):
        mono_view["steady_share"] = _TONE_SHARE
    return fields | {"spec": {"graphs": graphs, "mono_view": mono_view}}


def _floats(*shape: int | str) -> Fields:
    return {"dtype": "float32", "shape": shape}


def _graph_facts(old: Fields) -> dict[str, Fields]:
    to_frame = {"outputs": {"frame": _FRAME}}
    restore = {**to_frame, "stage": "restore", "learned": True, "path": "fallback"}
    upsample = {**to_frame, "role": "upsample", "stage": "upsample"}
    return {
        **_fusion_facts(old),
        "demosaic": {**to_frame, "learned": True, "path": "demosaic"},
        "paint": upsample,
        "upsample": {**upsample, "learned": True, "path": "fused"},
        "gate": {"outputs": {"verdict": _floats(1, 1 + len(old["reasons"]))}, "learned": True, "one_thread": True},
        "restore_bayer": restore,
        "restore_rgb": restore,
        "shrink_gray": {"outputs": {"planes": _floats(1, 1, "height", "width")}},
        "shrink_rgb": {"outputs": {"planes": _floats(1, 3, "height", "width")}},
        "shrink_bayer": {"outputs": {"planes": _floats(1, 3, "height", "width")}},
        "warp": {"outputs": {"planes": _floats(1, "planes", "rows", "columns")}},
        "grade": {"outputs": {"color": _floats(1, 3, "height", "width")}},
        "grade_frame": to_frame,
        "resize": {"outputs": {"frame": {"dtype": "uint8", "shape": ["height", "width", 3]}}},
        "swap": to_frame,
        "nv12": {"outputs": {"frame": {"dtype": "uint8", "shape": ["lines", "columns"]}}},
        "prior": {"outputs": {"violation": _floats(1, 1, "height", "width")}},
    }


def _fusion_facts(old: Fields) -> dict[str, Fields]:
    fusion = {"role": "fusion", "stage": "fusion", "learned": True, "path": "fused"}
    matching = {**fusion, "always_float": ["matcher."]}

    def planes(count: int, ratio: int, batch: int | str = 1, rows: str = "height") -> Fields:
        scale = f"/{ratio}" if ratio > 1 else ""
        return _floats(batch, count, rows + scale, "width" + scale)

    def results(*batch_and_rows: Any) -> Fields:
        return {
            "coefficients": planes(old["coefficient_planes"], 1, *batch_and_rows),
            "evidence": planes(old["evidence_planes"], old["evidence_ratio"], *batch_and_rows),
        }

    if not (counts := old.get("banding")):
        return {"fusion": {**(matching if old["upsampler"] == "paint" else fusion), "outputs": results()}}
    ratios = {"halves": 2, "quarters": 4, "eighths": 8}
    surveyed = {name: planes(counts[name], ratio, "bands", "band") for name, ratio in ratios.items()}
    guides = {"guides": planes(counts["guides"], 8)}
    return {
        "survey": {**matching, "outputs": surveyed, "small_nodes": True},
        "settle": {**fusion, "outputs": guides, "small_nodes": True, "one_thread": True},
        "refine": {**fusion, "outputs": results("bands", "band"), "small_nodes": True},
    }
