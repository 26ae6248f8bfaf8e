//! Graphs of TensorFlow nodes, as files hold them: in any order, and with anything unused still there.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Error, Origin, Tensor};

use crate::{Attrs, Shape};

/// A node's position in [`Graph::nodes`].
pub type NodeId = usize;

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Output {
    pub node: NodeId,
    pub index: usize,
}

impl Output {
    pub fn first(node: NodeId) -> Self {
        Self { node, index: 0 }
    }

    /// Another result of the same node.
    #[must_use]
    pub fn sibling(self, index: usize) -> Self {
        Self { index, ..self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: Arc<str>,
    pub op: Arc<str>,
    pub inputs: Vec<Output>,
    /// Nodes that must run first.
    pub controls: Vec<NodeId>,
    pub device: Arc<str>,
    pub attrs: Attrs,
}

impl Node {
    /// The nodes at the start of its data and control edges.
    pub fn sources(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().map(|input| input.node).chain(self.controls.iter().copied())
    }

    /// The op, with each op of v1 control flow under one name whether or not it carries a reference.
    pub fn kind(&self) -> &str {
        match &*self.op {
            "RefSwitch" | "RefMerge" | "RefEnter" | "RefExit" | "RefNextIteration" => &self.op[3..],
            op => op,
        }
    }

    pub fn result_count(&self) -> usize {
        crate::ops::result_count(self)
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        matches!(&*self.op, "Placeholder" | "PlaceholderV2")
    }

    pub(crate) fn is_variable(&self) -> bool {
        matches!(&*self.op, "VarHandleOp" | "Variable" | "VariableV2")
    }

    pub(crate) fn is_call(&self) -> bool {
        matches!(&*self.op, "PartitionedCall" | "StatefulPartitionedCall")
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin::named(self.name.clone())
    }

    /// How errors name the node.
    pub(crate) fn place(&self) -> Origin {
        Origin::named(format!("node `{}` ({})", self.name, self.op))
    }

    pub(crate) fn lacks_result(&self, index: usize) -> Error {
        self.blame(Error::new(format!("it has no result number {index}")))
            .help("correct the input that names it")
    }

    /// Places an error at this node, unless it lies at another.
    pub fn blame(&self, error: Error) -> Error {
        let is_elsewhere = error.origin().name.as_ref().is_some_and(|name| *name != self.name);
        if is_elsewhere { error } else { error.moved_to(self.place()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    /// Adds a node and returns its first result.
    pub fn add(&mut self, name: &str, op: &str, inputs: &[Output], attrs: impl Into<Attrs>) -> Output {
        let (name, op, inputs, attrs) = (name.into(), op.into(), inputs.into(), attrs.into());
        Output::first(self.push(Node { name, op, inputs, attrs, ..Node::default() }))
    }

    pub fn push(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Adds an input. A negative size is unknown.
    pub fn placeholder(&mut self, name: &str, dtype: DType, sizes: &[i64]) -> Output {
        let shape = Shape::new(sizes.iter().copied());
        self.add(name, "Placeholder", &[], [("dtype", dtype.into()), ("shape", shape.into())])
    }

    pub fn constant(&mut self, name: &str, value: Tensor) -> Output {
        self.add(name, "Const", &[], [("dtype", value.dtype().into()), ("value", value.into())])
    }

    /// A tensor's name: `node` for a first result, and otherwise like `node:1`.
    pub fn name(&self, output: Output) -> String {
        let node = &self.nodes[output.node].name;
        if output.index == 0 { node.to_string() } else { format!("{node}:{}", output.index) }
    }

    pub(crate) fn names(&self) -> Names {
        Names(self.nodes.iter().enumerate().map(|(id, node)| (node.name.clone(), id)).collect())
    }

    /// The tensor that a chain of identities passes on.
    pub(crate) fn through_identities(&self, mut output: Output) -> Output {
        // The bound ends the walk in a malformed graph whose identities form a ring.
        for _ in 0..self.nodes.len() {
            let node = &self.nodes[output.node];
            match node.inputs.get(output.index) {
                Some(&input) if matches!(&*node.op, "Identity" | "IdentityN") => output = input,
                _ => break,
            }
        }
        output
    }

    /// For each node, the node at the end of each data or control edge that leaves it.
    pub(crate) fn users(&self) -> Vec<Vec<NodeId>> {
        let mut users = vec![Vec::new(); self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate() {
            node.sources().for_each(|source| users[source].push(id));
        }
        users
    }
}

/// Finds tensors by their names.
pub(crate) struct Names(FxHashMap<Arc<str>, NodeId>);

impl Names {
    pub fn find(&self, name: &str) -> Option<Output> {
        let (node, index) = split_name(name);
        Some(Output { node: *self.0.get(node)?, index })
    }
}

/// Splits `node:1` or `node` into the node's name and the result's number.
pub(crate) fn split_name(name: &str) -> (&str, usize) {
    let numbered = name.rsplit_once(':').and_then(|(node, index)| Some((node, index.parse::<u32>().ok()?)));
    numbered.map_or((name, 0), |(node, index)| (node, index as usize))
}
