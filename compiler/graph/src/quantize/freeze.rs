//! Makes a selection into a graph that stands alone: it has placeholders for its inputs, a node named after
//! each output, and constants for its variables.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Error, Result, Tensor, bail};

use crate::graph::split_name;
use crate::variables::variable_name;
use crate::{
    Attr, Attrs, Function, Graph, Model, Node, NodeId, Output, Request, Selection, Shape, TensorSpec, ops,
};

/// The function has no parameters. Its inputs and outputs come with the names that they have in it.
pub(super) fn freeze(
    model: &Model,
    request: &Request,
    selection: Selection,
) -> Result<(Function, Vec<TensorSpec>, Vec<String>)> {
    let Selection { function: Function { mut graph, mut results, targets, .. }, mut inputs, outputs } =
        selection;
    let mut claimed = Vec::new();
    for (id, input) in inputs.iter_mut().enumerate() {
        let Some(dtype) = input.dtype else { bail!("the graph does not say what type `{}` has", input.name) };
        input.name = input.name.trim_end_matches(":0").replace(':', "_");
        let attrs = [("dtype", dtype.into()), ("shape", Shape(input.dims.clone()).into())].into();
        graph.nodes[id] = Node { op: "Placeholder".into(), attrs, ..graph.nodes[id].clone() };
        claimed.push((input.name.clone(), id));
    }
    for (name, result) in outputs.iter().zip(&mut results) {
        let binding = model.signature(request)?.and_then(|signature| signature.outputs.get(name));
        if let Some(binding) = binding.filter(|_| split_name(name).0 != &*graph.nodes[result.node].name) {
            *result = graph.add("", "Identity", &[*result], [("T", Attr::Type(binding.dtype))]);
            claimed.push((name.clone(), result.node));
        }
    }
    let claimed: FxHashMap<_, _> = claimed.into_iter().collect();
    for node in graph.nodes.iter_mut().filter(|node| claimed.contains_key(&*node.name)) {
        node.name = format!("{}/original", node.name).into();
    }
    claimed.into_iter().for_each(|(name, id)| graph.nodes[id].name = name.into());

    embed_variables(&mut graph, model)?;
    stop_waiting_for_constants(&mut graph);
    Ok((Function::new(&graph, &[], &results, &targets)?, inputs, outputs))
}

/// A SavedModel's function waits for each read of a variable, which would keep the floats beside their int8
/// copies. A node now waits for whatever the constant waited for.
fn stop_waiting_for_constants(graph: &mut Graph) {
    for id in 0..graph.nodes.len() {
        let awaited = |source: &NodeId| match &graph.nodes[*source] {
            node if &*node.op == "Const" => node.controls.clone(),
            _ => vec![*source],
        };
        graph.nodes[id].controls = graph.nodes[id].controls.iter().flat_map(awaited).unique().collect();
    }
}

fn constant(value: &Tensor) -> Attrs {
    [("dtype", value.dtype().into()), ("value", value.clone().into())].into()
}

fn embed_variables(graph: &mut Graph, model: &Model) -> Result<()> {
    let value_of = |graph: &Graph, handle: Output| {
        let node = &graph.nodes[graph.through_identities(handle).node];
        let missing = || {
            node.blame(
                Error::new("the variable has no saved value").help("use a SavedModel or a frozen graph"),
            )
        };
        node.is_variable().then(|| model.variables.get(&variable_name(node)).ok_or_else(missing)).transpose()
    };
    let mut assignments: FxHashMap<Output, NodeId> = FxHashMap::default();
    for id in 0..graph.nodes.len() {
        let mut node = graph.nodes[id].clone();
        let first = node.inputs.first().map(|&input| value_of(graph, input)).transpose()?.flatten();
        match (&*node.op, first) {
            _ if ops::find(&node.op).is_some_and(|op| op.access.writes()) => {
                return Err(node.blame(
                    Error::new("a model that writes variables cannot be quantized")
                        .help("choose its inference signature"),
                ));
            }
            ("ReadVariableOp", Some(value)) => {
                (node.op, node.inputs, node.attrs) = ("Const".into(), Vec::new(), constant(value))
            }
            ("ResourceGather", Some(value)) => {
                node.inputs[0] = graph.constant(&format!("{}/table", node.name), value.clone());
                node.inputs
                    .push(graph.constant(&format!("{}/axis", node.name), Tensor::scalar(DType::I32, 0)));
                let kept = node.attrs.iter().filter(|(name, _)| matches!(*name, "Tindices" | "batch_dims"));
                let types = [("Tparams", value.dtype().into()), ("Taxis", DType::I32.into())];
                node.attrs = kept.map(|(name, attr)| (name, attr.clone())).chain(types).collect();
                node.op = "GatherV2".into();
            }
            ("DisableCopyOnRead", _) => {
                (node.op, node.inputs, node.attrs) = ("NoOp".into(), Vec::new(), Attrs::default())
            }
            // A variable that a loop or a branch reads stays one, and is assigned its value first.
            _ if node.attrs.callees().next().is_some() => {
                let is_handle = |input: &Output| &*graph.nodes[input.node].op == "VarHandleOp";
                for handle in node
                    .inputs
                    .iter()
                    .map(|&input| graph.through_identities(input))
                    .filter(is_handle)
                    .collect_vec()
                {
                    let Some(value) = value_of(graph, handle)? else { continue };
                    node.controls.push(*assignments.entry(handle).or_insert_with(|| {
                        let name = graph.nodes[handle.node].name.clone();
                        let inputs = [handle, graph.constant(&format!("{name}/frozen"), value.clone())];
                        graph
                            .add(
                                &format!("{name}/assign"),
                                "AssignVariableOp",
                                &inputs,
                                [("dtype", value.dtype().into())],
                            )
                            .node
                    }));
                }
            }
            ("IdentityN", _) if node.inputs.is_empty() => {
                (node.op, node.attrs) = ("NoOp".into(), Attrs::default())
            }
            _ => {}
        }
        graph.nodes[id] = node;
    }
    for id in 0..graph.nodes.len() {
        if matches!(&*graph.nodes[id].op, "Variable" | "VariableV2")
            && let Some(value) = value_of(graph, Output::first(id))?
        {
            (graph.nodes[id].op, graph.nodes[id].attrs) = ("Const".into(), constant(value));
        }
    }
    Ok(())
}
