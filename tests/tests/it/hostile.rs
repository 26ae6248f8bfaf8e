//! Damaged files end in a result or an error. The `mutate` binary tries more of them.

use xlift_tests::{Fuzzer, Parser, Stage};

fn survive(parser: Parser, rounds: u64) {
    let (fuzzer, folder) = (Fuzzer::new(parser, &[]), tempfile::tempdir().unwrap());
    let try_out = |round| {
        // The last line then names a mutant that fails.
        println!("round {round}");
        fuzzer.mutant(round, folder.path()).try_out()
    };
    let stages: Vec<_> = (0..rounds).map(try_out).collect();
    assert!(stages.contains(&Stage::Refused) && stages.contains(&Stage::Ran));
}

#[test]
fn damaged_mlir_text() {
    survive(Parser::MlirText, 300);
}

#[test]
fn damaged_mlir_bytecode() {
    survive(Parser::MlirBytecode, 200);
}

#[test]
fn damaged_protobuf_text() {
    survive(Parser::ProtobufText, 300);
}

#[test]
fn damaged_variables() {
    survive(Parser::Variables, 200);
}

#[test]
fn damaged_shardings() {
    survive(Parser::Shardings, 100);
}
