//! Bytecode and `jax.export` artifacts, as JAX wrote them.

use xlift_hlo::{DType, Result, Tensor, Type, evaluate};
use xlift_mlir::{Program, is_binary};

use crate::{EVERY_OP, assert_refused, import};

const OLDER: &[u8] = include_bytes!("../data/every_op-1.15.0.mlirbc");
const NEWER: &[u8] = include_bytes!("../data/every_op-1.27.0.mlirbc");
const PLAIN: &[u8] = include_bytes!("../data/every_op-plain.mlirbc");
const STATIC: &[u8] = include_bytes!("../data/static.jaxexport");
const POLYMORPHIC: &[u8] = include_bytes!("../data/polymorphic.jaxexport");

#[test]
fn bytecode_gives_the_same_module_as_text() {
    for bytes in [OLDER, NEWER, PLAIN] {
        assert_eq!(import(bytes).unwrap().to_string(), import(EVERY_OP).unwrap().to_string());
        assert_eq!(Program::parse("", bytes).unwrap().name(), Some("every_op"));
    }
    assert!(is_binary(OLDER) && is_binary(STATIC) && !is_binary(EVERY_OP.as_bytes()));
}

#[test]
fn a_newer_op_is_named_with_the_versions_that_work() {
    let mut bytes = NEWER.to_vec();
    let name = bytes.windows(7).position(|window| window == b"tanh_v2").unwrap();
    bytes[name + 6] = b'9';
    assert_refused(&bytes, "the op `vhlo.tanh_v9`, written by StableHLO_v1.27.0, is not supported");
    assert_refused(&bytes, "xlift reads VHLO 1.0 to 1.27");
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    assert!((0..NEWER.len()).all(|len| import(&NEWER[..len]).is_err()));
}

fn run_export(artifact: &[u8], x: &[f32]) -> Result<Vec<f32>> {
    let inputs = [Tensor::zeros(Type::new(DType::I8, &[3])), Tensor::from_slice(&[x.len()], x)?];
    let module = Program::parse("export", artifact)?.import(&inputs.each_ref().map(|x| x.ty().clone()))?;
    Ok(evaluate(&module.main, &inputs)?[0].as_slice()?.to_vec())
}

#[test]
fn an_artifact_takes_its_unused_inputs_and_runs_the_cpu_branch() {
    assert_eq!(run_export(STATIC, &[1.0, 2.0, 3.0, 4.0]).unwrap(), [34.0, 64.0, 104.0]);
}

#[test]
fn a_polymorphic_artifact_is_specialized_and_its_constraints_hold() {
    assert_eq!(run_export(POLYMORPHIC, &[1.0, 2.0]).unwrap(), [32.0]);
    assert_eq!(run_export(POLYMORPHIC, &[1.0; 6]).unwrap(), [26.0, 36.0, 46.0, 56.0, 66.0]);
    let error = run_export(POLYMORPHIC, &[1.0; 3]).unwrap_err().to_string();
    assert!(error.contains("Division had remainder 1"), "{error}");
}
