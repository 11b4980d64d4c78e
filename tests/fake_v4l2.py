"""Stand-ins for the kernel's side of V4L2, under the real linuxpy. Each camera is unplugged after three frames."""

import errno
import mmap
import time

import numpy as np
from linuxpy.video import device as linuxpy

FRAMES = 3
BYPASS_MODE, PREFERRED_STRIDE = 0x9A2064, 0x9A206E
TEGRA_CLOCK_LEAD = 29


class Driver:
    """A camera with one mode, no controls, and padded rows. Each method in capitals answers that ioctl."""

    name = b"uvcvideo"

    def __init__(self, monkeypatch, rows, width, fourcc):
        self.rows, self.width, self.fourcc = rows, width, fourcc
        self.exposures = [time.monotonic() + index / 30 for index in range(FRAMES)]
        self.controls, self.buffers, self.queued, self.sent = {}, [], [], 0
        self.stride = rows.shape[1] + 24
        monkeypatch.setattr(linuxpy, "ioctl", lambda file, request, argument: getattr(self, request.name)(argument))
        monkeypatch.setattr(linuxpy, "mem_map", lambda file, length, offset: self.buffers[offset])

    def QUERYCAP(self, answer):
        answer.driver = self.name
        answer.capabilities = answer.device_caps = linuxpy.Capability.VIDEO_CAPTURE | linuxpy.Capability.STREAMING

    def S_CTRL(self, control):
        if control.id not in self.controls:
            raise OSError(errno.EINVAL, "Invalid argument")
        self.controls[control.id] = control.value

    def G_FMT(self, answer):
        mode = answer.fmt.pix
        mode.width, mode.height, mode.bytesperline = self.width, len(self.rows), self.stride
        mode.pixelformat, mode.sizeimage = int.from_bytes(self.fourcc.encode(), "little"), self.size

    S_FMT = G_FMT

    def REQBUFS(self, request):
        self.buffers = [mmap.mmap(-1, self.size) for _ in range(request.count)]

    def QUERYBUF(self, buffer):
        buffer.length, buffer.m.offset = self.size, buffer.index

    def QBUF(self, buffer):
        self.queued.append(buffer.index)

    def STREAMON(self, kind):
        assert self.buffers

    def STREAMOFF(self, kind):
        self.queued.clear()

    def DQBUF(self, buffer):
        if self.sent == FRAMES:
            raise OSError(errno.ENODEV, "No such device")
        if not self.queued:
            raise OSError(errno.EAGAIN, "no buffer is queued")
        buffer.index, buffer.bytesused = self.queued.pop(0), self.size
        self.buffers[buffer.index][:] = self.picture()[: self.size]
        buffer.timestamp.secs, buffer.timestamp.usecs = divmod(
            round(self.stamp(self.exposures[self.sent]) * 1e6), 10**6
        )
        self.sent += 1

    @property
    def size(self):
        return self.stride * len(self.rows)

    def picture(self, alignment=1):
        padding = self.stride - self.rows.shape[1] + -self.stride % alignment
        return np.pad(self.rows, ((0, 0), (0, padding))).tobytes()

    def stamp(self, exposure):
        return exposure


class TegraDriver(Driver):
    """A Jetson's, as Argus leaves it."""

    name = b"tegra-video"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.controls = {BYPASS_MODE: 1, PREFERRED_STRIDE: 0}

    def S_FMT(self, answer):
        self.stride = max(self.controls[PREFERRED_STRIDE], self.rows.shape[1])
        self.G_FMT(answer)

    def QBUF(self, buffer):
        if not self.controls[BYPASS_MODE]:
            super().QBUF(buffer)

    def picture(self):
        """The hardware starts each row at a multiple of 64 bytes, whatever stride the driver reports."""
        return super().picture(alignment=64)

    def stamp(self, exposure):
        readings = ((time.clock_gettime(time.CLOCK_MONOTONIC_RAW), time.monotonic()) for _ in range(5))
        return exposure + max(raw - monotonic for raw, monotonic in readings) + TEGRA_CLOCK_LEAD
