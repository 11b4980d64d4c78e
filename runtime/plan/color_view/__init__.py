"""Lays out the programs of the colour view."""

from duolens.runtime.plan.color_view.programs import plan_color_view

__all__ = ["plan_color_view"]
