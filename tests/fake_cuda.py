"""Strict stand-ins for pycuda, cuda-bindings and TensorRT that move real bytes and run the graphs.

Work on a stream happens only when something waits for it, so a missing sync gives a wrong picture. Every other
misuse is recorded in `Device.faults`, because a backend might catch an exception.
"""

import sys
import threading
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime

MULTIPROCESSOR_COUNT = 16
STRONGLY_TYPED, TF32 = 1, 6
CAPTURE_FAILED = 901


class CudaError(Exception):
    pass


class Device:
    def __init__(self, multiprocessors):
        self.name, self.version, self.multiprocessors = "Orin", "10.3.0", multiprocessors
        self.memory, self.next_address = {}, 0x10000
        self.faults, self.objects, self.pinned = [], weakref.WeakSet(), weakref.WeakValueDictionary()
        self.retained = self.allocations = self.builds = self.graph_launches = self.device_copies = 0
        self.uploads = self.downloads = self.host_waits = 0
        self.graphs, self.streams = {}, weakref.WeakValueDictionary()
        self.default_stream = []  # the work that a non-blocking stream does not wait for
        self.loggers, self.during_capture = [], lambda: None
        self.fail_allocation = self.fail_execution = self.fail_capture = None
        self.local, self.lock = threading.local(), threading.RLock()

    @property
    def depth(self):
        return getattr(self.local, "depth", 0)

    def require(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def use(self, what):
        self.require(self.depth and self.retained, f"{what} without a current context")

    def synchronize(self):
        self.use("synchronize")
        streams = list(self.streams.values())
        if any(stream.capture is not None for stream in streams):
            raise CudaError("operation not permitted when stream is capturing")
        for queue in (self.default_stream, *(stream.pending for stream in streams)):
            self.drain(queue)

    def drain(self, queue):
        with self.lock:
            while queue:
                queue.pop(0)()

    def allocate(self, size):
        with self.lock:
            address, self.next_address = self.next_address, self.next_address + (size + 511) // 256 * 256
            self.memory[address] = np.full(size, 0xCD, np.uint8)
        return address

    def view(self, address, size):
        start = max((base for base in list(self.memory) if base <= int(address)), default=None)
        offset = int(address) - (start or 0)
        if start is None or offset + size > len(self.memory[start]):
            raise CudaError("illegal address")
        return self.memory[start][offset : offset + size]

    def assert_clean(self):
        assert not self.faults
        assert self.retained <= 1 and self.depth == 0 and len(self.loggers) <= 1
        assert not self.memory and not self.graphs and not self.pinned and not list(self.objects)


class GpuArray:
    """An array that the application is still filling, on a stream of its own."""

    def __init__(self, device, array, offset=0):
        self.device, self.base = device, device.allocate(array.nbytes + offset)
        self.host = device.view(self.base + offset, array.nbytes).reshape(array.shape)
        device.default_stream.append(lambda: np.copyto(self.host, array))
        self.__cuda_array_interface__ = {"shape": array.shape, "typestr": "|u1", "data": (self.base + offset, False)}

    def free(self):
        del self.device.memory[self.base]


def install(monkeypatch, *, cuda_graphs=True, multiprocessors=8):
    device = Device(multiprocessors)
    driver = _pycuda(device)
    modules = {"pycuda": SimpleNamespace(driver=driver), "pycuda.driver": driver, "tensorrt": _tensorrt(device)}
    modules["cuda.bindings.driver"] = _bindings(device) if cuda_graphs else None
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return device


def _module(**members):
    module = ModuleType("fake")
    vars(module).update(members)
    return module


def _pycuda(device):
    class Context:
        def push(self):
            device.local.depth = device.depth + 1

        @staticmethod
        def pop():
            device.use("pop")
            device.local.depth -= 1

        synchronize = staticmethod(device.synchronize)

        def detach(self):
            """pycuda pushes the context to release it, and never pops it."""
            self.push()
            device.retained -= 1
            self.detached = True

        def __del__(self):
            if not hasattr(self, "detached"):
                self.detach()

    def retain():
        device.retained += 1
        return Context()

    class Stream:
        def __init__(self, flags=0):
            device.use("Stream")
            device.allocations += 1
            self.handle, self.pending, self.capture = id(self), [], None
            device.streams[self.handle] = self

        def enqueue(self, work):
            device.use("stream work")
            (self.pending if self.capture is None else self.capture).append(work)

        def synchronize(self):
            device.use("synchronize")
            device.require(self.capture is None, "a sync during capture")
            device.host_waits += 1
            device.drain(self.pending)

        def wait_for_event(self, event):
            """It waits for what the event has recorded by now, and for nothing that it records later."""
            stream, has_passed = event.recorded

            def wait():
                while not has_passed:
                    stream.pending.pop(0)()

            self.enqueue(wait)

    class Event:
        def __init__(self, flags=0):
            device.use("Event")
            device.allocations += 1
            self.recorded = None, [True]

        def record(self, stream):
            has_passed = []
            stream.enqueue(lambda: has_passed.append(True))
            self.recorded = stream, has_passed

    class Allocation:
        def __init__(self, size):
            device.use("mem_alloc")
            device.allocations += 1
            if device.allocations == device.fail_allocation:
                raise CudaError("out of memory")
            self.address = device.allocate(size)

        def __int__(self):
            return self.address

        def free(self):
            device.use("free")
            device.drain(device.default_stream)
            device.require(not any(stream.pending for stream in list(device.streams.values())), "free before a sync")
            del device.memory[self.address]

    def pagelocked_empty(shape, dtype):
        device.use("pagelocked_empty")
        device.allocations += 1
        array = np.full(shape, 77, dtype)
        device.pinned[id(array)] = array
        return array

    def host_bytes(array):
        device.require(id(array.base) in device.pinned, "an asynchronous copy of pageable memory")
        return array.reshape(-1).view(np.uint8)

    def memcpy_htod(target, array):
        """From pageable memory, this returns once the bytes are staged, which is before they arrive."""
        device.use("memcpy_htod")
        device.require(array.flags.c_contiguous, "a copy of an array with gaps")
        view, staged = device.view(target, array.nbytes), array.tobytes()
        device.default_stream.append(lambda: np.copyto(view, np.frombuffer(staged, np.uint8)))

    def memset_d8(address, value, size):
        device.use("memset_d8")
        view = device.view(address, size)
        device.default_stream.append(lambda: view.fill(value))

    def memcpy_dtod_async(target, source, size, stream):
        device.device_copies += 1
        stream.enqueue(lambda: np.copyto(device.view(target, size), device.view(source, size)))

    def memcpy_htod_async(target, array, stream):
        device.uploads += 1
        stream.enqueue(lambda: np.copyto(device.view(target, array.nbytes), host_bytes(array)))

    def memcpy_dtoh_async(array, source, stream):
        device.downloads += 1
        stream.enqueue(lambda: np.copyto(host_bytes(array), device.view(source, array.nbytes)))

    class Memcpy2D:
        def set_src_device(self, address):
            self.src = address

        def set_dst_device(self, address):
            self.dst = address

        def rows(self, address, pitch, y, x):
            device.require(x + self.width_in_bytes <= pitch, "a copy wider than its pitch")
            return device.view(address, (y + self.height) * pitch).reshape(-1, pitch)[y:, x : x + self.width_in_bytes]

        def __call__(self, stream):
            if stream.capture is not None and device.fail_capture == "copy":
                raise CudaError("operation not permitted when stream is capturing")
            source = self.rows(self.src, self.src_pitch, self.src_y, self.src_x_in_bytes)
            target = self.rows(self.dst, self.dst_pitch, self.dst_y, self.dst_x_in_bytes)
            device.require(not np.shares_memory(source, target), "an overlapping copy")
            stream.enqueue(lambda: np.copyto(target, source))

    return _module(
        Error=CudaError,
        init=lambda: None,
        Device=lambda index: SimpleNamespace(
            name=lambda: device.name,
            compute_capability=lambda: (8, 7),
            get_attribute={MULTIPROCESSOR_COUNT: device.multiprocessors}.__getitem__,
            retain_primary_context=retain,
        ),
        device_attribute=SimpleNamespace(MULTIPROCESSOR_COUNT=MULTIPROCESSOR_COUNT),
        Context=Context,
        Stream=Stream,
        Event=Event,
        Memcpy2D=Memcpy2D,
        mem_alloc=Allocation,
        memset_d8=memset_d8,
        pagelocked_empty=pagelocked_empty,
        memcpy_htod=memcpy_htod,
        memcpy_dtod_async=memcpy_dtod_async,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
    )


def _bindings(device):
    def begin(handle, mode):
        if device.fail_capture == "begin":
            return (CAPTURE_FAILED,)
        device.streams[handle].capture = []
        device.during_capture()
        return (0,)

    def keep(work):
        handle = object()
        device.graphs[handle] = work
        return 0, handle

    def end(handle):
        work, device.streams[handle].capture = device.streams[handle].capture, None
        return (CAPTURE_FAILED, None) if device.fail_capture == "end" else keep(work)

    def instantiate(graph, flags):
        return (CAPTURE_FAILED, None) if device.fail_capture == "instantiate" else keep(device.graphs[graph])

    def launch(graph, handle):
        device.graph_launches += 1
        for work in device.graphs[graph]:
            device.streams[handle].enqueue(work)
        return (0,)

    def destroy(graph):
        device.use("destroying a graph")
        del device.graphs[graph]
        return (0,)

    return SimpleNamespace(
        CUstream=int,
        CUstreamCaptureMode=SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=1),
        cuStreamBeginCapture=begin,
        cuStreamEndCapture=end,
        cuGraphInstantiate=instantiate,
        cuGraphLaunch=launch,
        cuGraphDestroy=destroy,
        cuGraphExecDestroy=destroy,
    )


def _tensorrt(device):
    def stamp():
        return f"{device.name} {device.version} {device.multiprocessors}".encode().ljust(32)

    def use_logger(logger):
        """The first logger is the process's, and TensorRT holds no reference to it."""
        if not any(known() is logger for known in device.loggers):
            device.loggers.append(weakref.ref(logger))
        device.require(len(device.loggers) == 1, "a second logger")

    def parser(network, logger):
        def parse(data):
            network.graph = data
            return all(node.op_type != "If" for node in onnx.load_from_string(data).graph.node)

        use_logger(logger)
        return SimpleNamespace(parse=parse, get_error=lambda index: "the branches of an If differ in rank")

    class Tracked:
        def __init__(self):
            device.use(type(self).__name__)
            device.objects.add(self)

        def __del__(self):
            device.use(f"freeing {type(self).__name__}")

    class ExecutionContext(Tracked):
        def __init__(self, engine):
            super().__init__()
            device.allocations += 1
            self.engine, self.addresses, self.scratch, self.captured, self.warm = engine, {}, None, False, False

        def set_device_memory(self, address, size):
            self.scratch = device.view(address, size)

        def set_tensor_address(self, name, address):
            device.require(address % 256 == 0, "a misaligned tensor")
            device.require(not self.captured, "a context changed after capture")
            self.addresses[name] = address
            return True

        def execute_async_v3(self, handle):
            session, addresses, stream = self.engine.session, dict(self.addresses), device.streams[handle]
            device.require(len(self.scratch) >= self.engine.device_memory_size_v2, "too little scratch memory")
            device.require(self.warm or stream.capture is None, "a capture before the first run")
            self.warm, self.captured = True, self.captured or stream.capture is not None

            def work():
                feed = {}
                for tensor in session.get_inputs():
                    dtype = np.dtype(np.uint8 if "uint8" in tensor.type else np.float32)
                    data = device.view(addresses[tensor.name], int(np.prod(tensor.shape)) * dtype.itemsize)
                    feed[tensor.name] = data.view(dtype).reshape(tensor.shape)
                for tensor, value in zip(session.get_outputs(), session.run(None, feed)):
                    device.view(addresses[tensor.name], value.nbytes)[:] = value.reshape(-1).view(np.uint8)

            stream.enqueue(work)
            return not device.fail_execution

    class Engine(Tracked):
        device_memory_size_v2 = 4096

        def __init__(self, runtime, graph):
            super().__init__()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self.runtime, self.session = runtime, onnxruntime.InferenceSession(graph, options)

        def create_execution_context(self, strategy):
            return ExecutionContext(self)

    class Runtime(Tracked):
        def __init__(self, logger):
            super().__init__()
            use_logger(logger)

        def deserialize_cuda_engine(self, data):
            return Engine(self, data[32:]) if data[:32] == stamp() else None

    class Builder:
        def __init__(self, logger):
            device.use("Builder")
            use_logger(logger)

        def create_network(self, flags):
            device.require(flags == 1 << STRONGLY_TYPED, "a network that is not strongly typed")
            return SimpleNamespace()

        def create_builder_config(self):
            cache = SimpleNamespace(serialize=lambda: b"timings")
            flags = {TF32}
            return SimpleNamespace(
                flags=flags,
                clear_flag=flags.discard,
                create_timing_cache=lambda data: setattr(device, "timings_given", data) or cache,
                set_timing_cache=lambda cache, ignore_mismatch: True,
                get_timing_cache=lambda: cache,
            )

        def build_serialized_network(self, network, config):
            device.builds += 1
            device.require(TF32 not in config.flags, "an engine that rounds to TF32")
            config.progress_monitor.step_complete("tactics", 1)
            return stamp() + network.graph

    class Logger:
        ERROR = 1

        def __init__(self, severity):
            self.severity = severity

    return _module(
        __getattr__=lambda name: device.version if name == "__version__" else getattr(object(), name),
        Logger=Logger,
        Builder=Builder,
        Runtime=Runtime,
        OnnxParser=parser,
        IProgressMonitor=object,
        BuilderFlag=SimpleNamespace(TF32=TF32),
        NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=STRONGLY_TYPED),
        ExecutionContextAllocationStrategy=SimpleNamespace(USER_MANAGED=2),
    )
