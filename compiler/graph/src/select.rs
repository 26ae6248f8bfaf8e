//! Chooses the part of a model that a caller asks for, and checks that all of it can run.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use xlift_hlo::{DType, Error, Result, Type};

use crate::function::{check_size, needed_in_order, positions};
use crate::graph::Names;
use crate::inline::inline_calls;
use crate::support::check_support;
use crate::{Binding, DataType, Function, Graph, Model, NodeId, Output, Shape, Signature, ops};

/// What to compute. A tensor is named by a signature's name for it, or as `node` or `node:0`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// By default `serving_default`, or the only signature.
    pub signature: Option<String>,
    /// Tensors that the caller has. Placeholders that are needed and not listed become inputs too.
    pub feeds: Vec<String>,
    /// By default the signature's outputs, or the nodes that nothing consumes. A node with no results is run.
    pub fetches: Vec<String>,
    /// Each `Y:X` adds the output `dY/dX`, the gradient of the sum of `Y`. `X` may name a variable.
    pub gradients: Vec<String>,
}

/// What is known of an input before it is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Option<usize>>>,
}

impl TensorSpec {
    pub fn fixed(&self) -> Option<Type> {
        Some(Type { dtype: self.dtype?, dims: Shape(self.dims.clone()).fixed()? })
    }

    pub fn check(&self, ty: &Type) -> Result<()> {
        let wrong = || Error::new(format!("the input `{}` must be {self}, not {ty}", self.name));
        match self.dtype {
            _ if !Shape(self.dims.clone()).admits(&ty.dims) => Err(wrong().help(
                "check the order of its dimensions, and that none is left out, such as a batch of one",
            )),
            Some(dtype) if dtype != ty.dtype => Err(wrong()
                .help(format!("convert it first; in NumPy, with `.astype(\"{}\")`", dtype.numpy_name()))),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Option<usize>| size.map_or("?x".into(), |size| format!("{size}x"));
        let dims = self.dims.as_ref().map_or("*x".into(), |dims| dims.iter().map(size).join(""));
        write!(f, "tensor<{dims}{}>", self.dtype.map_or("?", DType::name))
    }
}

/// A function with no calls left but those that must be compiled whole, and the names of its ends.
pub struct Selection {
    pub function: Function,
    /// In name order.
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<String>,
}

impl Model {
    pub fn select(&self, request: &Request) -> Result<Selection> {
        self.selection(request).map_err(|error| {
            error.or_help("correct the graph, or fetch tensors that do not need this part of it")
        })
    }

    fn selection(&self, request: &Request) -> Result<Selection> {
        let signature = self.signature(request)?;
        let ends = if signature.is_none() { unconsumed(&self.graph) } else { Vec::new() };
        let usual = match signature {
            Some(signature) => signature.outputs.keys().cloned().collect_vec(),
            None => ends.iter().map(|&id| self.graph.nodes[id].name.to_string()).collect(),
        };
        let fetches = match signature {
            _ if !request.fetches.is_empty() => request.fetches.clone(),
            Some(_) => usual.clone(),
            None => result_names(&self.graph, &ends)?,
        };

        // A name may be that of a node inside a call, which exists once the usual outputs are expanded.
        let mut graph = self.graph.clone();
        let outer = Finder { names: graph.names(), signature };
        let ys = request.gradients.iter().flat_map(|pair| halves(pair).map(|(y, _)| y));
        let roots =
            fetches.iter().chain(&usual).map(String::as_str).chain(ys).filter_map(|name| outer.output(name));
        inline_calls(&mut graph, &self.library, roots.map(|root| root.node).collect())?;
        let finder = Finder { names: graph.names(), signature };

        let (mut results, mut outputs, mut targets) = (Vec::new(), Vec::new(), Vec::new());
        for name in fetches {
            let output = finder.output(&name).ok_or_else(|| unknown("fetch", &name, &usual))?;
            if graph.nodes[output.node].result_count() == 0 {
                targets.push(output.node);
            } else {
                results.push(output);
                outputs.push(name);
            }
        }
        for (name, gradient) in finder.gradients(&mut graph, &request.gradients)? {
            results.push(gradient);
            outputs.push(name);
        }

        let inputs = finder.inputs(&graph, &request.feeds, &results, &targets)?;
        let feeds = inputs.values().copied().collect_vec();
        let function = Function::new(&graph, &feeds, &results, &targets)?;
        let types = feeds.iter().map(|&feed| ops::declared_type(&graph.nodes[feed.node], feed.index));
        let textual = types.map(|dtype| dtype == Some(DataType::STRING)).collect_vec();
        check_support(&function, &self.library, &textual)?;
        let inputs = inputs.into_iter().map(|(name, feed)| finder.spec(&graph, name, feed)).collect();
        Ok(Selection { function, inputs, outputs })
    }

    pub(crate) fn signature(&self, request: &Request) -> Result<Option<&Signature>> {
        let choices =
            || format!("choose one of these with --signature: {}", self.signatures.keys().join(", "));
        let default = self.signatures.get("serving_default").or(self.signatures.values().exactly_one().ok());
        match &request.signature {
            Some(name) if self.signatures.is_empty() => {
                Err(Error::new(format!("there is no signature `{name}`: the model has none"))
                    .help("leave out --signature, and name tensors with --fetch"))
            }
            Some(name) => match self.signatures.get(name) {
                None => Err(Error::new(format!("there is no signature `{name}`")).help(choices())),
                found => Ok(found),
            },
            None if default.is_none() && !self.signatures.is_empty() && request.fetches.is_empty() => {
                Err(Error::new("the model has no default signature").help(choices()))
            }
            None => Ok(default),
        }
    }
}

fn unknown(verb: &str, name: &str, usual: &[String]) -> Error {
    let error = Error::new(format!("cannot {verb} `{name}`: the model has no tensor of that name"));
    if usual.is_empty() { error } else { error.help(format!("try {}", usual.iter().take(20).join(", "))) }
}

fn unconsumed(graph: &Graph) -> Vec<NodeId> {
    let users = graph.users();
    (0..users.len()).filter(|&id| users[id].is_empty() && !graph.nodes[id].is_placeholder()).collect()
}

/// The results of some nodes, in name order. If there are none, the nodes themselves, to run for their effects.
fn result_names(graph: &Graph, nodes: &[NodeId]) -> Result<Vec<String>> {
    check_size(graph, nodes)?;
    let results =
        |&node: &NodeId| (0..graph.nodes[node].result_count()).map(move |index| Output { node, index });
    let mut outputs = nodes.iter().flat_map(results).collect_vec();
    if outputs.is_empty() {
        outputs.extend(nodes.iter().copied().map(Output::first));
    }
    Ok(outputs.into_iter().map(|output| graph.name(output)).sorted().collect())
}

/// Each way to read `Y:X`. A tensor's name may hold a colon too.
fn halves(pair: &str) -> impl Iterator<Item = (&str, &str)> {
    pair.match_indices(':').map(|(i, _)| (&pair[..i], &pair[i + 1..]))
}

/// Finds tensors by a signature's names first, and then by the graph's.
struct Finder<'a> {
    names: Names,
    signature: Option<&'a Signature>,
}

impl Finder<'_> {
    fn find(&self, name: &str, side: fn(&Signature) -> &BTreeMap<String, Binding>) -> Option<Output> {
        let binding = self.signature.and_then(|signature| side(signature).get(name));
        self.names.find(binding.map_or(name, |binding| &binding.tensor))
    }

    fn input(&self, name: &str) -> Option<Output> {
        self.find(name, |signature| &signature.inputs)
    }

    fn output(&self, name: &str) -> Option<Output> {
        self.find(name, |signature| &signature.outputs)
    }

    /// Adds the nodes for each `Y:X`. The gradients of one `Y` share them.
    fn gradients(&self, graph: &mut Graph, pairs: &[String]) -> Result<Vec<(String, Output)>> {
        let split = |pair: &String| {
            let mut found = halves(pair)
                .filter_map(|(y, x)| Some((format!("d{y}/d{x}"), self.output(y)?, self.input(x)?)));
            found.next().ok_or_else(|| {
                Error::new(format!("cannot take the gradient `{pair}`: it does not name two tensors"))
                    .help("write Y:X for the gradient of Y with respect to X")
            })
        };
        let pairs: Vec<_> = pairs.iter().map(split).try_collect()?;
        let mut named = Vec::new();
        for (y, group) in &pairs.into_iter().chunk_by(|pair| pair.1) {
            let (names, xs): (Vec<_>, Vec<_>) = group.map(|(name, _, x)| (name, x)).unzip();
            named.extend(names.into_iter().zip(graph.add_gradients(&[y], &xs)?));
        }
        Ok(named)
    }

    /// The tensors that are fed, and the placeholders that are needed besides.
    fn inputs(
        &self,
        graph: &Graph,
        feeds: &[String],
        results: &[Output],
        targets: &[NodeId],
    ) -> Result<BTreeMap<String, Output>> {
        let keys = || self.signature.iter().flat_map(|signature| signature.inputs.keys());
        let usual = || match self.signature {
            Some(_) => keys().cloned().collect_vec(),
            None => graph.nodes.iter().filter(|n| n.is_placeholder()).map(|n| n.name.to_string()).collect(),
        };
        let (mut inputs, mut seen) = (BTreeMap::new(), FxHashSet::default());
        for name in feeds.iter().unique() {
            let feed = self.input(name).ok_or_else(|| unknown("feed", name, &usual()))?;
            if !seen.insert(feed) {
                return Err(Error::new(format!("the tensor `{name}` is fed twice, under two names"))
                    .help("leave one of them out"));
            }
            inputs.insert(name.clone(), feed);
        }
        let key_of: BTreeMap<_, _> = keys().filter_map(|key| Some((self.input(key)?, key))).collect();
        // A signature's input need not be a placeholder, so the search stops at those too.
        let stops = inputs.values().chain(key_of.keys()).copied().collect_vec();
        let needed = needed_in_order(graph, &positions(&stops), results, targets)?;
        let used = needed.iter().flat_map(|&id| &graph.nodes[id].inputs).chain(results).copied();
        for feed in used.chain(needed.iter().copied().map(Output::first)) {
            let node = &graph.nodes[feed.node];
            if node.is_placeholder() && feed.index > 0 {
                return Err(node.lacks_result(feed.index));
            }
            let is_input = key_of.contains_key(&feed) || node.is_placeholder();
            if is_input && seen.insert(feed) {
                inputs.insert(key_of.get(&feed).map_or_else(|| graph.name(feed), |&key| key.clone()), feed);
            }
        }
        Ok(inputs)
    }

    fn spec(&self, graph: &Graph, name: String, feed: Output) -> TensorSpec {
        let node = &graph.nodes[feed.node];
        let declared = node.attrs.get::<Shape>("shape").filter(|_| node.op.starts_with("Placeholder"));
        let inferred = || node.attrs.get::<Vec<Shape>>("_output_shapes")?.get(feed.index).cloned();
        let bound = || Some(self.signature?.inputs.get(&name)?.shape.clone());
        let dims = declared.or_else(inferred).or_else(bound).unwrap_or_default().0;
        let dtype = ops::declared_type(node, feed.index).and_then(|dtype| dtype.numeric().ok());
        TensorSpec { name, dtype, dims }
    }
}
