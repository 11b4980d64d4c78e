"""The time of `duolens.demosaic` beside demosaicnet's network (Gharbi et al. 2016), on the same cores.

pip install demosaicnet "setuptools<81" && python benchmarks/demosaic.py
"""

import time
from functools import partial

import demosaicnet
import torch
import typer
from tabulate import tabulate

import duolens
from duolens.bench import time_calls
from duolens.calibration.evaluation.simulate import mosaic
from duolens.sample import sample_capture


def milliseconds(work):
    time.sleep(0.3)  # the previous method's threads may still be spinning
    return time_calls(work, 2)["median_ms"]


@torch.no_grad()
def main(models: str = "fast,quality", sizes: str = "768x512,2048x1024"):
    peer, rows = demosaicnet.BayerDemosaick().eval(), []
    for size in sizes.split(","):
        truth = sample_capture(tuple(map(int, size.split("x")))).truth
        planes = demosaicnet.bayer(torch.from_numpy(truth).permute(2, 0, 1)[None] / 255)
        ours = [partial(duolens.demosaic, mosaic(truth), model=model) for model in models.split(",")]
        rows.append([size, *map(milliseconds, [partial(peer, planes), *ours])])
    print(tabulate(rows, ["ms", "demosaicnet", *models.split(",")], "github", ".0f"))


if __name__ == "__main__":
    typer.run(main)
