"""One clean colour frame from a monochrome and a colour camera."""

from duolens import calibration, convert, deploy
from duolens.api import Pipeline, demosaic, fuse
from duolens.runtime.errors import BackendError, DuolensError, FrameError, ModelError, RigError, SourceError
from duolens.runtime.io.sinks import open_sink
from duolens.runtime.io.sources import open_source
from duolens.runtime.pixels.frames import Frame, Result
from duolens.runtime.rig.lenses import Calibration, Lens
from duolens.runtime.rig.rig import Rig
from duolens.runtime.stream.feed import Feed
from duolens.runtime.stream.stream import Stream

# These take models by name, which only this layer knows. Users find them in the packages that do the work.
calibration.verify, convert.convert = deploy.verify, deploy.convert

__version__ = "0.5.0"
__all__ = [
    "BackendError",
    "Calibration",
    "DuolensError",
    "Feed",
    "Frame",
    "FrameError",
    "Lens",
    "ModelError",
    "Pipeline",
    "Result",
    "Rig",
    "RigError",
    "SourceError",
    "Stream",
    "demosaic",
    "fuse",
    "open_sink",
    "open_source",
]
