"""Primitives written straight to StableHLO. Each takes the shape of its results, and then its operands.

JAX's own rules trace a long formula again for each shape, which takes many times as long as compiling it.
"""

import functools
from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo
from jaxlib.mlir.dialects import stablehlo as hlo

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA
KEY_INJECTIONS = 5


def threefry2x32(shape: Sequence[int], *operands: Any) -> list[Any]:
    """The hash behind `jax.random`. Takes two words of key and two of counter. Each broadcasts to `shape`."""
    word = ir.IntegerType.get_unsigned(32)
    tensor = ir.RankedTensorType.get(shape, word)

    @functools.cache
    def constant(number: int) -> Any:
        return hlo.constant(ir.DenseElementsAttr.get_splat(tensor, ir.IntegerAttr.get(word, number)))

    *keys, x, y = (hlo.broadcast_in_dim(tensor, value, list(range(value.type.rank))) for value in operands)
    keys.append(hlo.xor(hlo.xor(*keys), constant(KEY_PARITY)))
    x, y = hlo.add(x, keys[0]), hlo.add(y, keys[1])
    for done in range(KEY_INJECTIONS):
        for bits in ROTATIONS[done % 2]:
            x = hlo.add(x, y)
            rotated = hlo.or_(
                hlo.shift_left(y, constant(bits)), hlo.shift_right_logical(y, constant(32 - bits))
            )
            y = hlo.xor(x, rotated)
        x = hlo.add(x, keys[(done + 1) % 3])
        y = hlo.add(y, hlo.add(keys[(done + 2) % 3], constant(done + 1)))
    return [x, y]


def lgamma(_: Sequence[int], x: Any) -> list[Any]:
    return [hlo.convert(x.type, chlo.lgamma(_widen(x)))]


def digamma(_: Sequence[int], x: Any) -> list[Any]:
    wide = _widen(x)

    def constant(number: float) -> Any:
        return hlo.constant(ir.DenseElementsAttr.get_splat(wide.type, ir.FloatAttr.get_f64(number)))

    # At zero, CHLO gives NaN and JAX an infinity.
    is_zero = hlo.compare(wide, constant(0), hlo.ComparisonDirectionAttr.get("EQ"))
    return [hlo.convert(x.type, hlo.select(is_zero, hlo.divide(constant(-1), wide), chlo.digamma(wide)))]


def _widen(x: Any) -> Any:
    """CHLO's functions lose digits near their roots, which JAX's single-precision ones do not."""
    return hlo.convert(ir.RankedTensorType.get(x.type.shape, ir.F64Type.get()), x)
