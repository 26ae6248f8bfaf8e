//! `xlift bench`.

use serde_json::Value;

use crate::{Folder, assert_mentions};

#[test]
fn the_report_is_consistent() {
    let report = Folder::new().json("bench product.mlir --shape arg0=64x2 --iterations 7 --profile --json");
    let number = |key: &str| report[key].as_f64().unwrap();
    assert_eq!(report["iterations"], 7);
    assert!(["min_s", "p10_s", "run_s", "p90_s"].map(number).is_sorted());
    assert!(["compile_s", "min_s", "gflops", "peak_gflops"].map(number).iter().all(|&value| value > 0.0));
    let shares =
        report["kernels"].as_array().unwrap().iter().map(|kernel| kernel["share_of_time"].as_f64().unwrap());
    assert!((shares.sum::<f64>() - 1.0).abs() < 1e-9);
}

#[test]
fn the_profile_points_to_the_source() {
    let text = Folder::new().exits(0, "bench product.mlir --inputs inputs.npz --seconds 0 --profile");
    assert_mentions(&text, &["the median of 5 calls", "GFLOP/s", "of peak", "product.mlir:"]);
}

/// The slices of a trace, on the tracks whose names start like each of these.
fn trace<const N: usize>(flags: &str, tracks: [&str; N]) -> [Vec<Value>; N] {
    let folder = Folder::new();
    folder.exits(0, &format!("bench product.mlir {flags} --iterations 1 --trace trace.json"));
    let trace: Value = serde_json::from_slice(&std::fs::read(folder.path("trace.json")).unwrap()).unwrap();
    let events = || trace["traceEvents"].as_array().unwrap().iter();
    let track_of = |slice: &Value| {
        let title = events().find(|event| event["name"] == "thread_name" && event["tid"] == slice["tid"]);
        title.unwrap()["args"]["name"].as_str().unwrap()
    };
    tracks.map(|track| {
        events().filter(|event| event["ph"] == "X" && track_of(event).starts_with(track)).cloned().collect()
    })
}

#[test]
fn a_trace_shows_the_collective_of_each_call() {
    let [collectives] = trace("--shape arg0=64x2 --mesh x=2 --shard arg0=_,x", ["collectives"]);
    assert_eq!(
        collectives.iter().map(|slice| &slice["name"]).collect::<Vec<_>>(),
        ["all_reduce for product.mlir:3:3"; 3]
    );
}

#[test]
fn a_trace_puts_each_share_of_a_thread_inside_its_kernel() {
    let [kernels, shares] = trace("--shape arg0=500000x2 --threads 2", ["kernels", "thread"]);
    assert!(!shares.is_empty());
    for share in shares {
        let since = |kernel: &Value| share["ts"].as_f64().unwrap() - kernel["ts"].as_f64().unwrap();
        let kernel =
            kernels.iter().find(|kernel| (0.0..kernel["dur"].as_f64().unwrap()).contains(&since(kernel)));
        assert_eq!(kernel.unwrap()["name"], share["name"]);
    }
}

#[test]
fn open_and_impossible_shapes_are_refused() {
    let folder = Folder::new();
    assert_mentions(&folder.exits(1, "bench product.mlir"), &["--shape arg0="]);
    assert_mentions(
        &folder.exits(1, "bench product.mlir --shape arg0=99999999999999x2"),
        &["over the limit"],
    );
}
