"""A verification as one self-contained HTML page."""

from __future__ import annotations

import base64
from pathlib import Path

import cv2
import jinja2
import numpy as np

from duolens.calibration.verification.verification import Exhibit, Verification
from duolens.runtime.files import write_bytes
from duolens.runtime.io.images import encode_image

PICTURE_WIDTH = 640
FULL_ERROR = 16  # 8-bit steps at the top of the error map's scale
SHOWN_BARS = 40


def write_report(verification: Verification, path: str | Path) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    page = template.render(
        report=verification.to_json(),
        charts={
            path: sorted(rows, key=lambda row: -row.loss)[:SHOWN_BARS]
            for path, rows in verification.rows.items()
            if path in verification.judged_rows
        },
        exhibits=[(exhibit, _pictures(exhibit)) for exhibit in verification.exhibits],
        full_error=FULL_ERROR,
    )
    write_bytes(path, page.encode(errors="replace"))


def _pictures(exhibit: Exhibit) -> dict[str, str]:
    error = cv2.convertScaleAbs(cv2.absdiff(exhibit.found, exhibit.expected).max(2), alpha=255 / FULL_ERROR)
    heat = np.ascontiguousarray(cv2.applyColorMap(error, cv2.COLORMAP_INFERNO)[..., ::-1])
    scale = min(1, PICTURE_WIDTH / heat.shape[1])
    pictures = {"Float": exhibit.expected, "Deployed": exhibit.found, "Difference": heat}
    small = {
        name: cv2.resize(x, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for name, x in pictures.items()
    }
    return {name: base64.b64encode(encode_image(image, ".jpg")).decode() for name, image in small.items()}
