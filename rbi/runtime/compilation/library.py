"""Calls a step that AOTInductor has compiled, through the C interface of its shared library.

Torch's own loader would hold Python's global lock, and so stop the threads that prepare batches.
"""

import ctypes
import weakref
from ctypes import c_char_p, c_size_t, c_void_p, py_object
from pathlib import Path

from torch import Tensor
from torch._C import _aoti

_pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_of = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Library:
    """A compiled function from tensors to `outputs` tensors."""

    def __init__(self, path: Path, outputs: int) -> None:
        library, self._model = ctypes.CDLL(str(path)), c_void_p()
        self._outputs = outputs
        create = library.AOTInductorModelContainerCreateWithDevice
        if create(ctypes.byref(self._model), c_size_t(1), b"cpu", None):
            raise OSError(f"{path} does not load")
        weakref.finalize(self, library.AOTInductorModelContainerDelete, self._model)
        self._run = library.AOTInductorModelContainerRun
        self._run.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p]

    def __call__(self, arguments: list[Tensor]) -> list[Tensor]:
        # The library frees these handles, and the tensors that are returned free the others.
        capsules = _aoti.unsafe_alloc_void_ptrs_from_tensors(arguments)
        inputs = (c_void_p * len(capsules))(*[_pointer_of(one, None) for one in capsules])
        outputs = (c_void_p * self._outputs)()
        if self._run(self._model, inputs, len(inputs), outputs, len(outputs), None, None):
            raise RuntimeError(
                "The compiled gradient step failed. To see where, set learner.compile = false."
            )
        handles = [_capsule_of(one, None, None) for one in outputs]
        return _aoti.alloc_tensors_by_stealing_from_void_ptrs(handles)
