//! Functions: graphs cut down to what their results need, and the library that holds them by name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use xlift_hlo::{Error, Result, bail, ensure};

use crate::attr::Callee;
use crate::format::proto::FunctionDef;
use crate::{Attr, Attrs, Graph, Node, NodeId, Output};

/// How deeply calls, loops and branches may nest.
pub const MAX_NESTING: usize = 50;

/// How many nodes a graph may have once its calls are expanded.
pub(crate) const MAX_NODES: usize = 2_000_000;

/// The first `params` nodes stand for the arguments. Every other node follows its inputs, but for the back
/// edge of a v1 loop, and is needed by a result or a target.
#[derive(Clone, Debug)]
pub struct Function {
    pub graph: Graph,
    pub params: usize,
    pub results: Vec<Output>,
    /// Nodes that run for their effects.
    pub targets: Vec<NodeId>,
    pub attrs: Attrs,
}

impl Function {
    /// Cuts `graph` at `feeds` and keeps what `results` and `targets` need, in its own order where it can.
    pub fn new(graph: &Graph, feeds: &[Output], results: &[Output], targets: &[NodeId]) -> Result<Self> {
        let fed = positions(feeds);
        let order = needed_in_order(graph, &fed, results, targets)?;
        let mut new = vec![None; graph.nodes.len()];
        order.iter().enumerate().for_each(|(i, &id)| new[id] = Some(feeds.len() + i));
        let output = |old: &Output| match fed.get(old) {
            Some(&param) => Output::first(param),
            None => Output { node: new[old.node].expect("the inputs of a needed node are needed"), ..*old },
        };
        let params = feeds.iter().map(|&feed| Node {
            name: graph.name(feed).into(),
            op: "_Arg".into(),
            ..Node::default()
        });
        let nodes = order.iter().map(|&id| &graph.nodes[id]).map(|node| Node {
            inputs: node.inputs.iter().map(output).collect(),
            controls: node.controls.iter().filter_map(|&control| new[control]).collect(),
            ..node.clone()
        });
        Ok(Self {
            graph: Graph { nodes: params.chain(nodes).collect() },
            params: feeds.len(),
            results: results.iter().map(output).collect(),
            targets: targets.iter().filter_map(|&target| new[target]).collect(),
            attrs: Attrs::default(),
        })
    }

    /// The nodes that are not parameters.
    pub fn body(&self) -> std::ops::Range<NodeId> {
        self.params..self.graph.nodes.len()
    }

    /// The same function after an edit has put nodes of its graph out of order, or out of use.
    pub(crate) fn tidied(&self) -> Result<Self> {
        let params: Vec<_> = (0..self.params).map(Output::first).collect();
        Self::new(&self.graph, &params, &self.results, &self.targets)
    }

    /// The same function with its calls expanded.
    pub fn inlined(&self, library: &Library) -> Result<Self> {
        let mut copy = self.clone();
        let roots = self.results.iter().map(|result| result.node).chain(self.targets.iter().copied());
        inline_calls(&mut copy.graph, library, roots.collect())?;
        copy.tidied()
    }
}

pub(crate) fn positions(outputs: &[Output]) -> FxHashMap<Output, usize> {
    outputs.iter().enumerate().map(|(i, &output)| (output, i)).collect()
}

/// The nodes that the results and targets reach without passing a fed tensor.
pub(crate) fn needed_in_order(
    graph: &Graph,
    fed: &FxHashMap<Output, usize>,
    results: &[Output],
    targets: &[NodeId],
) -> Result<Vec<NodeId>> {
    let needs = |inputs: &[Output], controls: &[NodeId]| -> Vec<NodeId> {
        let waits = controls.iter().map(|&control| Output::first(control));
        inputs.iter().copied().chain(waits).filter(|x| !fed.contains_key(x)).map(|x| x.node).collect()
    };
    let mut needed = vec![false; graph.nodes.len()];
    let (mut stack, mut edges) = (needs(results, targets), Vec::new());
    while let Some(id) = stack.pop() {
        if !std::mem::replace(&mut needed[id], true) {
            let node = &graph.nodes[id];
            for source in needs(&node.inputs, &node.controls) {
                stack.push(source);
                if node.kind() != "Merge" || graph.nodes[source].kind() != "NextIteration" {
                    edges.push((source, id));
                }
            }
        }
    }
    let mut order = topological_order(needed.len(), &edges)
        .map_err(|id| graph.nodes[id].blame(Error::new("the graph has a cycle that leads to this node")))?;
    order.retain(|&id| needed[id]);
    Ok(order)
}

/// Orders `0..count` so that every edge points forward, taking the lowest ready number first. Fails with
/// a number that a cycle leads to.
pub(crate) fn topological_order(count: usize, edges: &[(usize, usize)]) -> Result<Vec<usize>, usize> {
    let (mut waiting, mut after) = (vec![0_usize; count], vec![Vec::new(); count]);
    for &(from, to) in edges {
        waiting[to] += 1;
        after[from].push(to);
    }
    let mut ready: BinaryHeap<_> = (0..count).filter(|&i| waiting[i] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(count);
    while let Some(Reverse(i)) = ready.pop() {
        order.push(i);
        for &next in &after[i] {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    waiting.iter().position(|&count| count > 0).map_or(Ok(order), Err)
}

type Deferred = LazyLock<Result<Function>, Box<dyn FnOnce() -> Result<Function> + Send>>;

/// Functions by name. Each is read when it is first called: a SavedModel holds many that never are.
#[derive(Default)]
pub struct Library {
    functions: FxHashMap<String, Deferred>,
    /// The functions as a GraphDef gave them, to write them out again.
    pub(crate) sources: FxHashMap<String, Arc<FunctionDef>>,
    parent: Option<Arc<Library>>,
}

impl Library {
    pub fn insert(&mut self, name: String, read: impl FnOnce() -> Result<Function> + Send + 'static) {
        self.functions.insert(name, LazyLock::new(Box::new(read)));
    }

    pub(crate) fn extending(parent: Arc<Self>) -> Self {
        Self { parent: Some(parent), ..Self::default() }
    }

    /// Adds a function under a name that no graph can have given one.
    pub(crate) fn add(&mut self, function: Function) -> String {
        let name = format!("({})", self.functions.len());
        self.insert(name.clone(), move || Ok(function));
        name
    }

    pub(crate) fn source(&self, name: &str) -> Option<&FunctionDef> {
        self.sources.get(name).map(Arc::as_ref)
    }

    pub fn get(&self, name: &str) -> Result<&Function> {
        let function = match (self.functions.get(name), &self.parent) {
            (Some(function), _) => function,
            (None, Some(parent)) => return parent.get(name),
            (None, None) => bail!("the function `{name}` is not defined"),
        };
        function.as_ref().map_err(|error| error.clone().context(format!("in the function `{name}`")))
    }

    /// The function that an attribute of a node names.
    pub fn callee(&self, node: &Node, attr: &str) -> Result<&Function> {
        self.get(node.attrs.require::<Callee>(attr)?.0)
    }

    /// Whether a node is a call that `jit_compile=True` made.
    pub(crate) fn must_compile(&self, node: &Node) -> bool {
        let marked = |attrs: &Attrs| attrs.flag("_XlaMustCompile");
        node.is_call() && (marked(&node.attrs) || self.callee(node, "f").is_ok_and(|f| marked(&f.attrs)))
    }
}

/// Expands each call that `roots` reach, unless it must be compiled whole. The call stays, as an identity
/// of its function's results, so that no edge or name changes.
pub(crate) fn inline_calls(graph: &mut Graph, library: &Library, mut roots: Vec<NodeId>) -> Result<()> {
    let has_frames = graph.nodes.iter().any(|node| node.kind() == "Switch");
    let (mut seen, mut depths) = (vec![false; graph.nodes.len()], vec![0; graph.nodes.len()]);
    while let Some(id) = roots.pop() {
        if std::mem::replace(&mut seen[id], true) {
            continue;
        }
        roots.extend(graph.nodes[id].sources());
        if graph.nodes[id].is_call() && !library.must_compile(&graph.nodes[id]) {
            let depth = depths[id] + 1;
            expand(graph, id, library, has_frames, depth).map_err(|error| graph.nodes[id].blame(error))?;
            seen.resize(graph.nodes.len(), false);
            depths.resize(graph.nodes.len(), depth);
            roots.extend(graph.nodes[id].sources());
        }
    }
    Ok(())
}

fn expand(graph: &mut Graph, id: NodeId, library: &Library, has_frames: bool, depth: usize) -> Result<()> {
    let call = graph.nodes[id].clone();
    let callee = library.callee(&call, "f")?;
    ensure!(depth <= MAX_NESTING, "calls nest more than {MAX_NESTING} deep");
    ensure!(
        graph.nodes.len() < MAX_NODES,
        "the graph has over {MAX_NODES} nodes once its calls are expanded"
    );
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

impl Function {
    /// Fails, listing them all, if it or any function that it calls has ops that cannot run.
    pub fn check_support(&self, library: &Library) -> Result<()> {
        crate::support::check_support(self, library, &vec![false; self.params])
    }

    pub fn check_arity(&self, arguments: usize) -> Result<()> {
        ensure!(arguments == self.params, "the function takes {} arguments, not {arguments}", self.params);
        Ok(())
    }
}
