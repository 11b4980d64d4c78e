"""Rebuilds the shipped models: `python -m duolens.ship [NAME=CHECKPOINT ...]`.

Each named model takes that checkpoint first; with no arguments, every bundle is exported again.
With `--kernels`, no model changes, and the CPU kernels only learn the digests of today's graphs.
"""

from __future__ import annotations

import json
import sys

from duolens.calibration.verification.examples import CHECK_SIZE
from duolens.convert.export import example_feeds, export, export_graphs
from duolens.convert.kernels import check_kernels
from duolens.networks.checkpoint import load_checkpoint, save_checkpoint
from duolens.networks.model import ARCHITECTURES, Model
from duolens.runtime.backends.kernels import DIGESTS_FILE, KERNELS, KNOWN_DIGESTS
from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.files import write_bytes
from duolens.runtime.model.digest import graph_digest
from duolens.weights import MODELS, SHIPPED


def ship(name: str, checkpoint: str = "") -> None:
    if name not in SHIPPED:
        raise DuolensError(unknown("model", name, SHIPPED))
    model = load_checkpoint(checkpoint or MODELS / f"{name}.safetensors")
    if model.architecture != ARCHITECTURES[name]:
        raise DuolensError(f"{checkpoint} is not the architecture of {name!r}.")
    bundle = export(model, name)
    learn_digests(model)
    save_checkpoint(model, MODELS / f"{name}.safetensors")
    bundle.save(MODELS / f"{name}.duolens")
    print(MODELS / f"{name}.duolens")


def learn_digests(model: Model) -> None:
    """Lets each kernel stand in for the model's graph of its name, once it has given the same results."""
    graphs = export_graphs(model, KERNELS)
    check_kernels(graphs, example_feeds(model, CHECK_SIZE))
    for name, graph in graphs.items():
        KNOWN_DIGESTS[name] = sorted({*KNOWN_DIGESTS.get(name, ()), str(graph_digest(graph))})
    write_bytes(DIGESTS_FILE, json.dumps(KNOWN_DIGESTS, indent=1, sort_keys=True).encode() + b"\n")


def main(arguments: list[str]) -> None:
    if arguments == ["--kernels"]:
        for name, architecture in ARCHITECTURES.items():
            model = Model(architecture).eval()  # graphs with kernels have no weights, but their examples need some
            model.load_state_dict(load_checkpoint(MODELS / f"{name}.safetensors").state_dict(), strict=False)
            learn_digests(model)
        print(DIGESTS_FILE)
        return
    for argument in arguments or SHIPPED:
        ship(*argument.split("=", 1))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except DuolensError as error:
        sys.exit(f"error: {error}")
