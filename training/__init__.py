"""Training scenes, losses and the training loop."""

from duolens.training.growth import grow
from duolens.training.loop import Schedule
from duolens.training.own_rig.captures import RigCaptures
from duolens.training.run import fine_tune, train

__all__ = ["RigCaptures", "Schedule", "fine_tune", "grow", "train"]
