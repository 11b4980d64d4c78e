"""Stands in for the module `onnxruntime`, and imports it at its first use.

Some releases abort the process when CPU cores are offline, as in a Jetson's low power modes. So nothing imports it
unless it is needed, and then only through here.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from duolens.runtime.errors import BackendError, require

CPUS = Path("/sys/devices/system/cpu")
# One release aborts on import, and another at its first model.
_TRIAL = (
    "import sys; sys.path[:] = sys.argv[1:];"
    "import onnxruntime.datasets as examples, onnxruntime;"
    "onnxruntime.InferenceSession(examples.get_example('sigmoid.onnx'), providers=['CPUExecutionProvider'])"
)


def load(submodule: str = "") -> ModuleType:
    """An abort cannot be caught, so with cores offline a child process tries first."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its telemetry thread makes any forked child hang at exit
    online, present = _cores("online"), _cores("present")
    if online != present and _trial_aborts(online):
        raise BackendError(
            f"this ONNX Runtime aborts when CPU cores are offline, and only {online} of {present} are online. "
            "Choose a power mode that has them all (on a Jetson, with nvpmodel), or use the tensorrt backend."
        )
    runtime = require("onnxruntime", "running a graph without TensorRT", "Reinstall onnxruntime.")
    return importlib.import_module(f"onnxruntime.{submodule}") if submodule else runtime


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # tools look for such names in every module
        raise AttributeError(name)
    return getattr(load(), name)


def _cores(state: str) -> str:
    try:
        return (CPUS / state).read_text().strip()
    except OSError:  # not Linux
        return ""


@cache
def _trial_aborts(online: str) -> bool:
    """Tried once for each set of online cores."""
    return subprocess.run([sys.executable, "-c", _TRIAL, *sys.path], capture_output=True).returncode < 0
