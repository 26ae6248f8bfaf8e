"""The Python functions that compiled programs call, under the numbers that the programs know them by.

A callback is kept alive first by the program's lowering, and then by its compiled code.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlift import _arrays

_numbers = itertools.count()
_living: "weakref.WeakValueDictionary[int, Callback]" = weakref.WeakValueDictionary()


class Callback:
    def __init__(
        self, function: Callable[..., Sequence[Any]], results: Sequence[tuple[tuple[int, ...], Any]]
    ) -> None:
        """`results` has the shape and the element type of each array that `function` must return."""
        self.function, self.results, self.number = function, results, next(_numbers)
        self.on_partitioning: Callable[[Sequence[bytes]], None] = lambda _: None
        _living[self.number] = self

    def __call__(self, operands: Sequence[_arrays.Packed]) -> list[_arrays.Packed]:
        returned = [np.asarray(value) for value in self.function(*map(_arrays.unpack, operands))]
        # These are the words of JAX's own platforms, which its users search for and its tests expect.
        if len(returned) != len(self.results):
            problem = f"Expected: {len(self.results)}, Actual: {len(returned)}"
            raise RuntimeError(f"Mismatched number of outputs from callback. {problem}")
        for i, (array, (shape, dtype)) in enumerate(zip(returned, self.results, strict=True)):
            for what, wanted, got in (("shape", shape, array.shape), ("dtype", dtype, array.dtype)):
                if wanted != got:
                    raise RuntimeError(
                        f"Incorrect output {what} for return value #{i}: Expected: {wanted}, Actual: {got}"
                    )
        return [_arrays.pack(array) for array in returned]


def find(number: int, shardings: Sequence[bytes]) -> Callback:
    """Called as a program compiles. If that is sharded, there is an encoded `OpSharding` for each operand."""
    callback = _living[number]
    if shardings:
        callback.on_partitioning(shardings)
    return callback
