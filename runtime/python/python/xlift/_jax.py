"""Makes xlift a platform of JAX. Every use of JAX's private names is in this file."""

import io
import os
import re
from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import callback, compiler, core, sharding_impls, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lib import version, xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from xlift import _formulas, _native
from xlift._callbacks import Callback

PLATFORM = "xlift"

# The formats that `_compile` relies on may change in any release. A newer jaxlib converts each program to portable
# StableHLO instead, which takes longer.
NEWEST_KNOWN_JAXLIB = (0, 12, 2)

# For these primitives a new platform has no rule, or a slow one. The cpu platform's rules emit LAPACK calls,
# which xlift runs on faer, and Python callbacks.
LOWERED_AS_ON_CPU = frozenset(
    {"eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "schur", "svd"}
    | {"tridiagonal", "tridiagonal_solve", "check", "debug_callback", "debug_print", "spsolve"}
)

_compile_portably = compiler.backend_compile_and_load
_emit_for_other_platforms = callback.emit_python_callback


def register() -> None:
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, library_path=_native.__file__, options=_client_options)
    mlir._platforms_with_donation.append(PLATFORM)
    mlir._platform_specific_lowerings[PLATFORM] = _Rules()
    callback.emit_python_callback = jax.interpreters.mlir.emit_python_callback = _emit_python_callback
    if version <= NEWEST_KNOWN_JAXLIB:
        compiler.backend_compile_and_load = _compile


def _client_options() -> dict[str, int]:
    """xlift has as many devices as the cpu platform was asked for."""
    forced = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = jax.config.values["jax_num_cpu_devices"]
    return {"num_devices": configured if configured > 0 else int(forced[-1]) if forced else 1}


def _compile(backend: Any, module: Any, devices: Any, options: Any, host_callbacks: Sequence[Any]) -> Any:
    """Hands xlift the module as it is. What xlift refuses goes to jaxlib, which expands it or reports the error."""
    if backend.platform == PLATFORM:
        code = io.BytesIO()
        module.operation.write_bytecode(code, desired_version=4)  # The last one that names every attribute.
        try:
            ticket = _native.precompile(code.getvalue(), options.SerializeAsString())
        except _native.Error:
            pass
        else:
            return backend.deserialize_executable(ticket, devices)
    return _compile_portably(backend, module, devices, options, host_callbacks)


class _Rules(UserDict[Any, Any]):
    """The platform's lowering rules. It finds them on demand, as some primitives exist only once imported."""

    def __contains__(self, primitive: Any) -> bool:
        return primitive in self.data or primitive.name in _OWN_RULES or primitive.name in LOWERED_AS_ON_CPU

    def __missing__(self, primitive: Any) -> Any:
        if primitive.name in _OWN_RULES:
            return mlir.LoweringRuleEntry(_OWN_RULES[primitive.name], mlir._lowerings[primitive].inline)
        if primitive.name in LOWERED_AS_ON_CPU:
            return mlir._platform_specific_lowerings["cpu"][primitive]
        raise KeyError(primitive)


def _lower_as_usual(ctx: Any, *operands: Any, **params: Any) -> Any:
    return mlir._lowerings[ctx.primitive].rule(ctx, *operands, **params)


def _by_formula(formula: Callable[..., Any]) -> Callable[..., Any]:
    """A rule for a primitive whose shape is known, as it is but in an export."""

    def lower(ctx: Any, *operands: Any, **params: Any) -> Any:
        shape = ctx.avals_out[0].shape
        if not core.is_constant_shape(shape):
            return _lower_as_usual(ctx, *operands, **params)
        return formula(shape, *operands)

    return lower


def _cpu_branch_as_last_resort(parameter: str) -> Callable[..., Any]:
    """A rule for a primitive of `lax.platform_dependent`, whose `parameter` has the platforms of each branch."""

    def lower(ctx: Any, *operands: Any, **params: Any) -> Any:
        branches = params.get(parameter)
        if branches and all(names is not None and PLATFORM not in names for names in branches):
            params[parameter] = tuple((*names, PLATFORM) if "cpu" in names else names for names in branches)
        return _lower_as_usual(ctx, *operands, **params)

    return lower


def _lower_unpartitioned(ctx: Any, *operands: Any, **params: Any) -> Any:
    """xlift partitions the function under a `custom_partitioning` as it does any other."""
    return mlir.lower_fun(core.jaxpr_as_fun(params["call"]), multiple_results=True)(ctx, *operands)


def _lower_inspection(ctx: Any, *operands: Any, **params: Any) -> Any:
    context, callback = ctx.module_context.axis_context, params["callback"]
    if isinstance(context, sharding_impls.SPMDAxisContext):
        callback(jax.NamedSharding(context.mesh, jax.P()))
        return []
    if context.num_devices == 1:
        return _lower_as_usual(ctx, *operands, **params)

    def report(encoded: Sequence[bytes]) -> None:
        sharding, mesh = _decode(encoded[0], context), context.abstract_mesh
        if mesh is not None:
            devices = np.reshape(context.device_assignment, mesh.axis_sizes)
            named = jax.sharding.Mesh(devices, mesh.axis_names)
            sharding = sharding_impls._gspmd_to_named_sharding_via_mesh(sharding, named)
        callback(sharding)

    function = Callback(lambda _: (), [])
    function.on_partitioning = report
    return _emit_call(ctx, function, operands, [], has_side_effect=True)


_OWN_RULES: dict[str, Callable[..., Any]] = {
    "cond": _cpu_branch_as_last_resort("branches_platforms"),
    "platform_index": _cpu_branch_as_last_resort("platforms"),
    "custom_partitioning": _lower_unpartitioned,
    "inspect_sharding": _lower_inspection,
    "threefry2x32": _by_formula(_formulas.threefry2x32),
    "lgamma": _by_formula(_formulas.lgamma),
    "digamma": _by_formula(_formulas.digamma),
}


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

    def on_whole(*arrays: Any) -> list[Any]:
        values = map(np.asarray, callback(*arrays))
        return [value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False) for value in values]

    def split(encoded: Sequence[bytes]) -> None:
        pairs = zip(encoded, operand_avals, strict=True)
        tiles = [
            _decode(sharding, context).devices_indices_map(aval.shape).values() for sharding, aval in pairs
        ]

        def on_each_tile(*arrays: Any) -> list[Any]:
            for indices in zip(*tiles, strict=True):
                callback(*(array[(*index, ...)] for array, index in zip(arrays, indices, strict=True)))
            return []

        function.function = on_each_tile

    function = Callback(on_whole, [(aval.shape, aval.dtype) for aval in result_avals])
    context = ctx.module_context.axis_context
    if options.get("partitioned") and isinstance(context, sharding_impls.ShardingContext):
        function.on_partitioning = split
    # xlift runs effects in the order of the program, so the token needs no thread through the call.
    return _emit_call(ctx, function, operands, result_avals, options["has_side_effect"]), token, function


def _emit_call(
    ctx: Any, function: Callback, operands: Sequence[Any], result_avals: Sequence[Any], has_side_effect: bool
) -> list[Any]:
    ctx.module_context.add_keepalive(function)
    types = [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    call = stablehlo.CustomCallOp(
        types,
        operands,
        call_target_name="xlift.callback",
        backend_config=ir.StringAttr.get(str(function.number)),
        has_side_effect=ir.BoolAttr.get(has_side_effect),
    )
    return list(call.results)


def _decode(op_sharding: bytes, context: Any) -> Any:
    proto = xla_client.OpSharding()
    proto.ParseFromString(op_sharding)
    devices = context.device_assignment or jax.devices(PLATFORM)[: context.num_devices]
    return sharding_impls.GSPMDSharding(devices, proto)
