"""What GStreamer sources and sinks share."""

from __future__ import annotations

import importlib
from typing import Any

from duolens.runtime.errors import SourceError, require

FORMAT_NAMES = {"GREY": "GRAY8", "RGB24": "RGB", "BGR24": "BGR", "RGBA32": "RGBA", "YUYV": "YUY2"}  # where they differ


def load_gstreamer() -> tuple[Any, Any, Any]:
    """The modules Gst, GstVideo and GLib, ready for use."""
    gi = require("gi", "a GStreamer pipeline", "Install python3-gi and gir1.2-gst-plugins-base-1.0.")
    try:
        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
    except ValueError as error:
        raise SourceError(f"GStreamer did not load ({error}). Install gir1.2-gst-plugins-base-1.0.") from error
    gst, video, glib = (importlib.import_module(f"gi.repository.{name}") for name in ("Gst", "GstVideo", "GLib"))
    gst.init(None)
    return gst, video, glib
