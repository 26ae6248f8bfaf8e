//! Help, completions and mistakes on the command line.

use crate::{Folder, assert_mentions};

#[test]
fn every_verb_has_an_example() {
    let folder = Folder::new();
    let help = folder.exits(0, "--help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let verbs: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|verb| *verb != "help").collect();
    assert!(verbs.contains(&"run"));
    for verb in verbs {
        let help = folder.exits(0, &format!("{verb} --help"));
        assert_mentions(help.split_once("Example").unwrap_or_default().1, &[&format!("xlift {verb} ")]);
    }
}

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
