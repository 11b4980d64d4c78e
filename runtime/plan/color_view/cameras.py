"""Each camera's own steps: unpack, measure the noise, average with the past, and shrink."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from duolens.runtime.model.color_view import working_length
from duolens.runtime.model.spec import Spec
from duolens.runtime.plan.color_view.unpacking import has_curve, unpack_color, unpack_raw
from duolens.runtime.plan.plan import Plan, Step
from duolens.runtime.rig.canvas import mono_scaling
from duolens.runtime.rig.rig import Camera, Rig


def shrink(plan: Plan, spec: Spec, role: str, plane: str, pitch: int, outputs: list[str]) -> Step:
    """A plane's quads, and its working-size copy."""
    sides = [working_length(length, pitch) for length in plan.buffers[plane].shape[2:]]
    return plan.run(spec.graph(role), [plane, *plan.numbers(pitch, *sides)], outputs)


def halve(plan: Plan, spec: Spec, plane: str, halved: str) -> Step:
    """`shrink`, with the least work on the working-size copy that nothing needs."""
    pitch = min(plan.buffers[plane].shape[2:]) // 64 + 1
    return shrink(plan, spec, "shrink_plane", plane, pitch, [halved, f"{halved} unused"])


class CameraSteps:
    """Both programs leave `<role> plane`, `quads`, `small`, `noise`, and `left`: the share of noise left."""

    def __init__(self, plan: Plan, spec: Spec, rig: Rig, camera: Camera, pitch: int) -> None:
        self._plan, self._spec, self._rig, self._camera, self._pitch = plan, spec, rig, camera, pitch
        self._role = camera.role
        self._layout = "mosaic" if camera.role == "color" else "plane"
        self._blend = spec.graph(f"blend_{self._layout}")
        # The blend's first output is the plane. Any others are the parts in which it keeps that for the next frame.
        self._blended = [f"{self._role} {name}" for name in ("plane", *list(self._blend.outputs)[1:])]
        self._past_parts = self._blended[1:] or self._blended
        self.rgb_frame: str | None = None
        is_resized = camera.role == "mono" and mono_scaling(rig)[1] is not None
        # Resized noise is no longer independent from pixel to pixel, like that of an ISP.
        self.kind = [has_curve(camera) or is_resized, camera.role == "color" and camera.format.kind != "bayer"]

    def alone(self) -> list[Step]:
        """From this frame alone."""
        plan, role = self._plan, self._role
        steps = self._read(role)
        height, width = plan.buffers[f"{role} small"].shape[2:]
        everything = plan.constant(f"{role} all left", np.ones((1, 1, height // 2, width // 2)))
        return [*steps, plan.copy(everything, f"{role} left")]

    def begin_past(self) -> list[Step]:
        """What a stream's first frame does after `alone`. Of a past that is kept in parts, the last takes it all."""
        plan, plane = self._plan, f"{self._role} plane"
        *empty, whole = self._past_parts
        steps: list[Step] = [] if whole == plane else [plan.copy(plane, whole)]
        return steps + [
            plan.copy(plan.constant(f"no {part}", np.zeros(plan.buffers[plane].shape, np.float32)), part)
            for part in empty
        ]

    def with_past(self) -> list[Step]:
        """Call after `begin_past`."""
        plan, role, graph, fresh = self._plan, self._role, self._spec.graph, f"{self._role} fresh"
        quads, small, left = (plan.carry(f"{role} {name}") for name in ("quads", "small", "left"))
        noise, offsets, levels, sums, motion, terms = (
            f"{role} {name}" for name in ("noise", "moved by", "own levels", "changes", "motion", "blend terms")
        )
        (pitch,), axes = plan.numbers(2 * self._pitch), plan.constant("plain axes", np.eye(2))
        steps = [
            *self._read(fresh),
            plan.run(graph("track"), [f"{fresh} small", small, noise], [offsets, levels]),
            plan.run(graph("compare"), [f"{fresh} quads", quads, offsets, axes, levels, pitch], [sums]),
            plan.run(
                graph("recall"),
                [f"{fresh} small", small, left, offsets, sums, noise, pitch],
                [motion, terms, f"{role} left"],
            ),
        ]
        past = [plan.carry(part) for part in self._past_parts]
        if self._spec.has_role("sharpen_plane"):
            sharpening = [
                plan.run(graph(name), [part, motion, pitch], [f"sharpened {part}"])
                for name, part in zip(("sharpen_plane", "sharpen_sites"), past)
            ]
            steps, past = steps + sharpening, [run.outputs[0] for run in sharpening]
        blend = plan.run(self._blend, [f"{fresh} plane", *past, motion, terms, pitch], self._blended)
        return [*steps, blend, self._shrink(role)]

    def _read(self, prefix: str) -> list[Step]:
        plan, plane = self._plan, f"{prefix} plane"
        if self._role == "color":
            self.rgb_frame, steps = unpack_color(plan, self._spec, self._rig, plane)
        else:
            steps = self._read_mono(plane)
        kind = plan.constant(f"{self._role} kind", np.reshape(self.kind, (1, -1, 1, 1)))
        return [
            *steps,
            plan.run(self._spec.graph("measure_noise"), [plane, kind], [f"{self._role} noise"]),
            self._shrink(prefix),
        ]

    def _read_mono(self, plane: str) -> list[Step]:
        plan, spec, (halvings, size) = self._plan, self._spec, mono_scaling(self._rig)
        if size is None:
            return unpack_raw(plan, spec, self._rig, self._camera, plane)
        planes = [f"mono halved {count} times" for count in range(halvings + 1)]
        steps = unpack_raw(plan, spec, self._rig, self._camera, planes[0])
        steps += [halve(plan, spec, larger, smaller) for larger, smaller in pairwise(planes)]
        return [*steps, plan.run(spec.graph("rescale"), [planes[-1], *plan.numbers(*size)], [plane])]

    def _shrink(self, prefix: str) -> Step:
        outputs = [f"{prefix} quads", f"{prefix} small"]
        return shrink(self._plan, self._spec, f"shrink_{self._layout}", f"{prefix} plane", self._pitch, outputs)
