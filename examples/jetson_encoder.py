"""From two cameras to a Jetson's hardware encoder, until Ctrl-C. It has not been run on a Jetson.

    python jetson_encoder.py rig.yaml

The Orin Nano has no hardware encoder; there, pass a file name such as out.mp4 as --output.
"""

import argparse
from contextlib import suppress

import duolens

# nvvidconv copies each frame into the encoder's memory. A transport stream plays even if its end is missing.
ENCODER = (
    "appsrc ! nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc bitrate=8000000 insert-sps-pps=true"
    " ! h264parse ! mpegtsmux ! filesink location=out.ts"
)

parser = argparse.ArgumentParser()
parser.add_argument("rig")
parser.add_argument("--mono", default="/dev/video0")
parser.add_argument("--color", default="/dev/video1")
parser.add_argument("--output", default=ENCODER)
arguments = parser.parse_args()

rig = duolens.Rig.load(arguments.rig)
mono, color = duolens.open_source(arguments.mono, "mono", rig), duolens.open_source(arguments.color, "color", rig)
with (
    suppress(KeyboardInterrupt),
    duolens.Pipeline(rig, exposure="auto", output_format="NV12") as pipeline,
    duolens.open_sink(arguments.output, pipeline, live=True) as sink,
    pipeline.stream(mono, color, keep_unpaired=True) as stream,
):
    for result in stream:
        sink.write(result)
print(stream.stats)
