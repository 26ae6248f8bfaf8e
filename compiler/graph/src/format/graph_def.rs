//! Turns a GraphDef and its function library into graphs, whose edges are numbers instead of names.

use std::sync::Arc;

use itertools::chain;
use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{Error, Result, bail, ensure};

use super::proto;
use super::tensor::{check_expansion, read_tensor};
use crate::footprint::Footprint;
use crate::graph::split_name;
use crate::{Attr, Attrs, DataType, Function, Graph, Library, Model, Node, NodeId, Output, ops};

/// Before this version of GraphDef, a placeholder with no dimensions had an unknown shape.
const SCALAR_PLACEHOLDERS: i32 = 22;

pub(crate) fn read_graph(def: proto::GraphDef) -> Result<Model> {
    if def.node.is_empty() {
        return Err(Error::new("the graph has no nodes").help("check that the file is a GraphDef"));
    }
    let functions = def.library.unwrap_or_default().function;
    let nodes = chain(&def.node, functions.iter().flat_map(|function| &function.node_def));
    let attrs =
        chain(nodes.flat_map(|node| &node.attr), functions.iter().flat_map(|function| &function.attr));
    check_expansion(attrs.clone().filter_map(|attr| attr.value.tensor.as_deref()))?;
    let lists = attrs.filter_map(|attr| attr.value.list.as_deref());
    Footprint::default().add(lists.map(list_length).sum::<usize>() * size_of::<Attr>())?;
    let callable: Arc<Callable> = Arc::new(functions.iter().map(outputs_of).collect());
    let mut library = Library::default();
    for function in functions {
        let (callable, function) = (callable.clone(), Arc::new(function));
        library.sources.insert(function.signature.name.clone(), function.clone());
        library
            .insert(function.signature.name.clone(), move || read_function((*function).clone(), &callable));
    }
    let mut graph = Reader::new(&[], def.node, &callable)?.graph;
    if def.versions.is_some_and(|versions| versions.producer < SCALAR_PLACEHOLDERS) {
        for node in graph.nodes.iter_mut().filter(|node| node.is_placeholder()) {
            if node.attrs.get("shape") == Some(crate::Shape::new([])) {
                node.attrs = node.attrs.with("shape", crate::Shape(None));
            }
        }
    }
    Ok(Model { graph, library: library.into(), ..Model::default() })
}

/// The names of each function's results. A node may name a function as its op.
type Callable = FxHashMap<String, Vec<String>>;

fn outputs_of(function: &proto::FunctionDef) -> (String, Vec<String>) {
    let signature = &function.signature;
    (signature.name.clone(), signature.output_arg.iter().map(|arg| arg.name.clone()).collect())
}

fn read_function(def: proto::FunctionDef, callable: &Callable) -> Result<Function> {
    let reader = Reader::new(&def.signature.input_arg, def.node_def, callable)?;
    let returned: FxHashMap<_, _> = def.ret.iter().map(|entry| (&entry.key, &entry.value)).collect();
    let results = def.signature.output_arg.iter().map(|arg| match returned.get(&arg.name) {
        Some(name) => reader.output(name),
        None => bail!("the result `{}` has no value", arg.name),
    });
    let results: Vec<_> = results.collect::<Result<_>>()?;
    let mut targets: Vec<_> =
        def.control_ret.iter().map(|ret| reader.node(&ret.value)).collect::<Result<_>>()?;
    // A function that lists no targets keeps all its effects, as those of TensorFlow 1 do.
    if targets.is_empty() {
        let has_effects = |node: &Node| ops::find(&node.op).is_some_and(|op| op.access.writes());
        targets.extend((0..reader.graph.nodes.len()).filter(|&id| has_effects(&reader.graph.nodes[id])));
    }
    let params: Vec<_> = (0..def.signature.input_arg.len()).map(Output::first).collect();
    Ok(Function {
        attrs: read_attrs(def.attr)?,
        ..Function::new(&reader.graph, &params, &results, &targets)?
    })
}

struct Reader<'a> {
    graph: Graph,
    ids: FxHashMap<Arc<str>, NodeId>,
    /// In a function, a bare name means a parameter even if a node has that name too.
    params: FxHashMap<&'a str, NodeId>,
    callable: &'a Callable,
}

impl<'a> Reader<'a> {
    fn new(params: &'a [proto::Argument], defs: Vec<proto::NodeDef>, callable: &'a Callable) -> Result<Self> {
        let mut graph = Graph::default();
        let params =
            params.iter().map(|p| (p.name.as_str(), graph.add(&p.name, "_Arg", &[], []).node)).collect();
        let (mut ids, mut edges, mut interned) = (FxHashMap::default(), Vec::new(), FxHashSet::default());
        let mut intern = |text: &str| -> Arc<str> {
            interned.get(text).cloned().unwrap_or_else(|| {
                let shared = Arc::<str>::from(text);
                interned.insert(shared.clone());
                shared
            })
        };
        for (position, def) in defs.into_iter().enumerate() {
            ensure!(!def.name.is_empty(), "node number {} has no name", position + 1);
            let (op, device) = (intern(&def.op), intern(&def.device));
            let mut node = Node { name: def.name.into(), op, device, ..Node::default() };
            node.attrs =
                read_attrs(def.attr).map_err(|error| error.context(format!("node `{}`", node.name)))?;
            if callable.contains_key(&def.op) {
                (node.op, node.attrs) = ("PartitionedCall".into(), node.attrs.with("f", Attr::Func(def.op)));
            }
            let is_new = ids.insert(node.name.clone(), graph.nodes.len()).is_none();
            ensure!(is_new, "two nodes are named `{}`", node.name);
            edges.push((graph.push(node), def.input));
        }
        let mut reader = Self { graph, ids, params, callable };
        for (id, names) in edges {
            for name in names {
                let added = match name.strip_prefix('^') {
                    Some(name) => {
                        reader.node(name).map(|source| reader.graph.nodes[id].controls.push(source))
                    }
                    None => reader.output(&name).map(|source| reader.graph.nodes[id].inputs.push(source)),
                };
                added.map_err(|error| error.context(format!("node `{}`", reader.graph.nodes[id].name)))?;
            }
        }
        Ok(reader)
    }

    fn node(&self, name: &str) -> Result<NodeId> {
        let id = self.ids.get(name).or_else(|| self.params.get(name));
        id.copied().ok_or_else(|| Error::new(format!("its input `{name}` is not in the graph")))
    }

    /// Reads `node`, `node:1`, or in a function `node:result_name:0`.
    fn output(&self, name: &str) -> Result<Output> {
        if let Some(&param) = self.params.get(name) {
            return Ok(Output::first(param));
        }
        let (name, index) = split_name(name);
        let Some((name, result)) = name.split_once(':') else {
            return Ok(Output { node: self.node(name)?, index });
        };
        let id = self.node(name)?;
        let node = &self.graph.nodes[id];
        let of_callee = || self.callable.get(node.attrs.callees().next()?)?.iter().position(|r| r == result);
        let first = match ops::find(&node.op) {
            _ if node.is_call() && node.attrs.get::<&Attr>("Tout").is_none() => of_callee(),
            op => op.and_then(|op| op.result_position(result)),
        };
        Ok(Output { node: id, index: first.unwrap_or(0) + index })
    }
}

fn list_length(proto::AttrList { s, i, f, b, r#type, shape, func }: &proto::AttrList) -> usize {
    s.len() + i.len() + f.len() + b.len() + r#type.len() + shape.len() + func.len()
}

fn read_attrs(entries: Vec<proto::AttrEntry>) -> Result<Attrs> {
    entries.into_iter().map(|entry| Ok((entry.key, read_attr(entry.value)?))).collect()
}

fn read_attr(value: proto::AttrValue) -> Result<Attr> {
    fn scalars(
        i: impl IntoIterator<Item = i64>,
        f: impl IntoIterator<Item = f32>,
        b: impl IntoIterator<Item = bool>,
        types: impl IntoIterator<Item = i32>,
        shapes: impl IntoIterator<Item = proto::Shape>,
        funcs: impl IntoIterator<Item = proto::Named>,
    ) -> impl Iterator<Item = Attr> {
        chain!(
            i.into_iter().map(Attr::Int),
            f.into_iter().map(Attr::Float),
            b.into_iter().map(Attr::Bool),
            types.into_iter().map(|number| Attr::Type(DataType(number))),
            shapes.into_iter().map(|shape| Attr::Shape((&shape).into())),
            funcs.into_iter().map(|func| Attr::Func(func.name)),
        )
    }
    Ok(match value {
        proto::AttrValue { tensor: Some(tensor), .. } => read_tensor(*tensor)?,
        proto::AttrValue { s: Some(bytes), .. } => Attr::Bytes(bytes),
        proto::AttrValue { list: Some(list), .. } => {
            let strings = list.s.into_iter().map(|bytes| Attr::Bytes(bytes.into()));
            Attr::List(
                strings.chain(scalars(list.i, list.f, list.b, list.r#type, list.shape, list.func)).collect(),
            )
        }
        one => scalars(one.i, one.f, one.b, one.r#type, one.shape, one.func).next().unwrap_or(Attr::Unknown),
    })
}
