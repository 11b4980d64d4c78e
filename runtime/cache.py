"""Where compiled kernels and engines are kept between runs. The cache only saves time: nothing needs it."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder() -> Path | None:
    """The user's cache, which may not exist or be writable. None for an account without a home."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen) / "duolens"
    try:
        return Path.home() / ".cache" / "duolens"
    except RuntimeError:
        return None
