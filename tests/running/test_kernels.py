"""The CPU kernels against the graphs that they replace. CI also runs this file on emulated Arm, without torch."""

from functools import partial
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from duolens.calibration.verification.examples import CHECK_SIZE, Size, record_examples
from duolens.convert.kernels import check_kernels
from duolens.runtime.backends.kernels import KERNELS
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.weights import SHIPPED, find_weights

STORED = sorted((Path(__file__).parents[1] / "fixtures").glob("*.duolens"))


def check(model, size, threads=2):
    """Gives the names of the kernels that were checked."""
    backend = partial(OnnxRuntime, bundle := find_weights(model).bundle(), cuda=False)
    graphs = {name: bundle.graphs[name] for name in backend().kernels}
    check_kernels(graphs, record_examples(bundle.spec, backend, size), threads)
    return graphs.keys()


@settings(max_examples=8, phases=[Phase.generate])  # shrinking a failure would take many minutes
@given(st.integers(44, 80), st.integers(44, 300), st.integers(1, 19), st.integers(1, 3))
def test_each_kernel_matches_its_graph_at_any_size(half_height, half_width, ratio, threads):
    assert check("fast", Size(2 * half_height, 2 * half_width, ratio), threads) == KERNELS.keys()


@pytest.mark.parametrize("model", [*SHIPPED, *STORED], ids=lambda model: Path(model).stem)
def test_kernels_stand_in_for_the_graphs_of_every_release(model):
    assert len(check(model, CHECK_SIZE)) >= (7 if model == "paper" else 9)
