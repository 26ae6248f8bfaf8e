//! Finds all that a function holds and xlift cannot run, so that one error can list it before anything runs.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use xlift_hlo::{Error, Result};

use crate::{DataType, Function, Library, Node, Output, ops};

impl Function {
    /// Fails, listing them all, if it or any function that it calls has ops that cannot run.
    pub fn check_support(&self, library: &Library) -> Result<()> {
        check_support(self, library, &vec![false; self.params])
    }
}

/// `textual` says which parameters are strings.
pub(crate) fn check_support(function: &Function, library: &Library, textual: &[bool]) -> Result<()> {
    let mut found: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (node, _) in function.graph.nodes.iter().zip(textual).filter(|(_, is_string)| **is_string) {
        found.entry("a string input".into()).or_default().push(&node.name);
    }
    let (mut pending, mut seen) = (vec![function], FxHashSet::default());
    while let Some(function) = pending.pop() {
        for node in &function.graph.nodes[function.params..] {
            if let Some(what) = unsupported(node) {
                found.entry(what).or_default().push(&node.name);
                continue;
            }
            for name in node.attrs.callees().filter(|&name| seen.insert(name)) {
                pending.push(library.get(name).map_err(|error| node.blame(error))?);
            }
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    let mut items = found.iter().map(|(what, nodes)| match nodes.len() {
        1 => format!("{what} (node `{}`)", nodes[0]),
        count => format!("{what} (node `{}` and {} more)", nodes[0], count - 1),
    });
    let help = match numeric_stand_ins(function, textual) {
        names if names.is_empty() => "fetch tensors that do not need them, or feed their results".into(),
        names => format!("compute the strings elsewhere, and feed {} in their place", names.join(", ")),
    };
    Err(Error::new(format!("the model uses ops that are not supported: {}", items.join(", "))).help(help))
}

/// Whether a node can run, with all that it calls.
pub(crate) fn is_supported(node: &Node, library: &Library) -> bool {
    let can_run = |name| library.get(name).and_then(|function| function.check_support(library)).is_ok();
    unsupported(node).is_none() && node.attrs.callees().all(can_run)
}

fn unsupported(node: &Node) -> Option<String> {
    match ops::find(node.kind()) {
        None => Some(node.op.to_string()),
        Some(_) if matches!(&*node.op, "Const" | "Identity" | "IdentityN" | "Assert") => None,
        Some(_) if has_string_type(node) && !ops::is_v1_control_flow(node) => {
            Some(format!("{} on strings", node.op))
        }
        Some(_) => None,
    }
}

fn has_string_type(node: &Node) -> bool {
    node.attrs.iter().any(|(_, attr)| *attr == crate::Attr::Type(DataType::STRING))
}

/// The tensors where work on strings or lookup tables hands over to numeric ops.
fn numeric_stand_ins(function: &Function, textual: &[bool]) -> Vec<String> {
    let graph = &function.graph;
    let mut is_text = textual.to_vec();
    let mut borders: Vec<Output> = Vec::new();
    for node in &graph.nodes[function.params..] {
        let mut text_inputs =
            node.inputs.iter().filter(|input| is_text.get(input.node) == Some(&true)).peekable();
        let reads_text = text_inputs.peek().is_some();
        let works_on_text = has_string_type(node)
            || (unsupported(node).is_some()
                && (reads_text || ["String", "Table"].iter().any(|word| node.op.contains(word))))
            || (reads_text && matches!(&*node.op, "IdentityN" | "Assert"));
        if !works_on_text {
            borders.extend(text_inputs);
        }
        is_text.push(works_on_text);
    }
    borders.into_iter().unique().map(|border| format!("`{}`", graph.name(border))).collect()
}
