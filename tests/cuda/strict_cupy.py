"""A stand-in for CuPy under the simulator. Like CuPy's arrays, its own refuse to mix with NumPy's or to become them."""

import threading
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

downloads, uploads = [], []
"""The size of each array that was copied to the host, and from it."""

queues = set()
"""The devices and streams on which work was done."""

_NEED_LIBRARIES = {"matmul", "dot", "vdot", "inner", "tensordot", "einsum"}


class _Current(threading.local):
    device, stream = 0, None


_current = _Current()


class Device:
    mem_info = 10**9, 10**9

    def __init__(self, number=None):
        self.id = _current.device if number is None else number

    def __enter__(self):
        self.before, _current.device = _current.device, self.id

    def __exit__(self, *error):
        _current.device = self.before


class Stream:
    def __init__(self, null=False):
        self.ptr, self.before = 0 if null else id(self), {}

    def __enter__(self):
        self.before.setdefault(threading.get_ident(), []).append(_current.stream)
        _current.stream = self

    def __exit__(self, *error):
        _current.stream = self.before[threading.get_ident()].pop()


cuda = SimpleNamespace(Device=Device, Stream=Stream, get_current_stream=lambda: _current.stream or Stream(null=True))


def _unwrapped(value):
    if isinstance(value, (tuple, list)):
        return type(value)(map(_unwrapped, value))
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a NumPy array was mixed with arrays on the device")
    return value.data if isinstance(value, Array) else value


def _wrapped(value):
    if isinstance(value, (tuple, list)):
        return type(value)(map(_wrapped, value))
    return Array(value) if isinstance(value, np.ndarray) else value


def _lifted(function):
    def call(*arguments, **keywords):
        name = getattr(function, "__self__", function) if function.__name__ == "__call__" else function
        if name.__name__ in _NEED_LIBRARIES or getattr(function, "__module__", "") in ("numpy.linalg", "numpy.fft"):
            raise ImportError(f"{name.__name__} needs a CUDA library that the extra does not install")
        queues.add((_current.device, cuda.get_current_stream().ptr))
        return _wrapped(function(*_unwrapped(arguments), **{name: _unwrapped(each) for name, each in keywords.items()}))

    return call


class Array(NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, data):
        self.data = data

    def __array__(self, *arguments, **keywords):
        raise TypeError("an array on the device was converted implicitly")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return _lifted(getattr(ufunc, method))(*arguments, **keywords)

    def __array_function__(self, function, kinds, arguments, keywords):
        return _lifted(function)(*arguments, **keywords)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.data, name)
        return _lifted(value) if callable(value) else _wrapped(value)

    def __getitem__(self, index):
        return _lifted(self.data.__getitem__)(index)

    def __setitem__(self, index, value):
        _lifted(self.data.__setitem__)(index, value)

    def __len__(self):
        return len(self.data)


def asarray(array, dtype=None):
    if not isinstance(array, Array):
        uploads.append(np.size(array))
    return Array(np.asarray(array.data, dtype) if isinstance(array, Array) else np.array(array, dtype))


def asnumpy(array):
    downloads.append(array.size)
    return array.data.copy()


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _lifted(getattr(np, name))
