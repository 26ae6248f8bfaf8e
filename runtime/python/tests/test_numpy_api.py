"""xlift.load and the programs that it returns."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import xlift

SUM_AND_DIFFERENCE = """
func.func @main(%x: tensor<?x3xT>, %y: tensor<?x3xT>) -> (tensor<?x3xT>, tensor<?x3xT>) {
  %sum = stablehlo.add %x, %y : tensor<?x3xT>
  %difference = stablehlo.subtract %x, %y : tensor<?x3xT>
  return %sum, %difference : tensor<?x3xT>, tensor<?x3xT>
}
"""


def load(folder: Path, element: str = "f32") -> xlift.Program:
    path = folder / "program.mlir"
    path.write_text(SUM_AND_DIFFERENCE.replace("xT>", f"x{element}>"))
    return xlift.load(path)


def test_inputs_are_given_by_position_or_name(tmp_path: Path) -> None:
    program = load(tmp_path)
    assert program.inputs[1] == xlift.Input("arg1", "float32", (None, 3))
    np.testing.assert_array_equal(program([[5, 6, 7]], arg1=[[1, 2, 3]]), [[[6, 8, 10]], [[4, 4, 4]]])
    assert program.run({"arg0": [[1, 2, 3]], "arg1": [[1, 1, 1]]})["out1"].tolist() == [[0, 1, 2]]


def test_arrays_may_be_in_any_order(tmp_path: Path) -> None:
    program, x = load(tmp_path), np.arange(24, dtype=np.float32).reshape(4, 6)
    for y in (np.asfortranarray(x[:, :3]), x[::-1, ::2], x[:, 3:].astype(">f4"), x[:0, :3]):
        np.testing.assert_array_equal(program(y, y)[0], y + y)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("bf16", ml_dtypes.bfloat16),
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn),
        ("i4", ml_dtypes.int4),
        ("ui64", np.uint64),
    ],
)
def test_element_types_are_kept(tmp_path: Path, element: str, dtype: type) -> None:
    x = np.array([[1, 2, 3]]).astype(dtype)
    np.testing.assert_array_equal(
        load(tmp_path, element)(x, x)[0], np.array([[2, 4, 6]]).astype(dtype), strict=True
    )


def test_threads_share_a_program(tmp_path: Path) -> None:
    program = load(tmp_path)
    inputs = [np.full((1 + i % 5, 3), i, np.float32) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        sums = pool.map(lambda x: program(x, x)[0], inputs)
    assert all(np.array_equal(total, 2 * x) for total, x in zip(sums, inputs, strict=True))


def test_errors_name_the_fault(tmp_path: Path) -> None:
    program, x = load(tmp_path), np.ones((1, 3), np.float32)
    with pytest.raises(xlift.Error, match=r"absent\.mlir"):
        xlift.load(tmp_path / "absent.mlir")
    with pytest.raises(xlift.Error, match="no tensor was given for `arg1`"):
        program(x)
    with pytest.raises(xlift.Error, match="no input named `z`"):
        program(x, x, z=x)
    with pytest.raises(xlift.Error, match=r"(?s)`arg1`.*f64.*astype"):
        program(x, x.astype(np.float64))


def python(code: str, **environment: str) -> str:
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return subprocess.check_output([sys.executable, "-c", code], env=clean | environment, text=True).strip()


def test_the_api_needs_no_jax() -> None:
    assert python("import sys, xlift; print('jax' in sys.modules)") == "False"


def test_jax_loads_xlift_only_when_asked() -> None:
    report = "import jax, sys; print(jax.devices()[-1], 'xlift' in sys.modules)"
    assert python(report, JAX_PLATFORMS="cpu").endswith("False")
    three = "--xla_force_host_platform_device_count=3"
    assert python(report, JAX_PLATFORMS="xlift,cpu", XLA_FLAGS=three) == "XliftDevice(id=2) True"
