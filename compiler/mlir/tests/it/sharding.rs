//! Annotations and the groups of collectives.

use itertools::Itertools;
use xlift_hlo::Op;

use crate::{assert_refused, import};

/// An all-gather or an all-to-all on two replicas of two partitions each.
fn collective(op: &str, attributes: &str) -> String {
    format!(
        r#"module attributes {{mhlo.num_replicas = 2, mhlo.num_partitions = 2}} {{
          sdy.mesh @mesh = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>
          func.func @main(%x: tensor<4xf32>) {{
            %y = "stablehlo.{op}"(%x) {{all_gather_dim = 0, split_dimension = 0, concat_dimension = 0, {attributes}}}
              : (tensor<4xf32>) -> tensor<?xf32>
            return
        }} }}"#
    )
}

fn groups(op: &str, attributes: &str) -> Vec<Vec<usize>> {
    let module = import(collective(op, attributes)).unwrap();
    let Op::Collective(collective) = &module.main.nodes()[0].op else { panic!() };
    collective.groups.clone()
}

#[test]
fn groups_become_device_numbers() {
    let channel = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>";
    let pair = "replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>";
    assert_eq!(groups("all_gather", pair), [[2, 0], [3, 1]]);
    assert_eq!(groups("all_gather", &format!("{channel}, {pair}")), [[2, 0, 3, 1]]);
    assert_eq!(groups("all_to_all", &format!("{channel}, {pair}")), [[1, 0], [3, 2]]);
    assert_eq!(groups("all_gather", "replica_groups = dense<> : tensor<0x0xi64>"), [[0, 2], [1, 3]]);
    let along_x =
        r#"#stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>"#;
    assert_eq!(
        groups("all_gather", &format!("use_global_device_ids, replica_groups = {along_x}")),
        [[3, 1], [2, 0]]
    );
    assert_refused(
        collective("all_gather", "replica_groups = dense<[[0, 2]]> : tensor<1x2xi64>"),
        "with 2 replicas",
    );
}

#[test]
fn parameters_keep_their_annotations_unless_the_mesh_is_empty() {
    let module = import(
        r#"sdy.mesh @none = <[]>
        func.func @main(%a: tensor<4xf32> {sdy.sharding = #sdy.sharding<@none, [{}]>},
                        %b: tensor<4xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2]>, [{"x"}p1], replicated={}>},
                        %c: tensor<4x4xf32> {mhlo.sharding = "{devices=[1,2]<=[2]}"}) { return }"#,
    );
    let shardings = module.unwrap().param_shardings;
    let parts =
        shardings.iter().map(|one| Some(one.as_ref()?.dims.iter().map(|dim| dim.parts()).collect_vec()));
    assert_eq!(parts.collect_vec(), [None, Some(vec![2]), Some(vec![1, 2])]);
}

#[test]
fn the_custom_calls_around_manual_code_change_shapes() {
    let module = import(
        r#"func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
          %0 = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{devices=[2]<=[2]}"} : (tensor<8xf32>) -> tensor<8xf32>
          %1 = stablehlo.custom_call @SPMDFullToShardShape(%0) {mhlo.sharding = "{manual}"} : (tensor<8xf32>) -> tensor<4xf32>
          %2 = stablehlo.custom_call @Sharding(%1) {mhlo.sharding = "{manual}"} : (tensor<4xf32>) -> tensor<4xf32>
          %3 = stablehlo.custom_call @SPMDShardToFullShape(%2) {mhlo.sharding = "{devices=[2]<=[2]}"} : (tensor<4xf32>) -> tensor<8xf32>
          return %3 : tensor<8xf32>
        }"#,
    );
    let ops = module.unwrap().main.nodes().iter().map(|node| node.op.name()).join(" ");
    assert_eq!(ops, "sharding_constraint manual_computation manual_computation sharding_constraint");
}

#[test]
fn impossible_shardings_are_refused() {
    let program = |sharding: &str| {
        format!(
            "sdy.mesh @m = <[\"x\"=4]> func.func @main(%a: tensor<4xf32> {{sdy.sharding = #sdy.sharding<{sharding}>}}) {{ return }}"
        )
    };
    assert_refused(program("@other, [{}]"), "the mesh @other is not defined");
    assert_refused(program("@m, [{\"y\"}]"), "has no axis \"y\"");
    assert_refused(program("@m, [{\"x\":(1)3}]"), "(1)3 is not a part of the axis");
    assert_refused(program("@m, [{}, {}]"), "has 2 dimensions, but tensor<4xf32> has 1");
}
