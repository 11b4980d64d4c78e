"""Fuse frames that arrive in camera callbacks. Two threads stand in for the cameras' SDK."""

import threading
import time

import duolens
from duolens.sample import raw_sample

shot = raw_sample()
mono, color = duolens.Feed(), duolens.Feed()


def camera(on_frame, frame, on_end):
    for index in range(30):
        on_frame(frame, timestamp=index / 30)
        time.sleep(1 / 30)
    on_end()


with duolens.Pipeline(shot.rig) as pipeline, pipeline.stream(mono, color) as stream:
    for feed, frame in ((mono, shot.mono), (color, shot.color)):
        threading.Thread(target=camera, args=(feed.push, frame, feed.close)).start()
    for result in stream:
        if not result.fused:
            print(f"{result.timestamp:.3f}: {result.reason}")
print(stream.stats)
