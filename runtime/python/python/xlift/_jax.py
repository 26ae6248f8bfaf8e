"""Makes xlift a platform of JAX. Every use of JAX's private names is in this file."""

import os
import re
from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import callback, xla_bridge
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from xlift import _native
from xlift._callbacks import Callback

PLATFORM = "xlift"

# For these primitives a new platform has no rule, or a slow one. The cpu platform's rules emit LAPACK calls,
# which xlift runs on faer, and Python callbacks.
LOWERED_AS_ON_CPU = frozenset(
    {"eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "schur", "svd"}
    | {"tridiagonal", "tridiagonal_solve", "check", "debug_callback", "debug_print", "spsolve"}
)

_emit_for_other_platforms = callback.emit_python_callback


def register() -> None:
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, library_path=_native.__file__, options=_client_options)
    mlir._platforms_with_donation.append(PLATFORM)
    mlir._platform_specific_lowerings[PLATFORM] = _Rules()
    callback.emit_python_callback = jax.interpreters.mlir.emit_python_callback = _emit_python_callback


def _client_options() -> dict[str, int]:
    """xlift has as many devices as the cpu platform was asked for."""
    forced = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = jax.config.values["jax_num_cpu_devices"]
    return {"num_devices": configured if configured > 0 else int(forced[-1]) if forced else 1}


class _Rules(UserDict[Any, Any]):
    """The platform's lowering rules. It borrows on demand, as some primitives are defined only when first imported."""

    def __contains__(self, primitive: Any) -> bool:
        return super().__contains__(primitive) or primitive.name in LOWERED_AS_ON_CPU

    def __missing__(self, primitive: Any) -> Any:
        if primitive not in self:
            raise KeyError(primitive)
        return mlir._platform_specific_lowerings["cpu"][primitive]


def _emit_python_callback(
    ctx: Any,
    callback: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    **options: Any,
) -> Any:
    """Stands in for JAX's emitter, which knows only its own platforms. Returns results, token and callback."""
    if tuple(ctx.module_context.platforms) != (PLATFORM,):
        return _emit_for_other_platforms(
            ctx, callback, token, operands, operand_avals, result_avals, **options
        )

    def canonical(*arrays: Any) -> list[Any]:
        values = map(np.asarray, callback(*arrays))
        return [value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False) for value in values]

    function = Callback(canonical, [(aval.shape, aval.dtype) for aval in result_avals])
    ctx.module_context.add_keepalive(function)
    types = [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    call = stablehlo.CustomCallOp(
        types,
        operands,
        call_target_name="xlift.callback",
        backend_config=ir.StringAttr.get(str(function.number)),
        has_side_effect=ir.BoolAttr.get(options["has_side_effect"]),
    )
    # xlift runs effects in the order of the program, so the token needs no thread through the call.
    return list(call.results), token, function
