"""A stand-in for CUDA on a CPU: tensors stay in memory, but obey the rules of two devices.

It finds a tensor on the wrong device. It says nothing of CUDA's kernels, rounding, memory or speed.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
import torch._dynamo  # Before CUDA seems to be there.
from torch._C import _functorch
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_CROSSING = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_INDEXING = {"__getitem__", "__setitem__"}
_READING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"}
_READING |= {"nonzero", "unique", "masked_select", "equal", "allclose", "is_nonzero"}


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _on_gpu(tensor):
    return hasattr(_storage(tensor), "on_gpu")


def _tensors(tree):
    return [one for one in tree_leaves(tree) if isinstance(one, torch.Tensor)]


class PretendCuda(torch.overrides.TorchFunctionMode):
    """`waits` counts what makes a host wait for a GPU, and `crossed` the numbers that move."""

    used = waits = crossed = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(func, func.__self__, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        given = _tensors((args, kwargs))
        here = [one for one in given if _on_gpu(one)]
        wanted = bool(here)
        self._count(name, args, kwargs, given, here)
        if here and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if name in _CROSSING or (name in _INDEXING and _on_gpu(args[0])):
            wanted = _on_gpu(args[0])
        elif kwargs.get("device") is not None:
            wanted = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if wanted else kwargs["device"]
            if name in ("as_tensor", "asarray") and given and wanted != bool(here):
                args = (args[0].clone(), *args[1:])
        elif here and any(one.dim() and not _on_gpu(one) for one in given):
            raise RuntimeError(f"{name}: expected one device, but found cuda:0 and cpu")
        if wanted and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: expected a 'cuda' generator, but found 'cpu'")
        return self._place(func(*args, **kwargs), wanted, given)

    def _count(self, name, args, kwargs, given, here):
        is_masked = name in _INDEXING and any(one.dtype == torch.bool for one in given[1:])
        PretendCuda.waits += bool(here) and (name in _READING or is_masked)
        if name == "copy_" and len(here) == 1:
            self._cross(args[1], _on_gpu(args[1]))
        elif name in ("tensor", "as_tensor", "new_tensor") and (here or kwargs.get("device")):
            PretendCuda.crossed += np.size(args[-1]) if isinstance(args[-1], np.ndarray) else 0

    def _cross(self, tensor, to_host):
        PretendCuda.crossed += tensor.numel()
        PretendCuda.waits += to_host

    def _place(self, result, on_gpu, given=()):
        if on_gpu:
            PretendCuda.used += 1
            for tensor in _tensors(result):
                if not any(tensor is one for one in given):
                    _storage(tensor).on_gpu = True
        return result

    def _attribute(self, func, field, tensor, *value):
        name = getattr(field, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and _on_gpu(tensor):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        if name == "grad" and _tensors(value) and _on_gpu(value[0]) != _on_gpu(tensor):
            raise RuntimeError("the assigned grad is on another device")
        return self._place(func(tensor, *value), name == "grad" and _on_gpu(tensor))

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype = torch.device(name if name in ("cpu", "cuda") else "cpu"), None
        if name in ("to", "type_as"):
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            device = GPU if _tensors(args) and _on_gpu(args[0]) else device
        wanted = _on_gpu(tensor) if device is None else device.type == "cuda"
        if wanted != _on_gpu(tensor):
            self._cross(tensor, not wanted)
        real = tensor.device if wanted or device is None else device
        moved = tensor.to(real, dtype or tensor.dtype, copy=copy or wanted != _on_gpu(tensor))
        return self._place(moved, wanted)


@contextmanager
def pretend_cuda(gpus=1):
    def on_cpu(func, at):
        def call(*args, **kwargs):
            args = ["cpu" if n == at and one == "cuda" else one for n, one in enumerate(args)]
            if kwargs.get("device_type") == "cuda":
                kwargs["device_type"] = "cpu"
            return func(*args, **kwargs)

        return call

    def nothing(*_, **__):
        return None

    seeding = {"_lazy_init": nothing, "_lazy_call": lambda call, **_: call()}
    counting = {"device_count": lambda: gpus, "current_device": lambda: 0}
    cuda = dict.fromkeys(["set_device", "synchronize", "reset_peak_memory_stats"], nothing) | {
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "get_device_capability": lambda *_, **__: (8, 0),
        "get_device_name": lambda *_: "pretend",
        "default_generators": tuple(torch.Generator() for _ in range(gpus)),
        "memory_allocated": lambda *_: PretendCuda.used,
        "max_memory_allocated": lambda *_: PretendCuda.used,
    }
    with ExitStack() as stack:
        for patch in (
            mock.patch.multiple(torch.cuda, **cuda, **counting),
            mock.patch.multiple(torch.cuda.random, **seeding, **counting),
            mock.patch.object(torch.autocast, "__init__", on_cpu(torch.autocast.__init__, 1)),
            mock.patch.object(torch, "is_autocast_enabled", on_cpu(torch.is_autocast_enabled, 0)),
            PretendCuda(),
        ):
            stack.enter_context(patch)
        yield
