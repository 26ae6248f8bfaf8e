//! Finds the quantizable spots of a frozen graph. The longest pattern wins.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Result, Tensor};

use super::dot::Dot;
use crate::frames::Frames;
use crate::{Attr, Function, Graph, Node, NodeId, Output};

/// A table with shorter slices than this would not shrink enough to repay a scale for each.
const SHORTEST_SLICE: usize = 8;

pub(super) struct Spot {
    pub function: String,
    /// The product, and then any bias and activation.
    pub nodes: Vec<NodeId>,
    pub kind: Kind,
    /// The activations, or a gather's indices.
    pub input: Output,
    pub weights: Tensor,
    /// The `XlaSharding` node that the weights pass through.
    pub sharding: Option<NodeId>,
    /// For each of the product's last dimensions, the dimension of the weights that it follows.
    pub channels: Vec<Option<usize>>,
    pub bias: Option<Tensor>,
    /// `Relu` or `Relu6`.
    pub activation: Option<String>,
}

pub(super) enum Kind {
    Dot(Box<Dot>),
    /// With channels last. Depthwise weights are held as those of a grouped convolution.
    Convolution {
        groups: Option<usize>,
    },
    Gather {
        axis: usize,
    },
}

impl Spot {
    pub fn has_activations(&self) -> bool {
        !matches!(self.kind, Kind::Gather { .. })
    }
}

/// Products inside loops are left alone.
pub(super) fn find(function: &Function) -> Result<Vec<Spot>> {
    let frames = Frames::new(&function.graph)?;
    let (graph, users) = (&function.graph, function.graph.users());
    let sole_user = |id: NodeId| match users[id][..] {
        [user] if !function.results.contains(&Output::first(id)) => Some((user, &graph.nodes[user])),
        _ => None,
    };
    let mut counts = FxHashMap::default();
    let spot = |(id, node): (NodeId, &Node)| {
        let mut spot = [1, 0].into_iter().find_map(|side| product(graph, id, node, side))?;
        let mut parts = Vec::new();
        if let Some((user, node)) = sole_user(id).filter(|_| spot.has_activations())
            && let ("BiasAdd" | "Add" | "AddV2", &[left, right]) = (&*node.op, &node.inputs[..])
            && node.attrs.or("data_format", "NHWC").is_ok_and(|format| format == "NHWC")
            && let Some(bias) = constant(graph, if left.node == id { right } else { left })
        {
            spot.nodes.push(user);
            spot.bias = Some(bias);
            parts.push("bias".into());
        }
        if let Some((user, node)) =
            sole_user(spot.nodes[spot.nodes.len() - 1]).filter(|_| spot.has_activations())
            && matches!(&*node.op, "Relu" | "Relu6")
        {
            spot.nodes.push(user);
            spot.activation = Some(node.op.to_string());
            parts.push(node.op.to_lowercase());
        }
        let with = if parts.is_empty() { String::new() } else { format!("_with_{}", parts.join("_and_")) };
        let stem = format!("composite_{}{with}_fn", spot.function);
        spot.function =
            format!("{stem}_{}", counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1));
        Some(spot)
    };
    Ok(graph.nodes.iter().enumerate().filter(|&(id, _)| frames.of[id] == 0).filter_map(spot).collect())
}

/// The spot of a node whose input number `side` is weights.
fn product(graph: &Graph, id: NodeId, node: &Node, side: usize) -> Option<Spot> {
    let channels_last = node.attrs.get::<&str>("data_format").is_none_or(|format| format.ends_with('C'));
    let name = match (&*node.op, side) {
        ("MatMul", _) => "matmul",
        ("BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3", _) => "batch_matmul",
        ("Einsum", _) => "einsum",
        ("Conv2D", 1) if channels_last => "conv2d",
        ("Conv3D", 1) if channels_last => "conv3d",
        ("DepthwiseConv2dNative", 1) if channels_last => "depthwise_conv2d",
        ("Gather" | "GatherV2", 0) if node.attrs.get("batch_dims").unwrap_or(0_i64) == 0 => "gather",
        _ => return None,
    };
    // Of these ops, only BatchMatMulV3 may mix types.
    if ["Ta", "Tb", "Tout"].iter().any(|name| node.attrs.get(name).is_some_and(|t: DType| t != DType::F32)) {
        return None;
    }
    let (input, stored) = (*node.inputs.get(1 - side)?, *node.inputs.get(side)?);
    let weights = constant(graph, stored).filter(|w| w.dtype() == DType::F32 && w.ty().count() > 0)?;
    let (kind, shape) = match (name, weights.dims()) {
        ("conv2d", shape @ [_, _, _, _]) | ("conv3d", shape @ [_, _, _, _, _]) => {
            (Kind::Convolution { groups: None }, shape.to_vec())
        }
        ("depthwise_conv2d", &[height, width, inputs, multiplier]) => {
            (Kind::Convolution { groups: Some(inputs) }, vec![height, width, 1, inputs * multiplier])
        }
        ("gather", shape) => (Kind::Gather { axis: gather_axis(graph, node, &weights)? }, shape.to_vec()),
        (_, shape) => {
            let dot = Dot::new(node, side, shape)?;
            let shape = dot.weights.to_vec();
            (Kind::Dot(dot.into()), shape)
        }
    };
    let channels = match &kind {
        Kind::Dot(dot) => dot.channels(),
        Kind::Convolution { .. } => vec![Some(shape.len() - 1)],
        Kind::Gather { axis } => (*axis..shape.len()).map(|d| (d == *axis).then_some(d)).collect(),
    };
    let is_sharding =
        |&id: &NodeId| &*graph.nodes[id].op == "XlaSharding" && shape.len() == weights.dims().len();
    Some(Spot {
        function: name.into(),
        nodes: vec![id],
        kind,
        input,
        sharding: Some(graph.through_identities(stored).node).filter(is_sharding),
        weights: weights.reinterpret(weights.ty().with_dims(&shape)).ok()?,
        channels,
        bias: None,
        activation: None,
    })
}

fn gather_axis(graph: &Graph, node: &Node, table: &Tensor) -> Option<usize> {
    let axis = match node.inputs.get(2) {
        Some(&axis) => constant(graph, axis)?.to_integers()?.into_iter().exactly_one().ok()?,
        None => 0,
    };
    let axis = usize::try_from(if axis < 0 { axis + table.dims().len() as i64 } else { axis }).ok()?;
    (table.ty().count() / table.dims().get(axis)? >= SHORTEST_SLICE).then_some(axis)
}

/// The value of a constant, or of a few ops that rearrange one.
fn constant(graph: &Graph, output: Output) -> Option<Tensor> {
    const MOST_NODES: usize = 16;
    let (mut nodes, mut pending) = (Vec::new(), vec![output.node]);
    while let Some(id) = pending.pop() {
        let node = &graph.nodes[id];
        let rearranges = "Cast Const ExpandDims Identity IdentityN Reshape Squeeze Transpose XlaSharding"
            .split(' ')
            .contains(&*node.op);
        if !rearranges
            || nodes.len() == MOST_NODES
            || matches!(node.attrs.get::<&Attr>("DstT"), Some(to) if Some(to) != node.attrs.get("SrcT"))
        {
            return None;
        }
        nodes.push(id);
        pending.extend(node.inputs.iter().map(|input| input.node));
    }
    crate::lower::evaluate(graph, &nodes.into_iter().sorted().dedup().collect_vec(), output).ok()
}
