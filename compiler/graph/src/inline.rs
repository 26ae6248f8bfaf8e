//! Replaces calls by the bodies of their functions.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlift_hlo::{Result, ensure};

use crate::footprint::Footprint;
use crate::function::check_count;
use crate::{Attr, Attrs, Function, Graph, Library, MAX_NESTING, Node, NodeId, Output};

/// A node is held in the expanded graph, and again in the function that is cut from it.
const COPIES: usize = 2;

impl Function {
    /// The same function with its calls expanded.
    pub fn inlined(&self, library: &Library) -> Result<Self> {
        let mut copy = self.clone();
        let roots = self.results.iter().map(|result| result.node).chain(self.targets.iter().copied());
        inline_calls(&mut copy.graph, library, roots.collect())?;
        copy.tidied()
    }
}

/// Expands each call that `roots` reach, unless it must be compiled whole. The call stays, as an identity
/// of its function's results, so that no edge or name changes.
pub(crate) fn inline_calls(graph: &mut Graph, library: &Library, mut roots: Vec<NodeId>) -> Result<()> {
    let has_frames = graph.nodes.iter().any(|node| node.kind() == "Switch");
    let (mut seen, mut depths) = (vec![false; graph.nodes.len()], vec![0; graph.nodes.len()]);
    let (mut sizes, mut footprint) = (FxHashMap::default(), Footprint::default());
    while let Some(id) = roots.pop() {
        if std::mem::replace(&mut seen[id], true) {
            continue;
        }
        roots.extend(graph.nodes[id].sources());
        if graph.nodes[id].is_call() && !library.must_compile(&graph.nodes[id]) {
            let depth = depths[id] + 1;
            let expanded = expanded_size(library, &graph.nodes[id], depth - 1, &mut sizes).and_then(|size| {
                check_count(graph.nodes.len().saturating_add(size.nodes))?;
                if depth == 1 {
                    footprint.add_entries::<Node>(size.nodes.saturating_mul(COPIES))?;
                    footprint.add(size.name_bytes)?;
                }
                expand(graph, id, library, has_frames)
            });
            expanded.map_err(|error| graph.nodes[id].blame(error))?;
            seen.resize(graph.nodes.len(), false);
            depths.resize(graph.nodes.len(), depth);
            roots.extend(graph.nodes[id].sources());
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    name_bytes: usize,
}

/// What a node stands for once it is expanded. `sizes` remembers that for the body of each function.
fn expanded_size(
    library: &Library,
    node: &Node,
    depth: usize,
    sizes: &mut FxHashMap<*const Function, Size>,
) -> Result<Size> {
    let mut body = Size::default();
    if node.is_call() && !library.must_compile(node) {
        ensure!(depth < MAX_NESTING, "calls nest more than {MAX_NESTING} deep");
        let callee = library.callee(node, "f")?;
        if let Some(&known) = sizes.get(&std::ptr::from_ref(callee)) {
            body = known;
        } else {
            for inner in &callee.graph.nodes[callee.params..] {
                let size = expanded_size(library, inner, depth + 1, sizes)?;
                body.nodes = body.nodes.saturating_add(size.nodes);
                body.name_bytes = body.name_bytes.saturating_add(size.name_bytes);
            }
            sizes.insert(callee, body);
        }
    }
    // Every name in the body is given the call's as a prefix.
    let nodes = body.nodes.saturating_add(1);
    Ok(Size { nodes, name_bytes: nodes.saturating_mul(node.name.len() + 1).saturating_add(body.name_bytes) })
}

fn expand(graph: &mut Graph, id: NodeId, library: &Library, has_frames: bool) -> Result<()> {
    let call = graph.nodes[id].clone();
    let callee = library.callee(&call, "f")?;
    callee.check_arity(call.inputs.len())?;

    // In a v1 loop or branch, even a node with no inputs must run only when the call would.
    let gates = if has_frames { call.inputs.clone() } else { Vec::new() };
    let entry = (!gates.is_empty() || !call.controls.is_empty()).then(|| {
        let name = format!("{}/entry", call.name).into();
        let attrs = call.attrs.get::<&Attr>("Tin").map(|types| ("T", types.clone())).into_iter().collect();
        graph.push(Node { name, op: "IdentityN".into(), inputs: gates, attrs, ..call.clone() })
    });
    let base = graph.nodes.len();
    let place = |old: NodeId| base + old - callee.params;
    let output = |old: &Output| match call.inputs.get(old.node) {
        Some(&argument) => argument,
        None => Output { node: place(old.node), ..*old },
    };
    let inherited = ["_XlaCompile", "_XlaScope"].map(|name| (name, call.attrs.get::<&Attr>(name)));
    for node in &callee.graph.nodes[callee.params..] {
        let is_first = node.sources().all(|source| source < callee.params);
        let inherit = |attrs: Attrs, &(name, value): &(_, Option<&Attr>)| match value {
            Some(value) => attrs.with(name, value.clone()),
            None => attrs,
        };
        graph.push(Node {
            name: format!("{}/{}", call.name, node.name).into(),
            op: node.op.clone(),
            inputs: node.inputs.iter().map(output).collect(),
            controls: node.controls.iter().map(|&old| place(old)).chain(entry.filter(|_| is_first)).collect(),
            device: if node.device.is_empty() { &call.device } else { &node.device }.clone(),
            attrs: inherited.iter().fold(node.attrs.clone(), inherit),
        });
    }
    let node = &mut graph.nodes[id];
    node.op = Arc::from("IdentityN");
    node.attrs = call.attrs.get::<&Attr>("Tout").map(|types| ("T", types.clone())).into_iter().collect();
    node.inputs = callee.results.iter().map(output).collect();
    node.controls = callee.targets.iter().map(|&old| place(old)).chain(entry).collect();
    Ok(())
}
