"""Every network of the colour view."""

from __future__ import annotations

from torch import nn

from duolens.networks.color_view.fusion import ColorArchitecture, ColorFusion
from duolens.networks.color_view.memory import Memory
from duolens.networks.color_view.meter import Balancer


class ColorNetworks(nn.Module):
    """The three parts are trained apart."""

    def __init__(self, architecture: ColorArchitecture) -> None:
        super().__init__()
        self.fusion = ColorFusion(architecture)
        self.memory = Memory()
        self.balancer = Balancer()
