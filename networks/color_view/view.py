"""Every network of the colour view."""

from __future__ import annotations

from torch import nn

from duolens.networks.color_view.fusion import ColorArchitecture, ColorFusion
from duolens.networks.color_view.graphs import color_view_graphs
from duolens.networks.color_view.memory import Memory
from duolens.networks.color_view.sensing.gate import REASONS
from duolens.networks.color_view.sensing.meter import Balancer
from duolens.networks.graph import Graph
from duolens.runtime.model.color_view import WORKING_MULTIPLE
from duolens.runtime.model.spec import ColorView, Sizing


class ColorNetworks(nn.Module):
    """The three parts are trained apart."""

    def __init__(self, architecture: ColorArchitecture) -> None:
        super().__init__()
        self.fusion = ColorFusion(architecture)
        self.memory = Memory()
        self.balancer = Balancer()
        self.view = ColorView(Sizing(architecture.working_pixels, 1, WORKING_MULTIPLE), REASONS)

    def graphs(self) -> list[Graph]:
        return color_view_graphs(self.fusion, self.memory, self.balancer)
