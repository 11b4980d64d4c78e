"""Manifests of every format, kernels by digest, and files that are damaged or of the wrong kind."""

import ast
import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import duolens
from duolens import ModelError
from duolens.calibration import verify
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.verification.examples import CHECK_SIZE
from duolens.convert.export import example_feeds, export_graphs
from duolens.convert.kernels import check_kernels
from duolens.networks.checkpoint import load_checkpoint, save_checkpoint
from duolens.runtime.backends.kernels import KERNELS, KNOWN_DIGESTS, stand_ins
from duolens.runtime.io.images import write_image
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.digest import graph_digest
from duolens.weights import MODELS, SHIPPED, find_weights

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"


def with_graph(bundle, name, graph):
    return replace(bundle, graphs=bundle.graphs | {name: graph})


def with_red_and_blue_swapped(bundle, name):
    model = onnx.load_from_string(bundle.graphs[name])
    next(node for node in model.graph.node if "output0" in node.output).output[0] = "rgb"
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 1, 0]), "order"))
    model.graph.node.append(helper.make_node("Gather", ["rgb", "order"], ["output0"], axis=2))
    return with_graph(bundle, name, model.SerializeToString())


@pytest.fixture
def captures(shot, tmp_path):
    write_image(tmp_path / "captures/scene/mono.png", shot.mono)
    write_image(tmp_path / "captures/scene/color.png", shot.color)
    return tmp_path / "captures"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_migrated_manifest_says_what_the_networks_say_and_can_be_saved(version, tmp_path):
    stored = Bundle.load(FIXTURES / f"bundle-v{version}.duolens")
    declared = load_checkpoint(FIXTURES / f"checkpoint-v{version}.safetensors").spec
    assert stored.spec.is_like(declared)
    for graph in stored.spec.graphs:  # a stored graph keeps its own words for its inputs' sizes
        assert replace(graph, inputs={}) == replace(declared.named(graph.name), inputs={})
    stored.save(tmp_path / "again")
    assert Bundle.load(tmp_path / "again") == stored


def test_the_known_digests_are_those_of_graphs_that_their_kernels_are_tested_against():
    """Today's exports are checked here, and stored bundles in test_kernels. See `python -m duolens.ship --kernels`."""
    witnesses = [find_weights(model).bundle().graphs for model in (*SHIPPED, *FIXTURES.glob("*.duolens"))]
    for model in (find_weights(name).load() for name in SHIPPED):
        witnesses.append(graphs := export_graphs(model, KERNELS))
        assert stand_ins(graphs).keys() == graphs.keys()
        check_kernels(graphs, example_feeds(model, CHECK_SIZE))
        assert not any(node.op_type == "If" for g in graphs.values() for node in onnx.load_from_string(g).graph.node)
    for name, digests in KNOWN_DIGESTS.items():
        assert set(digests) <= {graph_digest(graphs[name]) for graphs in witnesses if name in graphs}


def test_a_digest_ignores_how_a_graph_is_written_but_not_what_it_computes():
    graph = find_weights("fast").bundle().graphs["nv12"]
    model = onnx.load_from_string(graph)
    model.producer_version = "another"
    ports = {value.name for value in (*model.graph.input, *model.graph.output)}
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
        for names in (node.input, node.output):
            names[:] = [name if name in ports or not name else f"renamed{name}" for name in names]
    for weight in model.graph.initializer:
        weight.name = f"renamed{weight.name}"
    for node in [node for node in model.graph.node if node.op_type == "Constant"]:
        model.graph.initializer.append(
            numpy_helper.from_array(numpy_helper.to_array(node.attribute[0].t), node.output[0])
        )
        model.graph.node.remove(node)
    assert graph_digest(model.SerializeToString()) == graph_digest(graph)

    def changed(change):
        change((other := onnx.load_from_string(model.SerializeToString())).graph)
        return graph_digest(other.SerializeToString())

    def first(graph, operator):
        return next(node for node in graph.node if node.op_type == operator)

    changes = [
        lambda graph: setattr(graph.initializer[-1], "raw_data", graph.initializer[-1].raw_data[::-1]),
        lambda graph: setattr(first(graph, "Add"), "op_type", "Sub"),
        lambda graph: first(graph, "MatMul").input.reverse(),
        lambda graph: first(graph, "Transpose").attribute[0].ints.reverse(),
    ]
    assert len({graph_digest(graph), *map(changed, changes), graph_digest(b"junk")}) == len(changes) + 2


def test_a_changed_graph_runs_as_it_is(shot):
    changed = with_red_and_blue_swapped(find_weights("fast").bundle(), "paint")
    options = {"backend": "cpu", "view": "mono"}
    found, expected = (duolens.fuse(shot.mono, shot.color, model, **options).image for model in (changed, "fast"))
    assert psnr(found[..., ::-1], expected) > 55


@pytest.mark.parametrize("name", ["paint", "swap", "resize", "restore_bayer"])
def test_verify_fails_a_wrong_graph_whether_or_not_the_captures_reach_it(name, captures):
    found = verify(with_red_and_blue_swapped(find_weights("fast").bundle(), name), captures, rank_layers=False)
    assert not found.passed and repr(name) in found.failures[0]


def test_verify_fails_a_graph_of_junk(cli, captures, tmp_path):
    with_graph(find_weights("fast").bundle(), "paint", b"junk").save(tmp_path / "bad")
    for options in (["--report", tmp_path / "report.html"], ["--json"]):
        done = cli("verify", tmp_path / "bad", "--captures", captures, *options)
        assert done.status == 1 and "the graph 'paint' does not run" in done.out
    assert not json.loads(done.out)["passed"]


def test_verify_uses_no_kernel(captures, monkeypatch):
    monkeypatch.setitem(KERNELS, "paint", lambda *arguments: pytest.fail("a kernel hid its graph"))
    assert verify("fast", captures, backend="onnxruntime", rank_layers=False).passed


def flipped(content, places):
    draws = random.Random(0)
    for place in places:
        yield content[:place] + bytes([content[place] ^ 1 << draws.randrange(8)]) + content[place + 1 :]


def test_a_flipped_bit_in_a_checkpoint_is_refused(tmp_path):
    save_checkpoint(find_weights("fast").load(), path := tmp_path / "model.safetensors")
    content = path.read_bytes()
    header = range(content.index(b"format_version"), content.index(b"checksum") + 40, 7)
    for damaged in flipped(content, [0, 8, *header, *range(1000, len(content), len(content) // 10)]):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match=path.name):
            load_checkpoint(path)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_flipped_bit_in_a_checkpoint_with_no_checksum_raises_only_a_model_error(tmp_path):
    content, path, refused = (FIXTURES / "checkpoint-v3.safetensors").read_bytes(), tmp_path / "old.safetensors", 0
    no_width = content.replace(b'fusion_width\\": 16', b'fusion_width\\":  0')
    for damaged in (no_width, *flipped(content, range(0, 600, 5))):
        path.write_bytes(damaged)
        try:
            load_checkpoint(path)
        except ModelError:
            refused += 1
    assert refused > 80


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6])
def test_a_stored_checkpoint_is_the_same_model_when_saved_again(version, tmp_path):
    stored = load_checkpoint(FIXTURES / f"checkpoint-v{version}.safetensors")
    save_checkpoint(stored, tmp_path / "again")
    assert load_checkpoint(tmp_path / "again").architecture == stored.architecture


def test_a_single_onnx_graph_is_no_model(cli, tmp_path):
    (tmp_path / "gate.onnx").write_bytes(find_weights("fast").bundle().graphs["gate"])
    assert "a single graph" in cli("convert", tmp_path / "gate.onnx", "-o", tmp_path / "out").err


def test_no_output_overwrites_an_input(cli, shot, captures, tmp_path):
    bundle, rig, frame = tmp_path / "a.duolens", tmp_path / "rig.yaml", captures / "scene/mono.png"
    bundle.write_bytes((MODELS / "fast.duolens").read_bytes())
    (tmp_path / "link").symlink_to(bundle)
    shot.rig.save(rig)
    before = [path.read_bytes() for path in (bundle, rig, frame)]
    for output in (bundle, tmp_path / "link", rig, frame):
        for command in (["convert", bundle, "--precision", "fp16", "-o"], ["verify", bundle, "--report"]):
            assert "is an input too" in cli(*command, output, "--rig", rig, "--captures", captures).err
    assert [path.read_bytes() for path in (bundle, rig, frame)] == before


@pytest.mark.parametrize(
    ("folder", "below"),
    {
        "runtime": [],
        "networks": ["runtime"],
        "calibration": ["runtime"],
        "convert": ["runtime", "networks", "calibration"],
        "training": ["runtime", "networks", "calibration"],
    }.items(),
)
def test_no_folder_imports_upward(folder, below):
    imported = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {f"{prefix}{alias.name}" for alias in node.names}
    assert {name.split(".")[1] for name in imported if name.startswith("duolens.")} <= {folder, *below}
