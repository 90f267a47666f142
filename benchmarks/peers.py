"""NumPy, PyTorch and oneDNN, each doing a recipe's work as fast as it can. The last two are optional."""

import ctypes
import ctypes.util
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
from cases import Recipe

_HELPER = ThreadPoolExecutor(1)


class NumPy:
    """On two threads, each copies half of the transposed view."""

    zeros = staticmethod(np.zeros)

    def __init__(self, threads):
        self.threads = threads

    def contiguous(self, view):
        if self.threads == 1 or view.flags.c_contiguous:
            return np.ascontiguousarray(view)
        result, half = np.empty(view.shape, view.dtype), len(view) // 2
        other = _HELPER.submit(np.copyto, result[half:], view[half:])
        result[:half] = view[:half]
        other.result()
        return result

    def permuted(self, array, perm):
        return self.contiguous(array.transpose(perm))

    def job(self, recipe, array, packs):
        return lambda: (recipe.pack if packs else recipe.unpack)(array, self)


class PyTorch:
    def __init__(self, threads):
        import torch

        self.torch, self.threads = torch, threads

    def zeros(self, shape, dtype):
        return self.torch.zeros(shape, dtype=dtype)

    def contiguous(self, view):
        return view.contiguous()

    def permuted(self, tensor, perm):
        return tensor.permute(perm).contiguous()

    def job(self, recipe, array, packs):
        def run():
            self.torch.set_num_threads(self.threads)
            return (recipe.pack if packs else recipe.unpack)(self.torch.from_numpy(array), self).numpy()

        return run


class OneDNN:
    """Its reorder between two strided descriptions, made once and outside the timing. For cases with no padding.

    Where the processor has no float16 arithmetic, oneDNN reorders float16 by reference code, about a hundred times
    more slowly than it can move the same bytes. So it is given each float16 as a pair of int8.
    """

    def __init__(self, threads):
        self.threads = threads
        self.library, self.openmp = (ctypes.CDLL(ctypes.util.find_library(name) or name) for name in ("dnnl", "gomp"))
        self.library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
        self.major = self.library.dnnl_version()[0]
        self.engine = self._new("engine_create", 1, ctypes.c_size_t(0))
        self.stream = self._new("stream_create", self.engine, 1)

    def _call(self, name, *arguments):
        if status := getattr(self.library, f"dnnl_{name}")(*arguments):
            raise RuntimeError(f"dnnl_{name} returned {status}")

    def _new(self, name, *arguments):
        handle = ctypes.c_void_p()
        self._call(name, ctypes.byref(handle), *arguments)
        return handle

    def _description(self, shape, strides, dtype):
        dims = ctypes.c_int64 * 12
        arguments = (len(shape), dims(*shape), {"float32": 3, "int8": 5}[dtype.name], dims(*strides))
        if self.major >= 3:
            return self._new("memory_desc_create_with_strides", *arguments)
        description = ctypes.create_string_buffer(1024)
        self._call("memory_desc_init_by_strides", description, *arguments)
        return description

    def job(self, recipe, array, packs):
        if not isinstance(recipe, Recipe) or recipe.padded != recipe.view:
            return None
        if array.dtype == np.float16:
            array = array.view(np.int8)
            recipe = replace(recipe, split=(*recipe.split, 2), perm=(*recipe.perm, len(recipe.perm)))
        tiled = [recipe.split[axis] for axis in recipe.perm]
        strides = [[math.prod(recipe.split[axis + 1 :]) for axis in recipe.perm]]
        strides.append([math.prod(tiled[axis + 1 :]) for axis in range(len(tiled))])
        sides = [self._description(tiled, each, array.dtype) for each in (strides if packs else reversed(strides))]
        self.openmp.omp_set_num_threads(self.threads)
        plan = self._new("reorder_primitive_desc_create", sides[0], self.engine, sides[1], self.engine, None)
        reorder = self._new("primitive_create", plan)
        source, target = (self._new("memory_create", each, self.engine, None) for each in sides)
        arguments = (ctypes.c_void_p * 4)(1, source, 17, target)  # DNNL_ARG_FROM and DNNL_ARG_TO

        def run():
            self.openmp.omp_set_num_threads(self.threads)
            result = np.empty(array.size, array.dtype)
            for memory, data in ((source, array), (target, result)):
                self._call("memory_set_data_handle", memory, ctypes.c_void_p(data.ctypes.data))
            self._call("primitive_execute", reorder, self.stream, 2, arguments)
            self._call("stream_wait", self.stream)
            return result

        return run


def available():
    """By name and number of threads."""
    found = {}
    for kind in (NumPy, PyTorch, OneDNN):
        with suppress(ImportError, OSError):
            found |= {(kind.__name__.replace("One", "one"), threads): kind(threads) for threads in (1, 2)}
    return found
