//! The manual lists the ops and custom calls that the importer knows.

use std::collections::BTreeSet;
use std::path::Path;

use crate::import;

/// The importer's name for what a table's row lists, from the row's first cell.
fn qualified(kind: &str, name: &str) -> String {
    match kind {
        _ if kind.starts_with("Call") => format!("@{name}"),
        _ if name.contains('.') => name.into(),
        "CHLO" => format!("chlo.{name}"),
        _ => format!("stablehlo.{name}"),
    }
}

/// With no operands most ops are refused too, but for another reason.
fn is_known(name: &str) -> bool {
    let op = match name.strip_prefix('@') {
        Some(target) => format!("stablehlo.custom_call @\"{target}\"() : () -> ()"),
        None => format!("\"{name}\"() : () -> ()"),
    };
    let Err(error) = import(format!("func.func @main() {{ {op}\n return }}")) else { return true };
    !["not supported", "not a supported"].iter().any(|refusal| error.problem().contains(refusal))
}

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn listed() -> BTreeSet<String> {
    let page = read("../../docs/stablehlo.md");
    let section = page.split("\n## ").find(|section| section.starts_with("Ops\n")).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    let names = rows.flat_map(|(kind, rest)| {
        let cell = rest.split(" |").next().unwrap();
        cell.split('`').skip(1).step_by(2).map(move |name| qualified(kind, name))
    });
    names.collect()
}

#[test]
fn every_listed_op_is_known() {
    let unknown: Vec<_> = listed().into_iter().filter(|name| !is_known(name)).collect();
    assert!(unknown.is_empty(), "{unknown:?}");
    assert!(!is_known("stablehlo.infeed") && !is_known("chlo.nothing") && !is_known("@nothing"));
}

/// The importer matches on names, so each that it knows is a string in its source or in the bytecode's table.
#[test]
fn every_known_op_is_listed() {
    let folder = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/import")).unwrap();
    let files = folder.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    let source: String = files.chain([read("src/bytecode/ops.rs")]).collect();
    let is_name = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    // Checks have a section of their own.
    let words = source.split('"').filter(is_name).filter(|word| !word.starts_with("check."));
    let names: BTreeSet<_> =
        words.flat_map(|word| ["op", "CHLO", "Call"].map(|kind| qualified(kind, word))).collect();
    let missing: Vec<_> = names.difference(&listed()).filter(|name| is_known(name)).cloned().collect();
    assert!(missing.is_empty(), "{missing:?}");
}
