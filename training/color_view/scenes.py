"""What the two lenses see, with the mono camera on the left: real pairs and photos, behind cut-outs and lamps."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from duolens.training.color_view.atlas import Atlas
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.optics import centred, mix_colors, read_at, to_light

REAL_SHARE = 0.45
MARGINS = (8, 40)  # rows and columns around a crop, which a tilted surface or a bent rig brings into view
LAMPS = 3
PAINTED_SHARE = 0.15  # of the cut-outs


class Scene(NamedTuple):
    """In linear light, in which white is one."""

    color: Tensor  # (B, 3, H, W)
    gray: Tensor  # what the mono camera would see from the colour camera's place
    mono: Tensor  # what it sees from its own
    flow: Tensor  # (B, 2, H, W) in pixels; NaN where it is not known


def draw_palette(dice: Dice) -> Tensor:
    """A change (B, 3, 3) of channel order, saturation, tint and brightness."""
    identity = torch.eye(3, device=dice.device)
    order = identity[dice.between(0, 1, 3).flatten(1).argsort(1)][:, None]
    saturation = dice.sometimes(0.5, dice.between(0.5, 1.5), 1.0) * ~dice.chance(0.02)
    matrix = saturation * dice.sometimes(0.4, order, identity) + (1 - saturation) / 3
    gains = dice.sometimes(0.5, dice.between(0.88, 1.12, 3) * dice.between(0.6, 1.25), 1.0)
    return matrix[:, 0] * gains[..., 0]


def _draw_response(dice: Dice) -> Tensor:
    """How the mono sensor weighs R, G and B. Under infrared light, that is far from what the eye sees."""
    red, green, blue = dice.between(0.6, 1.4, 3).split(1, 1)
    usual = torch.cat([0.3 * red, 0.5 * green, 0.2 * blue], 1)
    response = dice.sometimes(0.04, dice.between(0, 1, 3) ** 3 + 0.01, usual)
    return (response / response.sum(1, keepdim=True)).view(-1, 1, 3)


def draw_outline(dice: Dice, size: tuple[int, int], presence: Tensor) -> Tensor:
    """A field at a quarter of `size` that is positive inside blobs or thin strips, and rises by one per pixel or so."""
    quarter = size[0] // 4, size[1] // 4
    field = dice.field((3, 7), quarter) + dice.field((12, 24), quarter) * dice.between(0, 0.6) ** 2
    strips = dice.between(0.02, 0.2) - (field - 0.5).abs()
    inside = dice.sometimes(0.25, strips, field - dice.between(0.3, 1.4))
    return torch.where(presence, inside * dice.between(25, 70), -1.0)


def opacity(outline: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """At places that each image has for itself, or that all share."""
    x, y = (places.expand(len(outline), 1, -1, -1) for places in torch.broadcast_tensors(x, y))
    return (read_at(outline, x / 4, y / 4, "bilinear") + 0.5).clamp(0, 1)


def draw_scene(atlas: Atlas, dice: Dice, size: tuple[int, int], reach: int) -> Scene:
    """Disparities are mostly under `reach` pixels."""
    is_real = dice.chance(REAL_SHARE)
    x, y = centred(*size, is_real)
    response = _draw_response(dice)
    bend = dice.sometimes(0.45, dice.mostly_small(3) + dice.mostly_small(0.006) * x + dice.mostly_small(0.006) * y)
    nearest = reach * dice.between(0.15, 0.97) ** 1.5
    depths = (dice.between(0.15, 1, 3) * nearest).sort(1).values.split(1, 1)
    color, mono, disparity = _draw_layer(atlas, dice, size, is_real, depths[0], reach, bend, response)[:3]
    for depth, on_real, on_photo in zip(depths[1:], (0.1, 0.15), (0.9, 0.6)):
        never = torch.zeros_like(is_real)
        front_color, front_mono, front_disparity, seen_x = _draw_layer(
            atlas, dice, size, never, depth, reach, bend, response
        )
        is_painted, (paint, paint_gray) = dice.chance(PAINTED_SHARE), _draw_paint(dice, size, response)
        front_color = torch.where(is_painted, paint, front_color)
        front_mono = torch.where(is_painted, paint_gray, front_mono)
        outline = draw_outline(dice, size, torch.where(is_real, dice.chance(on_real), dice.chance(on_photo)))
        in_color = opacity(outline, x, y) * ~dice.chance(0.06)  # else only one camera sees it
        color = torch.lerp(color, front_color, in_color)
        mono = torch.lerp(mono, front_mono, opacity(outline, seen_x, y - bend) * ~dice.chance(0.03))
        disparity = torch.where(in_color > 0.5, front_disparity, disparity)
    gray = mix_colors(response, color)
    color, mono = add_lamps(dice, color, mono, response, reach)
    flow = torch.cat([disparity, bend + 0 * disparity], 1)
    scene = Scene(color, gray, mono, flow)
    upside_down = dice.chance(0.3)
    flipped = Scene(color, gray, mono, torch.cat([flow[:, :1], -flow[:, 1:]], 1))
    return Scene(*(torch.where(upside_down, other.flip(2), planes) for planes, other in zip(scene, flipped)))


def _draw_layer(
    atlas: Atlas,
    dice: Dice,
    size: tuple[int, int],
    is_real: Tensor,
    depth: Tensor,
    reach: int,
    bend: Tensor,
    response: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A real pair, or a photo as a tilted plane: both views, the disparity, and where each mono pixel looks at it."""
    height, width = size
    x, y = centred(height, width, depth)
    places = atlas.choose(dice, is_real, height, width)
    # Cropping a real pair's views at different columns moves the whole scene nearer or farther.
    moved = torch.minimum(dice.between(-0.9, 0.3) * places.farthest, reach - places.nearest).maximum(-places.farthest)
    whole = torch.where(is_real, moved, depth).floor()
    room = (depth + 2).clamp_max(MARGINS[1] - 3) * ~is_real
    tilt_x, tilt_y = dice.mostly_small(0.8 / width) * room, dice.mostly_small(1.2 / height) * room
    rest = depth.frac() * ~is_real + tilt_y * y
    seen_x = (x - whole - rest) / (1 + tilt_x)

    around = places._replace(
        start=places.partner_start, top=places.top - MARGINS[0], left=places.left - MARGINS[1] - whole.long()
    )
    palette = draw_palette(dice)
    color, wide = (
        to_light(mix_colors(palette, crops).clamp_(0, 1))
        for crops in (
            atlas.crops(places, height, width),
            atlas.crops(around, height + 2 * MARGINS[0], width + 2 * MARGINS[1]),
        )
    )
    mono = read_at(mix_colors(response, wide), seen_x + whole, y - bend).clamp_min(0)
    return color, mono, atlas.disparities(places, height, width) + whole + rest + tilt_x * x, seen_x


def _draw_paint(dice: Dice, size: tuple[int, int], response: Tensor) -> tuple[Tensor, Tensor]:
    """A plain surface in two colours of one gray, and that gray. Photos seldom have colour edges without luma."""
    gray = dice.log_between(0.005, 0.15)
    hues = (dice.log_between(0.08, 1, 3) for _ in range(2))
    ground, figure = ((hue * gray / mix_colors(response, hue)).clamp_max(1) for hue in hues)
    x, y = centred(*size, gray)
    in_figure = opacity(draw_outline(dice, size, dice.chance(0.8)), x, y)
    return torch.lerp(ground, figure, in_figure), gray


def draw_lamp(dice: Dice, size: tuple[int, int], shift: Tensor | float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
    """A small vivid light: its colour, its opacity, and its opacity `shift` pixels to the right."""
    color = dice.between(0, 1, 3) ** 4 + 0.003
    color = color / color.amax(1, keepdim=True) * dice.between(0.5, 1)
    x, y = centred(*size, color)
    x, y, radius = (
        x - dice.between(-0.5, 0.5) * size[1],
        y - dice.between(-0.5, 0.5) * size[0],
        dice.log_between(1.5, 11),
    )
    here, there = ((radius + 0.5 - torch.hypot(x - moved, y)).clamp_(0, 1) for moved in (0.0, shift))
    return color, here, there


def add_lamps(dice: Dice, color: Tensor, mono: Tensor, response: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """The mono camera sees a lamp at any depth, or blown out, or not at all."""
    has_lamps = dice.chance(0.35)
    for _ in range(LAMPS):
        light, in_color, in_mono = draw_lamp(dice, (color.shape[2], color.shape[3]), dice.between(0, reach))
        color = torch.lerp(color, light, in_color * has_lamps)
        mono = torch.lerp(
            mono, dice.sometimes(0.6, mix_colors(response, light), 1.0), in_mono * (has_lamps & dice.chance(0.7))
        )
    return color, mono
