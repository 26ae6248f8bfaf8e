//! The table of supported ops. Each entry says how an op lowers, and the little else that is known of it.
//!
//! A lowering takes types from its inputs, not from attributes such as `T`, and supplies the default of each
//! attribute that a file may leave out. Where TensorFlow's kernels differ, it follows the plain one for CPUs.

mod control;
mod convolution;
mod detection;
mod diagonals;
mod distributions;
mod image;
mod indexing;
mod linalg;
mod lists;
mod math;
mod matmul;
mod normalization;
mod padding;
mod pooling;
mod quantization;
mod random;
mod reduction;
mod resize;
mod searching;
mod segments;
mod shape;
mod slicing;
mod sparse;
mod suppression;
mod tables;
mod variables;
mod xla;

use std::sync::LazyLock;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{Result, Value, bail};

pub use control::Control;
pub(crate) use matmul::labelled_dot;
pub(crate) use random::draws_anew;
pub(crate) use xla::shard;

use crate::lower::Call;
use crate::{Attr, DataType, Datum, Node};

const FAMILIES: &[(&str, &[OpDef])] = &[
    ("Pointwise", math::OPS),
    ("Incomplete gamma and beta functions", distributions::OPS),
    ("Reductions", reduction::OPS),
    ("Ranking and searching", searching::OPS),
    ("Constants and shapes", shape::OPS),
    ("Slices", slicing::OPS),
    ("Splits and padding", padding::OPS),
    ("Gathers and scatters", indexing::OPS),
    ("Segments and selections", segments::OPS),
    ("Sparse tensors", sparse::OPS),
    ("Lookup tables", tables::OPS),
    ("Products", matmul::OPS),
    ("Convolutions", convolution::OPS),
    ("Pooling", pooling::OPS),
    ("Normalization and losses", normalization::OPS),
    ("Resizing", resize::OPS),
    ("Images", image::OPS),
    ("Detection", detection::OPS),
    ("Quantization", quantization::OPS),
    ("Diagonals", diagonals::OPS),
    ("Linear algebra and FFT", linalg::OPS),
    ("Random numbers", random::OPS),
    ("Variables and optimizers", variables::OPS),
    ("Lists", lists::OPS),
    ("Control flow and checks", control::OPS),
    ("XLA", xla::OPS),
];

/// The name of each family of ops, and its ops in name order.
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    let names = |ops: &[OpDef]| ops.iter().flat_map(|op| op.names.split_whitespace()).sorted().collect();
    FAMILIES.iter().map(|(family, ops)| (*family, names(ops))).collect()
}

pub(crate) fn find(name: &str) -> Option<&'static OpDef> {
    static BY_NAME: LazyLock<FxHashMap<&str, &OpDef>> = LazyLock::new(|| {
        let ops = FAMILIES.iter().flat_map(|family| family.1);
        ops.flat_map(|op| op.names.split_ascii_whitespace().map(move |name| (name, op))).collect()
    });
    BY_NAME.get(name).copied()
}

pub(crate) struct OpDef {
    /// The ops that share this entry.
    names: &'static str,
    rule: Rule,
    results: Results,
    pub access: Access,
    /// Whether the values of its inputs, and not just their shapes, decide how many elements it gives.
    data_dependent: bool,
}

type Data = Vec<Datum<Value>>;

enum Rule {
    One(fn(&Call<'_>) -> Result<Value>),
    Many(fn(&Call<'_>) -> Result<Vec<Value>>),
    Any(fn(&Call<'_>) -> Result<Data>),
    Effect(fn(&Call<'_>) -> Result<()>),
    /// The op is v1 control flow, which a schedule expresses.
    Steering,
}

#[derive(Clone, Copy)]
enum Results {
    Single,
    /// Their names, by which the nodes of a function refer to them.
    Named(&'static str),
    /// As many as this attribute says, or lists.
    Counted(&'static str),
    OnePerInput,
}

use Results::{Counted, Named, OnePerInput, Single};

/// What an op does to variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    None,
    Read,
    Write,
    Update,
}

impl Access {
    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Update)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Update)
    }
}

const fn define(names: &'static str, results: Results, rule: Rule) -> OpDef {
    OpDef { names, rule, results, access: Access::None, data_dependent: false }
}

const fn one(names: &'static str, lower: fn(&Call<'_>) -> Result<Value>) -> OpDef {
    define(names, Single, Rule::One(lower))
}

const fn many(names: &'static str, results: Results, lower: fn(&Call<'_>) -> Result<Vec<Value>>) -> OpDef {
    define(names, results, Rule::Many(lower))
}

/// An op whose results need not be tensors.
const fn any(names: &'static str, results: Results, lower: fn(&Call<'_>) -> Result<Data>) -> OpDef {
    define(names, results, Rule::Any(lower))
}

/// An op with no results, except that one which updates a TensorFlow 1 variable passes the variable on.
const fn effect(names: &'static str, lower: fn(&Call<'_>) -> Result<()>) -> OpDef {
    define(names, Named(""), Rule::Effect(lower))
}

impl OpDef {
    const fn with(self, access: Access) -> Self {
        Self { access, ..self }
    }

    const fn data_dependent(self) -> Self {
        Self { data_dependent: true, ..self }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.rule, Rule::One(_)) && self.access == Access::None
    }

    pub fn lower(&self, c: &Call<'_>) -> Result<Data> {
        match self.rule {
            Rule::One(lower) => Ok(vec![Datum::Tensor(lower(c)?)]),
            Rule::Many(lower) => Ok(lower(c)?.into_iter().map(Datum::Tensor).collect()),
            Rule::Any(lower) => lower(c),
            Rule::Effect(lower) => {
                let reference = c.inputs.first().filter(|input| matches!(input, Datum::Reference(_)));
                lower(c).map(|()| reference.into_iter().cloned().collect())
            }
            Rule::Steering => bail!("v1 control flow cannot be compiled inside a function"),
        }
    }

    pub fn result_position(&self, name: &str) -> Option<usize> {
        let Named(names) = self.results else { return None };
        names.split_whitespace().position(|known| known == name)
    }
}

pub(crate) fn result_count(node: &Node) -> usize {
    match find(node.kind()).map_or(Single, |op| op.results) {
        Single => 1,
        Named(names) => names.split_whitespace().count(),
        Counted(attr) => match node.attrs.get::<&Attr>(attr) {
            Some(Attr::List(items)) => items.len(),
            _ => node.attrs.get::<usize>(attr).unwrap_or(1),
        },
        OnePerInput => node.inputs.len(),
    }
}

/// The type of a result, where the node's attributes leave no doubt of it.
pub(crate) fn declared_type(node: &Node, index: usize) -> Option<DataType> {
    let keeps_type =
        "Add AddV2 BiasAdd ConcatV2 Conv2D Identity MatMul Mul Relu Relu6 Reshape Softmax Sub Tanh";
    let attr = match &*node.op {
        "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault" | "Const" | "ReadVariableOp" => "dtype",
        "Cast" => "DstT",
        "LookupTableFindV2" => "Tout",
        op if keeps_type.split(' ').contains(op) => "T",
        _ => "out_type",
    };
    node.attrs.get(attr).filter(|_| index == 0)
}

pub(crate) fn access(node: &Node) -> Access {
    let takes_handle = || {
        let types = ["T", "Tin"].into_iter().filter_map(|name| node.attrs.get::<Vec<DataType>>(name));
        types.flatten().contains(&DataType::RESOURCE)
    };
    if (node.is_call() || is_control_flow(node)) && takes_handle() {
        return Access::Update;
    }
    find(&node.op).map_or(Access::None, |op| op.access)
}

pub(crate) fn has_data_dependent_shape(node: &Node) -> bool {
    find(&node.op).is_some_and(|op| op.data_dependent)
}

/// Whether the node is an `If`, a `Case` or a `While`.
pub(crate) fn is_control_flow(node: &Node) -> bool {
    matches!(node.op.trim_start_matches("Stateless"), "If" | "Case" | "While")
}

pub(crate) fn is_v1_control_flow(node: &Node) -> bool {
    find(node.kind()).is_some_and(|op| matches!(op.rule, Rule::Steering))
}
