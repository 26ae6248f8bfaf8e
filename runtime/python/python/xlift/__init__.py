"""Runs StableHLO programs and TensorFlow models on NumPy arrays, as native code.

    model = xlift.load("saved_model")
    logits = model(images)

The package is also a JAX platform: set ``JAX_PLATFORMS=xlift,cpu``.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xlift import _arrays, _native
from xlift._native import Error, __version__

__all__ = ["Error", "Input", "Program", "__version__", "load"]


class Input(NamedTuple):
    """One input of a program. None stands for what the program leaves open."""

    name: str
    dtype: str | None
    shape: tuple[int | None, ...] | None


class Program:
    """A loaded program. It compiles once for each shape of inputs, and any number of threads may call it."""

    def __init__(self, native: _native.Program) -> None:
        self._native = native
        self.inputs = tuple(
            Input(name, dtype, None if shape is None else tuple(shape))
            for name, dtype, shape in native.inputs()
        )
        self.outputs = tuple(native.outputs())
        self._dtypes = {spec.name: spec.dtype for spec in self.inputs}

    def __call__(self, /, *args: ArrayLike, **named: ArrayLike) -> Any:
        """Takes inputs in the order of `inputs`, or by name. Returns the only output, or a tuple of all."""
        if len(args) > len(self.inputs):
            raise Error(f"the program takes {len(self.inputs)} inputs, not {len(args)}")
        positional = dict(zip(self._dtypes, args, strict=False))
        if twice := positional.keys() & named.keys():
            raise Error(f"`{min(twice)}` was given both by position and by name")
        results = self._results(positional | named)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Takes inputs by name, and returns outputs by name."""
        return dict(zip(self.outputs, self._results(inputs), strict=True))

    def _results(self, inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        arrays = [_arrays.pack(self._array(name, value)) for name, value in inputs.items()]
        return [_arrays.unpack(result) for result in self._native.run(list(inputs), arrays)]

    def _array(self, name: str, value: ArrayLike) -> NDArray[Any]:
        """Python's numbers and lists take the input's type, if that keeps their kind. Arrays keep their own."""
        array, declared = np.asarray(value), self._dtypes.get(name)
        if declared is None or hasattr(value, "dtype"):
            return array
        dtype = _arrays.dtype_named(declared)
        drops_fraction = array.dtype.kind in "fc" and dtype.kind in "biu"
        return array if drops_fraction else np.asarray(value, dtype)


def load(
    path: str | os.PathLike[str],
    *,
    auto_jit: bool | Literal["on", "off", "fusible"] | None = None,
    shards: int | None = None,
    threads: int | None = None,
    signature: str | None = None,
    feeds: Sequence[str] = (),
    fetches: Sequence[str] = (),
) -> Program:
    """Reads StableHLO, a jax.export artifact, a GraphDef, TensorFlow MLIR or a SavedModel folder.

    Args:
        auto_jit: Which nodes of a graph to compile together. By default, all.
        shards: The number of shards. By default, what the program's annotations say, or 1.
        threads: The most threads for one call. By default, the cores that the process may use.
        signature: The signature of a SavedModel. By default, serving_default or the only one.
        feeds: Tensors inside a graph that are to be inputs.
        fetches: The tensors to compute. By default, the signature's outputs or the nodes that nothing consumes.

    Raises:
        Error: The file cannot be read, or holds something that xlift cannot run.
    """
    mode = ("on" if auto_jit else "off") if isinstance(auto_jit, bool) else auto_jit
    settings = {"signature": signature, "feeds": feeds, "fetches": fetches}
    return Program(_native.Program(path, settings | {"auto_jit": mode, "shards": shards, "threads": threads}))
