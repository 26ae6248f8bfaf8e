//! The elementwise ops, reshapes and transposes after a product, which run while its tile is in cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use xlift_hlo::{Builder, Func, Node, NodeId, Op, Region, Type, Value, Values};

use super::axes::{self, Axis};
use super::product::Product;
use super::view::{View, Viewer, is_absorbable};
use crate::Uses;
use crate::cost::scalar_cost;

const MAX_NODES: usize = 64;

/// Each one holds a pointer in a register, and a stream in the prefetcher.
const MAX_EXTRAS: usize = 8;

pub(super) struct Epilogue {
    /// The product's free axes in the output's order, with strides for both operands, then each extra.
    pub free: Vec<Axis>,
    pub extras: Vec<View>,
    /// From a sum and an element of each extra to an element of the output.
    pub region: Region,
    pub output: Value,
    /// The product's node, then the others.
    pub absorbed: Vec<NodeId>,
}

impl Epilogue {
    /// The longest one that leaves a single value for the rest of the function.
    pub fn new(viewer: Viewer, product: &Product, uses: &Uses) -> Option<Self> {
        let (nodes, ends) = candidates(viewer, uses);
        ends.iter().rev().find_map(|&end| Self::of(viewer, product, &nodes[..end]))
    }

    /// The time that its ops take, at a vector in each cycle.
    pub fn cycles(&self, func: &Func, lanes: usize) -> f64 {
        let cost = |node: &Node| if let Op::Map(op) = node.op { scalar_cost(op) } else { 0 };
        let ops: u32 = self.region.nodes().iter().map(cost).sum();
        f64::from(ops) * func.ty(self.output).count() as f64 / lanes as f64
    }

    fn of(viewer: Viewer, product: &Product, nodes: &[NodeId]) -> Option<Self> {
        let func = viewer.func;
        let (mut free, mut extras) = (product.free.clone(), Vec::new());
        let mut output = func.nodes()[viewer.node].results[0];
        let b = Builder::new();
        let sum = b.convert(b.param(Type::scalar(product.sum)), func.ty(output).dtype).ok()?;
        let mut elements = FxHashMap::from_iter([(output, sum)]);
        for node in nodes[1..].iter().map(|&id| &func.nodes()[id]) {
            let mut operands = Values::new();
            for &operand in &node.operands {
                if let Entry::Vacant(entry) = elements.entry(operand) {
                    let view = viewer.view(operand);
                    let element = match splat(func, view.source, &b) {
                        Some(constant) => constant,
                        None => {
                            free = axes::zip(&free, &view.axes).filter(|_| extras.len() < MAX_EXTRAS)?;
                            extras.push(view.clone());
                            b.param(Type::scalar(view.dtype(func)))
                        }
                    };
                    entry.insert(b.convert(element, func.ty(operand).dtype).ok()?);
                }
                operands.push(elements[&operand]);
            }
            let element = match &node.op {
                Op::Map(_) => b.op(node.op.clone(), &operands).ok()?,
                Op::Transpose(permutation) => {
                    free = axes::transpose(&free, func.dims(node.operands[0]), permutation)?;
                    // From here on, the same operand is read in another order.
                    elements.clear();
                    operands[0]
                }
                _ => operands[0],
            };
            output = node.results[0];
            elements.insert(output, element);
        }
        let region = b.finish(&[elements[&output]]).into();
        Some(Self { free, extras, region, output, absorbed: nodes.to_vec() })
    }
}

/// The one value of a scalar constant.
fn splat(func: &Func, value: Value, b: &Builder) -> Option<Value> {
    match &func.producer(value)?.op {
        Op::Constant(tensor) if tensor.ty().rank() == 0 => Some(b.constant(tensor.clone())),
        _ => None,
    }
}

/// The product's node and its absorbable descendants in program order, and the lengths of the
/// prefixes whose last value is the only one that other nodes use. No other operand of such a prefix
/// can depend on the product.
fn candidates(viewer: Viewer, uses: &Uses) -> (Vec<NodeId>, Vec<usize>) {
    let func = viewer.func;
    let (mut nodes, mut ends) = (Vec::new(), Vec::new());
    let mut pending = BinaryHeap::from([Reverse(viewer.node)]);
    while let Some(Reverse(id)) = pending.pop() {
        while pending.peek() == Some(&Reverse(id)) {
            pending.pop();
        }
        let node = &func.nodes()[id];
        let joins = is_absorbable(func, node) && (matches!(node.op, Op::Map(_)) || pending.is_empty());
        if id != viewer.node && (viewer.taken[id] || !joins) {
            break;
        }
        nodes.push(id);
        if pending.is_empty() {
            ends.push(nodes.len());
        }
        if uses.is_result(node.results[0]) || nodes.len() == MAX_NODES {
            break;
        }
        pending.extend(uses.of(node.results[0]).iter().copied().map(Reverse));
    }
    (nodes, ends)
}
