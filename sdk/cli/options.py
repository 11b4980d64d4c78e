"""Options and output that several commands share."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from duolens.runtime.errors import DuolensError
from duolens.runtime.views.controls import Exposure, checked_exposure

Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Model = Annotated[str, Option(help="fast, quality, paper, or the path of a bundle or checkpoint.")]
BackendName = Annotated[str, Option(help="auto, onnxruntime, tensorrt or torch.")]
RigFile = Annotated[Path | None, Option(help="A rig file.")]
View = Annotated[str | None, Option(help="color or mono: whose viewpoint and size the picture has. By default color.")]
Threads = Annotated[int | None, Option(help="CPU threads. By default the cores, up to 8.")]
Tolerance = Annotated[float | None, Option(min=0, help="The most skew in a pair, in seconds.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
MaxLoss = Annotated[float, Option(help="The most PSNR to lose on average, in dB.")]


def parse_size(text: str, option: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,5})\s*[xX×,*]\s*(\d{1,5})\s*", text)):
        raise DuolensError(f"{option} must be two numbers with an x between them, not {text!r}.")
    return int(match[1]), int(match[2])


def parse_exposure(text: str) -> Exposure:
    try:
        return checked_exposure(float(text))
    except ValueError:
        return checked_exposure(text)


def parse_balance(text: str | None) -> str | tuple[float, ...] | None:
    """The rig checks the gains' values."""
    if text is None or text.strip().lower() == "auto":
        return text
    try:
        red, green, blue = map(float, text.strip(" []()").replace(",", " ").split())
    except ValueError:
        raise DuolensError(f"--white-balance must be auto, or three gains such as 1.9,1,1.6, not {text!r}.") from None
    return red, green, blue


def check_not_an_input(output: Path, *inputs: str | Path) -> None:
    for source in inputs:
        # Links, and disks that ignore letter case, give one file several names. os.path never raises for a long one.
        is_same = os.path.exists(source) and os.path.exists(output) and Path(source).samefile(output)  # noqa: PTH110
        if is_same or os.path.realpath(source) == os.path.realpath(output):
            raise DuolensError(f"{output} is an input too. Choose another output, so that it is not overwritten.")


def print_table(title: str, rows: Sequence[Mapping[str, Any]], digits: int = 3) -> None:
    from tabulate import tabulate

    print(title, tabulate(rows, "keys", floatfmt=f".{digits}f", missingval="-"), "", sep="\n")


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2))
