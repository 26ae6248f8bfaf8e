//! Sharding from the command line.

use crate::{Folder, assert_mentions};

#[test]
fn flags_annotate_a_program() {
    let folder = Folder::new();
    let flags = "product.mlir --inputs inputs.npz --mesh x=2 --shard arg0=_,x";
    assert_eq!(
        folder.exits(0, &format!("run {flags}")),
        folder.exits(0, "run product.mlir --inputs inputs.npz")
    );
    assert_eq!(folder.json(&format!("explain {flags} --json"))["collectives"][0]["kind"], "all_reduce");
    assert_mentions(&folder.exits(1, &format!("run {flags} --shard arg1=y")), &["arg1=y", "no axis \"y\""]);
    assert_mentions(&folder.exits(2, "run product.mlir --shard arg0=x"), &["--mesh"]);
}

#[test]
fn bench_compares_shard_counts() {
    let (folder, bench) =
        (Folder::new(), "bench product.mlir --shape arg0=65536x2 --iterations 1 --shards 1,2,3");
    let runs = &folder.json(&format!("{bench} --json"))["runs"];
    for (i, run) in runs.as_array().unwrap().iter().enumerate() {
        assert_eq!((&run["shards"], &run["matches"]), (&(i + 1).into(), &true.into()));
    }
    assert!(runs[2]["shard_bytes"].as_u64() < runs[0]["shard_bytes"].as_u64());
    assert_mentions(&folder.exits(0, bench), &["speed-up", "█", "identical"]);
    assert_mentions(&folder.exits(2, "run product.mlir --shards 1,2"), &["only `bench`"]);
}
