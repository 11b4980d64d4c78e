"""The CPU kernels against the graphs that they replace. CI also runs this file on emulated Arm, without torch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duolens.convert.checks import CHECK_SIZES, example_inputs
from duolens.runtime.backends.kernels import KERNELS
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.workers import Workers
from duolens.weights import find_weights


@given(st.integers(32, 300), st.integers(32, 70), st.integers(1, 19), st.integers(1, 3))
@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_matches_its_graph(name, half_width, half_height, ratio, threads):
    bundle = find_weights("fast").bundle()
    rows, columns = 2 * half_height - (name == "paint"), 2 * half_width - (name == "shrink_rgb")
    sizes = {"rows": rows, "columns": columns, "height": rows // ratio + 8, "width": columns // ratio + 8}
    feed = example_inputs(bundle.manifest.signatures[name], {**CHECK_SIZES, **sizes, "ratio": ratio})
    (expected,) = open_session(bundle.graphs[name], {}, 1).run(None, feed)
    found, workers = np.empty_like(expected), Workers(threads)
    KERNELS[name](workers, *feed.values(), found)
    workers.close()
    assert np.abs(found - expected.astype(float)).max() <= (
        1 if found.dtype == np.uint8 else 0.01 if name == "warp" else 1e-4
    )
