"""NumPy arrays in the form that the native module takes and returns: a type's name, a shape and bytes."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Packed = tuple[str, Sequence[int], Any]


def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def pack(array: NDArray[Any]) -> Packed:
    if array.dtype.hasobject:
        raise TypeError("expected an array of numbers, not of Python objects")
    dense = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return array.dtype.name, array.shape, dense.reshape(-1).view(np.uint8)


def unpack(packed: Packed) -> NDArray[Any]:
    name, shape, data = packed
    return np.ndarray(shape, dtype_named(name), data)
