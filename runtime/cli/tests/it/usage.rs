//! The version, completions and mistakes on the command line.

use crate::{Folder, assert_mentions};

#[test]
fn the_version_and_completions_are_printed() {
    let folder = Folder::new();
    assert_eq!(folder.exits(0, "--version"), concat!("xlift ", env!("CARGO_PKG_VERSION"), "\n"));
    assert_mentions(&folder.exits(0, "completions bash"), &["complete ", "--inputs"]);
}

#[test]
fn bad_usage_exits_with_2() {
    let folder = Folder::new();
    for (words, phrase) in [
        ("runn product.mlir", "'run'"),
        ("run", "<PROGRAM>"),
        ("run product.mlir --input arg0", "NAME=FILE"),
        ("run product.mlir --threads 0", "--threads"),
        ("bench product.mlir --shape arg0=2xx", "x=2x5x3"),
        ("bench product.mlir --seconds nan", "seconds"),
        ("bench product.mlir --seconds 1 --iterations 1", "cannot be used with"),
    ] {
        assert_mentions(&folder.exits(2, words), &[phrase]);
    }
}
