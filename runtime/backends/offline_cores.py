"""Some releases of ONNX Runtime abort the process when CPU cores are offline, as in a Jetson's low power modes."""

from __future__ import annotations

import subprocess
import sys
from functools import cache
from pathlib import Path

from duolens.runtime.errors import BackendError

CPUS = Path("/sys/devices/system/cpu")
# One release aborts on import, and another at its first model.
_TRIAL = (
    "import onnxruntime.datasets as examples, onnxruntime;"
    "onnxruntime.InferenceSession(examples.get_example('sigmoid.onnx'), providers=['CPUExecutionProvider'])"
)


def check_onnx_runtime_starts() -> None:
    """Call before importing it. An abort cannot be caught, so with cores offline a child process tries first."""
    try:
        online, present = ((CPUS / name).read_text().strip() for name in ("online", "present"))
    except OSError:  # not Linux
        return
    if online != present and _trial_aborts(online):
        raise BackendError(
            f"this ONNX Runtime aborts when CPU cores are offline, and only {online} of {present} are online. "
            "Choose a power mode that has them all (on a Jetson, with nvpmodel), or use the tensorrt backend."
        )


@cache
def _trial_aborts(online: str) -> bool:
    """Tried once for each set of online cores."""
    return subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True).returncode < 0
