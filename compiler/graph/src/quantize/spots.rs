//! Finds the quantizable spots of a frozen graph. The longest pattern wins.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Dims, DotDims, Result, Tensor};

use crate::frames::Frames;
use crate::{Attr, Function, Graph, Node, NodeId, Output};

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
    /// The dimensions of the weights that tell output channels apart.
    pub channels: Dims,
    pub bias: Option<Tensor>,
    /// `Relu` or `Relu6`.
    pub activation: Option<String>,
}

pub(super) enum Kind {
    /// The result's dimensions are then put in `order`.
    Dot {
        dims: DotDims,
        order: Vec<usize>,
    },
    /// A matrix applied to the last dimension of an input of any rank.
    Rows {
        dims: DotDims,
    },
    /// With channels last. Depthwise weights are held as those of a grouped convolution.
    Convolution {
        groups: Option<usize>,
    },
    Gather,
}

impl Spot {
    pub fn has_activations(&self) -> bool {
        !matches!(self.kind, Kind::Gather)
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
        let mut spot = product(graph, id, node)?;
        let mut parts = Vec::new();
        if let Some((user, node)) = sole_user(id).filter(|_| spot.has_activations())
            && let ("BiasAdd" | "Add" | "AddV2", &[_, bias]) = (&*node.op, &node.inputs[..])
            && node.attrs.or("data_format", "NHWC").is_ok_and(|format| format == "NHWC")
            && let Some(bias) = constant(graph, bias)
            && (!matches!(spot.kind, Kind::Rows { .. }) || bias.dims().len() <= 1)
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

fn product(graph: &Graph, id: NodeId, node: &Node) -> Option<Spot> {
    let &[mut input, mut stored, ref rest @ ..] = &node.inputs[..] else { return None };
    if node.op.starts_with("Gather") {
        std::mem::swap(&mut input, &mut stored);
    }
    let weights = || {
        constant(graph, stored).filter(|weights| weights.dtype() == DType::F32 && weights.ty().count() > 0)
    };
    let flip = |name| usize::from(node.attrs.flag(name));
    let channels_last = node.attrs.get::<&str>("data_format").is_none_or(|format| format.ends_with('C'));
    let (name, kind, rank) = match &*node.op {
        "MatMul" => (
            "matmul",
            Kind::Dot {
                dims: DotDims::contracting(1 - flip("transpose_a"), flip("transpose_b")),
                order: vec![0, 1],
            },
            2,
        ),
        "BatchMatMul" | "BatchMatMulV2" if flip("adj_x") == 0 => {
            ("batch_matmul", Kind::Rows { dims: DotDims::contracting(1, flip("adj_y")) }, 2)
        }
        "Einsum" => einsum(node.attrs.get("equation")?).map(|(kind, rank)| ("einsum", kind, rank))?,
        "Conv2D" if channels_last => ("conv2d", Kind::Convolution { groups: None }, 4),
        "Conv3D" if channels_last => ("conv3d", Kind::Convolution { groups: None }, 5),
        "DepthwiseConv2dNative" if channels_last => {
            ("depthwise_conv2d", Kind::Convolution { groups: Some(*weights()?.dims().get(2)?) }, 4)
        }
        "Gather" | "GatherV2" => {
            let is_first_axis = rest
                .iter()
                .all(|&axis| constant(graph, axis).and_then(|axis| axis.to_integers()) == Some(vec![0]));
            (is_first_axis && node.attrs.get("batch_dims").unwrap_or(0_i64) == 0).then_some((
                "gather",
                Kind::Gather,
                2,
            ))?
        }
        _ => return None,
    };
    let mut weights = weights().filter(|weights| weights.dims().len() == rank)?;
    let channels = match &kind {
        Kind::Dot { dims, .. } | Kind::Rows { dims } => dims.rhs_free(rank),
        Kind::Convolution { .. } => Dims::from_elem(rank - 1, 1),
        Kind::Gather => Dims::from_elem(0, 1),
    };
    if let (Kind::Convolution { groups: Some(_) }, &[height, width, inputs, multiplier]) =
        (&kind, weights.dims())
    {
        weights =
            weights.reinterpret(weights.ty().with_dims(&[height, width, 1, inputs * multiplier])).ok()?;
    }
    let sharding =
        Some(graph.through_identities(stored).node).filter(|&id| &*graph.nodes[id].op == "XlaSharding");
    Some(Spot {
        function: name.into(),
        nodes: vec![id],
        kind,
        input,
        weights,
        sharding,
        channels,
        bias: None,
        activation: None,
    })
}

/// An equation that is one dot with no batch, and the rank of its right operand.
fn einsum(equation: &str) -> Option<(Kind, usize)> {
    let (inputs, output) = equation.split_once("->")?;
    let (left, right) = inputs.split_once(',')?;
    let mut dims = DotDims::default();
    for (l, label) in left.char_indices() {
        dims.lhs_contracting.extend(right.contains(label).then_some(l));
        dims.rhs_contracting.extend(right.find(label));
    }
    let free: String = left
        .chars()
        .chain(right.chars())
        .filter(|&label| left.contains(label) != right.contains(label))
        .collect();
    let order: Vec<_> = output.chars().map(|label| free.find(label)).collect::<Option<_>>()?;
    let is_plain = [left, right, output]
        .iter()
        .all(|term| term.chars().all_unique() && term.chars().all(|c| c.is_ascii_alphabetic()));
    (is_plain && order.len() == free.len()).then_some((Kind::Dot { dims, order }, right.len()))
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
