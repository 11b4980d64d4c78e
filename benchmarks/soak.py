"""Streams frames with jitter, drift, drops, wild timestamps and jumps of the clock, in each view.

Exits 1 if a frame is lost, mispaired or not accounted for, or if memory grows.
"""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import typer

import duolens
from duolens.sample import sample_capture

RATE = 30
CODES = 8  # each colour frame carries its number, modulo this, as the place of a blue stripe
DROPPED_SHARE, WILD_SHARE = 0.02, 0.005
JITTER, DRIFT = 0.002, 0.008  # seconds
WILD_SECONDS = (5, 1e9)  # the least and the most by which a wild stamp is off, either way
JUMPS = (-50_000, 200_000, -400_000)  # seconds by which both clocks jump, at even intervals
MOST_GROWTH, MOST_MEMORY = 5, 400  # MiB


def make_timestamps(frames, random):
    """For both cameras: each frame's timestamp, whether it arrives, and whether its stamp is wild."""
    stamps = np.arange(frames) / RATE + random.uniform(-JITTER, JITTER, (2, frames))
    stamps[1] += np.linspace(-DRIFT, DRIFT, frames)
    arrives = random.random((2, frames)) > DROPPED_SHARE
    for number, jump in enumerate(JUMPS):
        first = (number + 1) * frames // (len(JUMPS) + 1)
        stamps[:, first:] += jump
        arrives[number % 2, first - 1] = False  # so one camera shows the jump before the other
    is_wild = random.random((2, frames)) < WILD_SHARE
    errors = np.exp(random.uniform(*np.log(WILD_SECONDS), (2, frames))) * random.choice([-1, 1], (2, frames))
    return stamps + is_wild * errors, arrives, is_wild


def with_stripe(mosaic, code):
    """A faint mark would not do, since the colour view averages it with the frames before."""
    marked = mosaic.copy()
    np.array_split(marked[1::2, 1::2], CODES)[code][:] = 255
    return marked


def blueness(image):
    """Of each place that a stripe may have."""
    red, _, blue = np.transpose([band.mean((0, 1)) for band in np.array_split(image[::8, ::32], CODES)])
    return blue - red


def soak(view, size, frames):
    """Prints the figures, and gives whether they pass."""
    print(f"--- {view} view")
    shot = sample_capture(size, setup=1)
    marked = [with_stripe(shot.color, code) for code in range(CODES)]
    stamps, arrives, is_wild = make_timestamps(frames, np.random.default_rng(0))
    monos = (duolens.Frame(shot.mono, stamps[0, index]) for index in np.flatnonzero(arrives[0]))
    colors = (duolens.Frame(marked[index % CODES], stamps[1, index]) for index in np.flatnonzero(arrives[1]))
    number_at = {stamp: index for index, stamp in enumerate(stamps[0])}

    with duolens.Pipeline(shot.rig, view=view) as pipeline:
        unmarked = blueness(pipeline.process(shot.mono, shot.color).image)
        start = time.perf_counter()
        for _ in range(100):
            pipeline.process(shot.mono, shot.color)
        loop_rate, start = 100 / (time.perf_counter() - start), time.perf_counter()
        is_delivered = np.zeros(frames, bool)
        mispaired, memory, stream = 0, [], pipeline.stream(monos, colors)
        for count, result in enumerate(stream):
            index = number_at[result.timestamp]
            is_delivered[index] = True
            mispaired += (blueness(result.image) - unmarked).argmax() != index % CODES
            if count % 50 == 0:
                memory.append(psutil.Process().memory_info().rss / 2**20)
        stats = stream.stats
        stream_rate = stats.delivered / (time.perf_counter() - start)

    lost = ((arrives & ~is_wild).all(0) & ~is_delivered).sum()
    unaccounted = arrives.sum() - 2 * stats.delivered - sum(stats.dropped.values())
    tenth = max(1, len(memory) // 10)
    growth = max(memory[-tenth:]) - max(memory[:tenth])
    print(f"{arrives.sum()} frames sent, {(arrives & is_wild).sum()} with wild stamps; {len(JUMPS)} jumps of the clock")
    print(stats, f"{lost} pairs lost, {unaccounted} frames unaccounted for, {mispaired} mispaired", sep="\n")
    print(f"resident memory: at most {max(memory):.0f} MiB, {growth:+.1f} MiB from the first tenth to the last")
    print(f"{stream_rate:.0f} frames/s streamed, {loop_rate:.0f} in a loop over process")
    return not (lost or unaccounted or mispaired) and growth < MOST_GROWTH and max(memory) < MOST_MEMORY


def main(frames: int = 3000, width: int = 1280, height: int = 800, views: str = "color,mono"):
    passed = True
    for view in views.split(","):
        with ProcessPoolExecutor(1) as fresh:  # or one view would inherit the other's memory
            passed &= fresh.submit(soak, view, (width, height), frames).result()
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)
