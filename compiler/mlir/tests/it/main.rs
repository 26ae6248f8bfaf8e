//! Text or bytecode in, HLO out.

mod bytecode;
mod errors;
mod generic;
mod hostile;
mod manual;
mod programs;
mod sharding;

use xlift_hlo::{Module, Result};
use xlift_mlir::Program;

const EVERY_OP: &str = include_str!("../data/every_op.mlir");
const EXPANSIONS: &str = include_str!("../data/expansions.mlir");

fn import(source: impl AsRef<[u8]>) -> Result<Module> {
    let module = Program::parse("test.mlir", source.as_ref())?.import_static()?;
    xlift_hlo::verify(&module.main).expect("the importer makes valid HLO");
    Ok(module)
}

#[track_caller]
fn assert_refused(source: impl AsRef<[u8]>, message: &str) {
    let error = import(source).expect_err("the program is invalid").to_string();
    assert!(error.contains(message), "{error}");
}
