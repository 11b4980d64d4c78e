import itertools

import cv2
import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve

import duolens
from duolens.calibration.evaluation.metrics import chroma_psnr
from duolens.networks.paper.prior import PATCH, SIMILAR_GRAY, prior_violation
from duolens.networks.paper.propagation import affinities, propagate


@pytest.mark.parametrize("seed", range(3))
def test_propagation_reaches_the_exact_solution(shot, seed):
    ycrcb = cv2.cvtColor(shot.truth[seed * 30 :][:96, :128], cv2.COLOR_RGB2YCrCb) / np.float32(255)
    gray, chroma = ycrcb[..., 0], ycrcb[..., 1] - 0.5
    known = np.random.default_rng(seed).random(gray.shape) < 0.4
    known[:, :24] = known[30:60, 60:90] = False  # the unseen band, and an occlusion
    planes = [torch.tensor(plane, dtype=torch.float32)[None, None] for plane in (gray, chroma, known)]
    weights, width = affinities(planes[0])[0].numpy().reshape(9, -1), gray.shape[1]
    pixels = np.arange(gray.size)
    neighbours = np.array([pixels + y * width + x for y in (-1, 0, 1) for x in (-1, 0, 1)]).clip(0, gray.size - 1)
    mixing = sparse.csr_matrix(((weights * ~known.ravel()).ravel(), (np.tile(pixels, 9), neighbours.ravel())))
    exact = spsolve(sparse.identity(gray.size, format="csr") - mixing, (chroma * known).ravel())
    error = propagate(*planes).numpy().ravel() - exact
    assert 255 * np.sqrt(np.mean(error[~known.ravel()] ** 2)) < 0.5


def test_the_prior_equals_a_brute_force_search():
    random, reach, radius = np.random.default_rng(0), 6, PATCH // 2
    image = random.random((3, 12, 20)) * np.array([0.02, 0.3, 0.3])[:, None, None]
    found = prior_violation(torch.tensor(image, dtype=torch.float32)[None], reach)[0, 0].numpy()
    expected = {}
    for y, x in itertools.product(range(radius, 12 - radius), range(reach + radius, 20 - radius)):
        patches = [image[0, y - radius : y + radius + 1, x - d - radius : x - d + radius + 1] for d in range(reach)]
        similar = [d for d in range(reach) if np.sqrt(np.mean((patches[d] - patches[0]) ** 2)) < SIMILAR_GRAY]
        expected[y, x] = 255 * max(np.linalg.norm(image[1:, y, x] - image[1:, y, x - d]) for d in similar)
    assert 0 < np.count_nonzero(list(expected.values())) < len(expected)
    assert {place: found[place] for place in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("model", ["fast", "quality", "paper"])
def test_a_known_disparity_is_found(model):
    random = np.random.default_rng(1)
    scene = cv2.resize(random.integers(0, 256, (8, 15, 3), np.uint8), (360, 200), interpolation=cv2.INTER_CUBIC)
    left, right = scene[:, :320], scene[:, 40:]
    mono = cv2.cvtColor(left, cv2.COLOR_RGB2GRAY)
    image = duolens.fuse(mono, right, model, view="mono", gate=False, mono_side="left").image
    assert chroma_psnr(image[:, 50:], left[:, 50:]) > chroma_psnr(right, left) + 14


@pytest.mark.parametrize("model", ["fast", "quality", "paper"])
def test_equal_grays_of_different_colours_are_refused(model):
    chroma = cv2.resize(np.random.default_rng(2).integers(80, 176, (5, 12, 2), np.uint8), (320, 200), interpolation=0)
    mono = np.full((200, 320), 128, np.uint8)
    result = duolens.fuse(mono, cv2.cvtColor(np.dstack([mono, chroma]), cv2.COLOR_YCrCb2RGB), model, view="mono")
    assert not result.fused and (model != "paper" or "prior" in result.reason)
