//! Two MPI ranks on this machine. These need Open MPI's `mpirun`.

use std::process::Command;

use xlift::{DType, files};

use crate::{Folder, assert_mentions, counting};

/// Three steps of a layer whose contraction is split four ways, unevenly.
const MODEL: &str = r#"
sdy.mesh @mesh = <["x"=4]>
func.func @main(%x: tensor<3x6xf32>, %w: tensor<6x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<3x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %h = %x) : tensor<i32>, tensor<3x6xf32>
  cond {
    %steps = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %prime = stablehlo.constant dense<101.0> : tensor<3x6xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %y = stablehlo.dot_general %h, %w, contracting_dims = [1] x [0] : (tensor<3x6xf32>, tensor<6x6xf32>) -> tensor<3x6xf32>
    %small = stablehlo.remainder %y, %prime : tensor<3x6xf32>
    stablehlo.return %next, %small : tensor<i32>, tensor<3x6xf32>
  }
  return %end#1 : tensor<3x6xf32>
}"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("model.mlir", MODEL);
    folder.write("other.mlir", MODEL.replace("dense<3>", "dense<4>"));
    folder.save(
        "model.npz",
        [("arg0", counting(DType::F32, &[3, 6])), ("arg1", counting(DType::F32, &[6, 6]))],
    );
    folder
}

/// Starts a rank for each list of words, and returns the job's output, or its errors if it fails.
fn mpirun(folder: &Folder, ranks: [&str; 2]) -> Result<String, String> {
    let mut command = Command::new("mpirun");
    command.args(
        "--allow-run-as-root --oversubscribe --timeout 60 --mca pml ob1 --mca btl self,vader".split(' '),
    );
    command.args(["--mca", "oob_tcp_if_include", "lo"]).current_dir(&folder.0);
    for (rank, words) in ranks.into_iter().enumerate() {
        command
            .args((rank > 0).then_some(":"))
            .args(["-n", "1", env!("CARGO_BIN_EXE_xlift")])
            .args(words.split(' '));
    }
    let done = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
}

#[test]
fn two_ranks_give_the_result_of_one() {
    let folder = folder();
    for program in ["model.mlir --inputs model.npz", "product.mlir --inputs inputs.npz"] {
        folder.exits(0, &format!("run {program} --output alone.npz"));
        mpirun(&folder, [&format!("run {program} --output spread.npz"); 2].map(String::as_str)).unwrap();
        assert_eq!(
            files::read(folder.path("spread.npz")).unwrap(),
            files::read(folder.path("alone.npz")).unwrap()
        );
    }
}

#[test]
fn rank_0_reports_a_benchmark() {
    let report = mpirun(&folder(), ["bench model.mlir --seconds 0.01 --json"; 2]).unwrap();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["shards"], 4);
    assert!(report["bytes_moved"].as_u64().unwrap() > 0);
}

#[test]
fn a_failing_rank_ends_the_job_and_leaves_no_output() {
    let folder = folder();
    for (second, problem) in [
        ("run model.mlir --inputs missing.npz", "error on rank 1: missing.npz"),
        ("run other.mlir --inputs model.npz", "different programs"),
    ] {
        let errors =
            mpirun(&folder, ["run model.mlir --inputs model.npz --output out.npz", second]).unwrap_err();
        assert_mentions(&errors, &[problem]);
        assert!(!folder.path("out.npz").exists());
    }
}
