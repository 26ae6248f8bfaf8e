//! `xlift explain`.

use crate::{Folder, assert_mentions};

const SPLIT_SUM: &str = r#"
module {
  sdy.mesh @mesh = <["x"=2]>
  func.func @main(%x: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>},
                  %w: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<4x4xf32> {
    %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
    return %y : tensor<4x4xf32>
  }
}"#;

#[test]
fn a_split_sum_needs_one_all_reduce() {
    let folder = Folder::new();
    folder.write("split.mlir", SPLIT_SUM);
    let explanation = folder.json("explain split.mlir --json");
    assert_eq!(explanation["shards"], 2);
    assert_eq!(explanation["collectives"].as_array().unwrap().len(), 1);
    assert_eq!(explanation["collectives"][0]["kind"], "all_reduce");
    assert_mentions(
        &folder.exits(0, "explain split.mlir"),
        &["tiles of 4x4", "all_reduce", "after partitioned"],
    );
    assert_mentions(&folder.exits(1, "explain split.mlir --shards 3"), &["2", "3"]);
}

#[test]
fn stages_can_be_chosen() {
    let folder = Folder::new();
    let text = folder.exits(0, "explain product.mlir --shape arg0=3x2 --stage imported");
    assert_mentions(&text, &["arg0  tensor<3x2xf32>", "stablehlo.dot_general"]);
    assert_eq!(text.matches("// main after").count(), 1);
    assert_mentions(
        &folder.exits(1, "explain product.mlir --shape arg0=3x2 --stage x"),
        &["`x`", "imported"],
    );
}
