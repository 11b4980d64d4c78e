import asyncio
import itertools
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duolens
from duolens import Feed, Frame, FrameError, Pipeline, Result, Rig, SourceError
from duolens.runtime.stream.gate import RECOVERY_FRAMES, Decider, Verdict
from duolens.runtime.stream.intake import Intake
from duolens.runtime.stream.jobs import Hooks

MONO, COLOR = np.full((64, 64), 120, np.uint8), np.full((64, 64, 3), 120, np.uint8)


@pytest.fixture(scope="module")
def tiny():
    with Pipeline(Rig(64, 64), gate=False) as pipeline:
        yield pipeline


@pytest.fixture
def tiny_in_view(view):
    with Pipeline(Rig(64, 64), view=view, gate=False) as pipeline:
        yield pipeline


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("duolens-r", "duolens-s"))]


def assert_accounted(stats):
    assert stats.received == 2 * stats.delivered - stats.kept_unpaired + sum(stats.dropped.values())


def tinted(index):
    """A colour frame that carries its number through fusion."""
    return np.full((64, 64, 3), (120, 120, 20 + 10 * index), np.uint8)


def tint_of(result):
    return round((int(result.image[32, 32, 2]) - int(result.image[32, 32, 0]) + 100) / 10)


@given(st.sets(st.integers(4, 19), max_size=5), st.sets(st.integers(4, 19), max_size=5), st.integers(0, 99))
def test_jitter_drift_and_drops_never_mispair(tiny_in_view, lost_mono, lost_color, seed):
    jitter = np.random.default_rng(seed).uniform(-0.003, 0.003, (2, 20))
    monos = [Frame(MONO, index / 30 + jitter[0, index]) for index in range(20) if index not in lost_mono]
    colors = [Frame(tinted(index), index / 29.8 + jitter[1, index]) for index in range(20) if index not in lost_color]
    stream = tiny_in_view.stream(monos, colors)
    pairs = [(round(result.timestamp * 30), tint_of(result)) for result in stream]
    assert pairs == [(index, index) for index in range(20) if index not in lost_mono | lost_color]
    assert_accounted(stream.stats)
    assert stream.stats.skew.p99 < 12 and stream.stats.latency["total"].p50 > 0


def test_files_lose_nothing_even_from_a_reused_buffer(tiny_in_view):
    def colors(buffer=COLOR.copy()):  # noqa: B008
        for index in range(20):
            buffer[:] = tinted(index)
            yield buffer

    stream = tiny_in_view.stream([MONO] * 20, colors())
    blues = [int(result.image[32, 32, 2]) for result in stream if not time.sleep(0.003)]
    assert len(blues) == 20 and (np.diff(blues) > 5).all()


def test_live_feeds_drop_their_oldest_frames(tiny):
    mono, color = Feed(), Feed()
    for index in range(10):
        mono.push(MONO, index / 30)
        color.push(COLOR, index / 30)
    mono.close()
    stream = tiny.stream(mono, color)
    assert [round(result.timestamp * 30) for result in stream] == [6, 7, 8, 9]
    assert stream.stats.dropped["overflow"] == 12
    assert_accounted(stream.stats)


def test_a_bad_frame_is_skipped_live_and_an_error_in_files(tiny_in_view):
    monos = [Frame(data, index) for index, data in enumerate([MONO, None, MONO])]
    colors = [Frame(COLOR, index) for index in range(3)]
    stream = tiny_in_view.stream(monos, colors, live=True)
    assert len(list(stream)) == 2 and stream.stats.dropped["bad frame"] == 2
    stream = tiny_in_view.stream(monos, colors)
    with pytest.raises(FrameError):
        list(stream)
    assert stream.stats.delivered == 1
    assert_accounted(stream.stats)


def test_a_sources_own_exception_follows_its_frames(tiny):
    def failing():
        yield from [MONO] * 3
        raise ZeroDivisionError

    stream = tiny.stream(failing(), itertools.repeat(COLOR))
    with pytest.raises(ZeroDivisionError):
        list(stream)
    assert stream.stats.delivered == 3


def test_a_stalled_camera_is_named(tiny):
    with pytest.raises(SourceError, match="colour source gave no frame"):
        list(tiny.stream(itertools.repeat(MONO), Feed(), stall_timeout=0.2))


def test_clocks_that_never_meet_are_named(tiny):
    with pytest.raises(SourceError, match="one clock"):
        list(tiny.stream([Frame(MONO, i) for i in range(9)], [Frame(COLOR, 500 + i) for i in range(9)]))


def test_break_closes_the_sources(tiny):
    closed = []

    def endless(frame):
        try:
            yield from itertools.repeat(frame)
        finally:
            closed.append(True)

    stream = tiny.stream(endless(MONO), endless(COLOR))
    for _ in stream:
        with pytest.raises(duolens.DuolensError, match="running stream"):
            tiny.stream([], [])
        break
    assert len(closed) == 2
    assert_accounted(stream.stats)


def test_closing_the_pipeline_from_another_thread_ends_the_loop():
    pipeline = Pipeline(Rig(64, 64))
    stream, closer = pipeline.stream(Feed(), Feed(), stall_timeout=None), threading.Timer(0.1, pipeline.close)
    closer.start()
    assert list(stream) == []
    closer.join()


def test_hysteresis_hides_every_ruined_frame_without_flicker(shot):
    good = [True, False, True, True, False, *[True] * (RECOVERY_FRAMES + 2)]
    with Pipeline(shot.rig, view="mono") as pipeline:
        results = pipeline.stream([shot.mono // (1 if ok else 32) for ok in good], itertools.repeat(shot.color))
        assert [result.fused for result in results] == [True, *[False] * (4 + RECOVERY_FRAMES), True, True]


def test_the_colour_view_fuses_again_at_the_first_good_frame(shot):
    good = [True, False, True, True, False, False, True]
    with Pipeline(shot.rig) as pipeline:
        stream = pipeline.stream([shot.mono * ok for ok in good], itertools.repeat(shot.color))
        assert [result.fused for result in stream] == good
    assert stream.stats.fallbacks == 3 and "7 frames, 3 from one camera" in str(stream.stats)


def stream_at(pipeline, mono_times, color_times, **options):
    """The times map frame numbers to timestamps. Gives the numbers of the frames that paired, each with its own."""
    monos = [Frame(MONO, stamp) for stamp in mono_times.values()]
    colors = [Frame(tinted(index % 20), stamp) for index, stamp in color_times.items()]
    stream, numbers = pipeline.stream(monos, colors, **options), []
    for result in stream:
        after = numbers[-1] if numbers else -1
        matches = (index for index, stamp in mono_times.items() if stamp == result.timestamp and index > after)
        numbers.append(next(index for index in matches if index % 20 == tint_of(result)))
    assert_accounted(stream.stats)
    return numbers


def steady(count=40):
    return {index: index / 30 for index in range(count)}


@given(
    st.dictionaries(st.integers(0, 39), st.tuples(st.booleans(), st.sampled_from([5, -5, 1e9, -1e9, 77.7])), max_size=4)
)
def test_a_wild_stamp_costs_only_its_own_frame(tiny, wild):
    times = steady(), steady()
    for index, (camera, error) in wild.items():
        times[camera][index] += error * (1 + camera)
    assert stream_at(tiny, *times) == [index for index in range(40) if index not in wild]


@pytest.mark.parametrize(("length", "error"), [(1, 2 / 30), (1, -2 / 30), (10, 5), (10, -5), (25, -5)])
def test_slightly_wild_stamps_and_bursts_of_them(tiny, length, error):
    wild = range(8, 8 + length)
    colors = {index: stamp + error * (index in wild) for index, stamp in steady().items()}
    assert stream_at(tiny, steady(), colors) == [index for index in range(40) if index not in wild]


@given(st.sampled_from([-1000, -20 / 30, 1000]), st.booleans(), st.integers(12, 22), st.integers(0, 6))
def test_clocks_that_jump_together_are_followed(tiny, jump, camera, first_lost, losses):
    lost = range(first_lost, first_lost + losses)
    times = [{index: stamp + jump * (index >= 20) for index, stamp in steady().items()} for _ in range(2)]
    for index in lost:
        del times[camera][index]
    assert stream_at(tiny, *times) == [index for index in range(40) if index not in lost]


def test_a_long_dropout_costs_no_pair(tiny):
    colors = {index: stamp for index, stamp in steady(120).items() if not 10 <= index < 110}
    assert stream_at(tiny, steady(120), colors) == list(colors)


@pytest.mark.parametrize("jump", [1000, -1000])
def test_a_clock_that_leaves_for_good_is_an_error(tiny, jump):
    with pytest.raises(SourceError, match="stopped pairing"):
        stream_at(tiny, steady(), {index: stamp + jump * (index >= 20) for index, stamp in steady().items()})


@pytest.mark.parametrize("error", [1000, -1000])
@pytest.mark.parametrize("length", [1, 3, 30])
@pytest.mark.parametrize("wild_camera", [0, 1])
def test_wild_stamps_cost_live_cameras_only_those_frames(wild_camera, length, error):
    feeds, wild, pairs = (Feed(), Feed()), range(3, 3 + length), []
    with closing(Intake(*feeds)) as intake:
        for index, camera in itertools.product(range(40), range(2)):
            feeds[camera].push(index, index / 30 + error * (camera == wild_camera and index in wild))
            pairs += [(pair.mono.data, pair.color.data, index) for pair in iter(intake.poll, None)]
    assert pairs == [(index,) * 3 for index in range(40) if index not in wild]  # each as soon as it has come


def test_unpaired_colour_frames_can_be_kept(tiny_in_view):
    monos = [Frame(MONO, index / 30) for index in (1, 2, 3, 5, 6)]
    colors = [Frame(tinted(index), index / 30) for index in range(9)]
    stream = tiny_in_view.stream(monos, colors, keep_unpaired=True)
    results = list(stream)
    assert [(round(result.timestamp * 30), tint_of(result)) for result in results] == [(i, i) for i in range(9)]
    alone = [index for index, result in enumerate(results) if not result.fused]
    assert alone == [0, 4, 7, 8] and "mono camera gave no frame" in results[4].reason
    assert stream.stats.kept_unpaired == 4
    assert_accounted(stream.stats)


def test_a_live_stream_that_keeps_unpaired_frames_outlasts_the_mono_camera(tiny):
    color = Feed()
    for index in range(color.capacity):
        color.push(COLOR, index / 30)
    with tiny.stream(Feed(), color, keep_unpaired=True) as stream:
        assert next(stream).timestamp == 0


@pytest.mark.parametrize("live", [True, False])
def test_feeds_serve_one_stream_after_another(tiny, live):
    mono, color = Feed(live=live), Feed(live=live)
    for index in range(3):
        mono.push(MONO, index)
        color.push(COLOR, index)
        with tiny.stream(mono, color) as stream:
            assert next(stream).timestamp == index
        assert stream.stats.received == 2
    for index in range(10):  # with no stream to wait for, push returns
        mono.push(MONO, index)
    color.close()
    with pytest.raises(duolens.DuolensError, match="colour feed was closed"):
        tiny.stream(mono, color)


def test_async_for_leaves_the_event_loop_free(tiny):
    async def main():
        mono, color = Feed(), Feed()

        async def camera():
            for index in range(3):
                await asyncio.sleep(0.01)
                mono.push(MONO, index)
                color.push(COLOR, index)
            mono.close()

        task = asyncio.create_task(camera())
        stamps = [result.timestamp async for result in tiny.stream(mono, color)]
        await task
        return stamps

    assert asyncio.run(main()) == [0, 1, 2]


def test_cancelling_a_task_closes_its_stream(tiny):
    stream = tiny.stream(Feed(), Feed(), stall_timeout=None)

    async def consume():
        async with stream:
            return [result async for result in stream]

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(consume(), 0.1))
    assert not stream.is_running


INTERRUPTS = """
import itertools, sys, threading
import numpy as np
from duolens import Pipeline, Rig

def interrupt_at(count):
    calls = itertools.count()

    def profile(frame, event, argument):  # Python looks for signals as a function starts, and as a builtin returns
        if event in ("call", "c_return") and next(calls) == count:
            raise KeyboardInterrupt

    return profile

mono, color = np.zeros((64, 64), np.uint8), np.zeros((64, 64, 3), np.uint8)
with Pipeline(Rig(64, 64), gate=False, threads=2) as pipeline:
    for count in range(300):
        with pipeline.stream(itertools.repeat(mono), itertools.repeat(color)) as stream:
            next(stream)
            try:
                sys.setprofile(interrupt_at(count))
                for _ in range(20):
                    next(stream)
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
        assert not [thread for thread in threading.enumerate() if thread.name.startswith(("duolens-r", "duolens-s"))]
"""


def test_ctrl_c_at_any_moment_leaves_no_thread_stuck():
    subprocess.run([sys.executable, "-c", INTERRUPTS], check=True, timeout=300)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_stream_in_a_forked_child_is_an_error(tiny):
    with tiny.stream([MONO] * 9, [COLOR] * 9) as stream:
        next(stream)
        if not (child := os.fork()):
            try:
                list(stream)
            except duolens.DuolensError as error:
                os._exit(0 if "fork" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0 and len(list(stream)) == 8


def test_turns_keep_frame_order_while_the_rest_overlaps():
    order, second_has_left = [], threading.Event()

    def fuse(job):
        index = job.frames
        if index != 4:  # a frame may skip a turn, which lets none overtake
            time.sleep(0.01 * (index % 3 == 0))
            with job.in_turn("state"):
                order.append((index, job.slot, job.previous_slot))
        if index == 1:
            second_has_left.set()
        return Result(COLOR, second_has_left.wait(10), "", 0, job.timestamp)

    stream = duolens.Stream(Hooks(3, lambda mono, color, slot: mono, fuse), range(9), range(9), None, None, None)
    assert [result.fused for result in stream] == [True] * 9
    assert order == [(index, index % 3, (index - 1) % 3 if index else None) for index in range(9) if index != 4]


@pytest.mark.parametrize("gains", [[0], [0] * 5, [0, 0.004, 0.01, 0.12]])
def test_dark_first_frames_do_not_use_up_the_side_check(view, shot, gains):
    gains = [*gains, 0.25, 0.25]  # at this light the wrong side passes every other check
    monos, colors = ([(frame * gain).astype(np.uint8) for gain in gains] for frame in (shot.mono, shot.color))
    with Pipeline(replace(shot.rig, mono_side="right"), view=view) as pipeline:
        streamed = list(pipeline.stream(monos, colors))
        processed = [pipeline.process(*pair) for pair in zip(monos, colors)]
    assert all("mono_side='left'" in result.reason for result in streamed[-2:] + processed[-2:])


def test_a_scene_that_never_shows_the_side_is_checked_ever_less():
    decider, flat, checks = Decider("left"), Verdict(40, None), []
    for _ in range(1000):
        assert decider.refusal(flat, lambda: checks.append(1) or flat) is None
    assert 1 < len(checks) <= 11
