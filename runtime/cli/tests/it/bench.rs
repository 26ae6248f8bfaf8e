//! `xlift bench`.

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

#[test]
fn a_trace_puts_each_share_of_a_thread_inside_its_kernel() {
    let folder = Folder::new();
    folder.exits(0, "bench product.mlir --shape arg0=500000x2 --threads 2 --iterations 1 --trace trace.json");
    let trace: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path("trace.json")).unwrap()).unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let (kernels, shares): (Vec<_>, Vec<_>) = spans.partition(|span| span["tid"] == 1);
    assert!(!shares.is_empty());
    for share in shares {
        let since =
            |kernel: &serde_json::Value| share["ts"].as_f64().unwrap() - kernel["ts"].as_f64().unwrap();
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
