//! Which nodes are compiled together.

use super::*;

const AUTO: &str = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit";
const DENSE: &str = "p = MatMul x w; b = BiasAdd p bias; r = Relu b; s = Softmax r";

fn like_tensorflow(flags: &str) -> ClusterOptions {
    ClusterOptions { tf_xla_flags: Some(flags.into()), ..ClusterOptions::default() }
}

fn any_size() -> ClusterOptions {
    like_tensorflow(&format!("{AUTO} --tf_xla_min_cluster_size=1"))
}

#[track_caller]
fn check_clusters(text: &str, options: ClusterOptions, expected: &str) {
    let clusters = fetch(&session(model(text), options), "").unwrap().clusters();
    assert_eq!(clusters.iter().map(|names| names.iter().sorted().join(" ")).sorted().join(" | "), expected);
}

#[test]
fn options_choose_ops_and_sizes() {
    let (default, list) = (ClusterOptions::default, |name: &str| Some(vec![name.to_owned()]));
    check_clusters(DENSE, default(), "b p r s");
    check_clusters(DENSE, ClusterOptions { auto_jit: Some(AutoJit::Off), ..default() }, "");
    check_clusters(DENSE, ClusterOptions { auto_jit: Some(AutoJit::Fusible), ..default() }, "b r s");
    check_clusters(DENSE, ClusterOptions { cluster_ops: list("PW"), ..default() }, "r");
    check_clusters(DENSE, ClusterOptions { exclude_ops: list("Relu"), ..default() }, "b p | s");
    check_clusters(DENSE, ClusterOptions { max_cluster_size: Some(3), ..default() }, "b r s | p");
    check_clusters(DENSE, ClusterOptions { min_cluster_size: Some(5), ..default() }, "");
    assert_fails(
        ClusterOptions { cluster_ops: list("Matmul"), ..default() }.policy(),
        &["`Matmul`", "FUSIBLE"],
    );
}

#[test]
fn tensorflows_flags_bring_its_defaults() {
    check_clusters(DENSE, like_tensorflow(""), "");
    check_clusters(DENSE, like_tensorflow("--tf_xla_auto_jit=2"), "");
    check_clusters(DENSE, like_tensorflow(&format!("{AUTO} --tf_xla_async_compilation")), "b p r s");
    check_clusters("a = Neg x; b = Identity a; c = Neg b; d = Neg c", like_tensorflow(AUTO), "");
    check_clusters(DENSE, ClusterOptions { auto_jit: Some(AutoJit::On), ..like_tensorflow("") }, "b p r s");
    let fuel = format!("{AUTO} --tf_xla_min_cluster_size=1 --tf_xla_clustering_fuel=2");
    check_clusters(DENSE, like_tensorflow(&fuel), "b p");
    assert_fails(like_tensorflow("--tf_xla_autojit=2").policy(), &["--tf_xla_autojit=2", "no such flag"]);
}

#[test]
fn a_path_through_a_refused_node_keeps_its_ends_apart() {
    let text = "a = Exp x; check = CheckNumerics a; b = AddV2 a check; c = Neg b";
    check_clusters(text, any_size(), "a | b c");
    check_clusters(text, ClusterOptions::default(), "a b c check");
    let reasons = fetch(&session(model(text), any_size()), "").unwrap().unclustered();
    assert_eq!(reasons, [("check".into(), "TensorFlow does not cluster CheckNumerics".into())]);
}

#[test]
fn branches_loops_and_devices_stay_apart() {
    let branch =
        "s = Switch x p; o = Exp y; t = Mul s:1 o; f = Neg s; m = Merge f t; z = AddV2 m o2; o2 = Sin y";
    check_clusters(branch, any_size(), "f | o | o2 z | t");
    let devices = "a = Exp x @/cpu:0; b = Exp y @/device:CPU:1; c = Neg b @/cpu:1; d = AddV2 a c @/cpu:1";
    check_clusters(devices, any_size(), "a | b c | d");
    check(devices, &[("0. 0.", "0.")]);
    check(
        "a = Neg x @/job:worker/task:1/device:GPU:0; b = Exp y @/device:XPU:3; c = Mul a b",
        &[("2. 0.", "-2.")],
    );
}

#[test]
fn attributes_force_forbid_and_separate() {
    let text = "a = Exp x _XlaCompile=true _XlaScope=one; b = Neg a _XlaCompile=true _XlaScope=two
                c = Sin b _XlaCompile=false; d = Cos c";
    check_clusters(text, like_tensorflow(""), "a | b");
    check_clusters(text, like_tensorflow(AUTO), "a b");
    let call = "y = PartitionedCall x f=&f _XlaMustCompile=true\nfn f a -> b; b = Neg a";
    check_clusters(call, like_tensorflow(""), "y");
    check(call, &[("2.", "-2.")]);
}

#[test]
fn tensorflows_clusters_read_variables_before_they_write() {
    let text = "v = VarHandleOp; w = AssignVariableOp v x; r = ReadVariableOp v ^w; n = Neg r
                u = AssignVariableOp v n; y = Exp n ^u";
    check_clusters(text, any_size(), "n r u y | w");
    check_clusters(text, ClusterOptions::default(), "n r u v w y");
}

#[test]
fn tensorflow_copies_small_shared_constants() {
    check_clusters("k = Const value=2.; a = Mul x k; b = Sub y k", any_size(), "a k/clone_0 | b k");
}

/// Scheduling fails if clusters form a cycle, and a wrong order would change the sum.
#[test]
fn tangled_graphs_compute_the_same_however_they_are_cut() {
    for seed in 1..6_usize {
        let pick = |i: usize, k: usize| (i * i * (7 + 2 * seed) + k * (i + seed) * 13) % 101 % i;
        let line = |i| {
            format!(
                "n{i} = {} n{} n{}",
                ["AddV2", "Sub", "Maximum"][pick(i + 3, 2) % 3],
                pick(i, 0),
                pick(i, 1)
            )
        };
        let text = (1..24).map(line).join("\n");
        let cut = ClusterOptions {
            exclude_ops: Some(vec!["Sub".into()]),
            max_cluster_size: Some(3 + seed),
            ..Default::default()
        };
        let [whole, cut] = [ClusterOptions::default(), cut]
            .map(|options| run(&fetch(&session(model(&text), options), "").unwrap(), "[3,-5]"));
        assert_eq!(whole.unwrap(), cut.unwrap());
    }
}
