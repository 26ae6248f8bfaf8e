"""Writes the binary files in this folder, with JAX 0.12 and flatbuffers. Set `JAX_PLATFORMS=cpu`."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax._src.interpreters.mlir import make_ir_context
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

HERE = Path(__file__).parent


def write_bytecode(version: str) -> None:
    with make_ir_context():
        module = ir.Module.parse((HERE / "every_op.mlir").read_text())
        data = stablehlo.serialize_portable_artifact(module, version, True)
    (HERE / f"every_op-{version}.mlirbc").write_bytes(data)


def write_plain_bytecode() -> None:
    with make_ir_context(), (HERE / "every_op-plain.mlirbc").open("wb") as file:
        ir.Module.parse((HERE / "every_op.mlir").read_text()).operation.write_bytecode(
            file, desired_version=4
        )


def write_export(name: str, length: str) -> None:
    def function(unused: jax.Array, x: jax.Array) -> jax.Array:
        scale = jax.lax.platform_dependent(cpu=lambda: 10.0, default=lambda: 20.0)
        return jnp.cumsum(x)[1:] * scale + x.shape[0]

    shape = jax.export.symbolic_shape(length)
    inputs = (
        jax.ShapeDtypeStruct((3,), jnp.int8),
        jax.ShapeDtypeStruct(shape, jnp.float32),
    )
    exported = jax.export.export(jax.jit(function), platforms=["tpu", "cpu"])(*inputs)
    (HERE / f"{name}.jaxexport").write_bytes(exported.serialize())


if __name__ == "__main__":
    # Locations would hold this file's path.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    write_bytecode("1.15.0")
    write_bytecode("1.27.0")
    write_plain_bytecode()
    write_export("static", "4")
    write_export("polymorphic", "2*n")
