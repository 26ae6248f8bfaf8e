//! Which nodes may be in a cluster at all.

use rustc_hash::FxHashSet;

use super::Policy;
use crate::ops::{self, Access};
use crate::{Attr, DataType, Function, Graph, Library, Node};

/// For each node, why it is not a candidate.
pub(super) fn refusals(function: &Function, library: &Library, policy: &Policy) -> Vec<Option<String>> {
    let graph = &function.graph;
    let decides_shapes = shape_deciders(graph);
    let mut anchors_constants = vec![false; graph.nodes.len()];
    let constants = graph.nodes.iter().filter(|node| &*node.op == "Const");
    constants.flat_map(|node| &node.controls).for_each(|&id| anchors_constants[id] = true);
    let mut fuel = policy.fuel;
    let refusal = |(id, node): (usize, &Node)| -> Option<String> {
        let op = &*node.op;
        let reason = if id < function.params {
            "it is fed"
        } else if ops::is_v1_control_flow(node) {
            "it steers v1 control flow"
        } else if library.must_compile(node) {
            return None;
        } else if node.attrs.get("_XlaCompile") == Some(false) {
            "it has _XlaCompile=false"
        } else if !(policy.level_on && policy.on_cpu || is_marked(node, library)) {
            if policy.level_on { "TF_XLA_FLAGS lacks --tf_xla_cpu_global_jit" } else { "auto-jit is off" }
        } else if policy.excluded.contains(op) {
            return Some(format!("{op} is among the excluded ops"));
        } else if policy.allowed.as_ref().is_some_and(|allowed| !allowed.contains(op)) {
            return Some(format!("{op} is not among the ops to cluster"));
        } else if !policy.like_tensorflow {
            return None;
        } else if let Some(what) = refused_by_tensorflow(node, library) {
            return Some(format!("TensorFlow does not cluster {what}"));
        } else if decides_shapes[id] && ops::access(node) != Access::None {
            "it reads a variable whose value decides a shape"
        } else if anchors_constants[id] && follows_loop_switch(graph, node) {
            "it drives the constants of a v1 loop"
        } else if fuel == 0 {
            "the clustering fuel has run out"
        } else {
            fuel -= 1;
            return None;
        };
        Some(reason.into())
    };
    graph.nodes.iter().enumerate().map(refusal).collect()
}

pub(super) fn is_marked(node: &Node, library: &Library) -> bool {
    node.attrs.flag("_XlaCompile") || node.attrs.flag("_XlaMustCompile") || library.must_compile(node)
}

/// What TensorFlow refuses on a CPU, in the node or in a function that it calls.
fn refused_by_tensorflow(node: &Node, library: &Library) -> Option<String> {
    // Those that it rules out by name, and then those for which XLA has no kernel.
    const REFUSED: &str = "Assert CheckNumerics ControlTrigger CollectiveReduceV2 MatrixInverse MatrixSolve \
        Multinomial Qr RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt ResizeBilinearGrad \
        SelfAdjointEigV2 Svd TruncatedNormal Unique VarHandleOp \
        Assign AssignAdd AssignSub CombinedNonMaxSuppression CropAndResize Dilation2D HashTableV2 \
        LookupTableFindV2 Lu MaxPoolWithArgmax NonMaxSuppressionV2 NonMaxSuppressionV5 SparseFillEmptyRows \
        SparseReshape SparseTensorDenseMatMul Variable VariableV2 _FusedMatMul";
    let (mut pending, mut seen) = (vec![node], FxHashSet::default());
    while let Some(node) = pending.pop() {
        let has_type = |dtype| {
            let is_it = |attr: &Attr| *attr == Attr::Type(dtype);
            node.attrs
                .iter()
                .any(|(_, attr)| is_it(attr) || matches!(attr, Attr::List(l) if l.iter().any(is_it)))
        };
        if REFUSED.split_whitespace().any(|op| op == &*node.op) || node.op.starts_with("TensorArray") {
            return Some(node.op.to_string());
        } else if has_type(DataType::VARIANT) || node.op.contains("TensorList") {
            return Some("lists".into());
        } else if has_type(DataType::STRING) {
            return Some("strings".into());
        }
        let callees = node.attrs.callees().filter(|&name| seen.insert(name));
        pending.extend(callees.filter_map(|name| library.get(name).ok()).flat_map(|f| &f.graph.nodes));
    }
    None
}

fn follows_loop_switch(graph: &Graph, node: &Node) -> bool {
    let input = |node: &Node, i: usize| node.inputs.get(i).map(|input| &graph.nodes[input.node]);
    let switch = input(node, 0).filter(|source| &*node.op == "Identity" && source.kind() == "Switch");
    switch.and_then(|switch| input(switch, 1)).is_some_and(|predicate| &*predicate.op == "LoopCond")
}

/// Marks the nodes whose values must be known at compile time.
fn shape_deciders(graph: &Graph) -> Vec<bool> {
    let mut needed = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let count = node.inputs.len();
        let positions = match &*node.op {
            "Shape" | "ShapeN" | "Size" | "Rank" => 0..0,
            _ if needed[id] => 0..count,
            "Range" => 0..count,
            "Fill" | "Split" | "Concat" | "Conv2DBackpropInput" => 0..1,
            "Reshape" | "BroadcastTo" | "ExpandDims" | "Tile" | "Transpose" | "Pad" | "PadV2" | "OneHot" => {
                1..2
            }
            "Sum" | "Mean" | "Prod" | "Max" | "Min" | "All" | "Any" | "ArgMax" | "ArgMin" | "TopKV2" => 1..2,
            "ConcatV2" | "GatherV2" | "Slice" | "StridedSlice" => count.saturating_sub(1)..count,
            _ => 0..0,
        };
        node.inputs.get(positions).into_iter().flatten().for_each(|input| needed[input.node] = true);
    }
    needed
}
