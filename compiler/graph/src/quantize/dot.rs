//! Reads `MatMul`, `BatchMatMul` and `Einsum` as one thing: a dot of activations with weights.

use itertools::Itertools;
use xlift_hlo::{Dims, DotDims};

use crate::Node;
use crate::ops::labelled_dot;

/// The label for what an ellipsis covers, once that is flattened into one dimension.
const LEADING: char = '.';

/// The activations are always the left operand.
pub(super) struct Dot {
    pub dims: DotDims,
    /// The transpose from the dot's result to the node's.
    pub order: Vec<usize>,
    /// If the activations may have any number of leading dimensions, how many follow those.
    pub trailing: Option<usize>,
    /// The shape that the activations are first broadcast against.
    pub stretch: Option<Dims>,
    /// The shape of the weights, without any batch dimensions that only broadcast.
    pub weights: Dims,
}

impl Dot {
    /// The node's input number `side` holds weights of this shape.
    pub fn new(node: &Node, side: usize, shape: &[usize]) -> Option<Self> {
        let matrix = |labels: &str, flag| match node.attrs.flag(flag) {
            true => labels.chars().rev().collect(),
            false => labels.to_owned(),
        };
        match &*node.op {
            "MatMul" => {
                let terms = [matrix("MK", "transpose_a"), matrix("KN", "transpose_b")];
                Self::of(&terms[1 - side], &terms[side], "MN", shape)
            }
            "BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3" => {
                let terms = [matrix("MK", "adj_x"), matrix("KN", "adj_y")];
                let (batch, last) = shape.split_at(shape.len().checked_sub(2)?);
                let all: String = ('a'..='z').take(batch.len()).collect();
                let (own, sizes): (String, Dims) =
                    all.chars().zip(batch.iter().copied()).filter(|&(_, size)| size > 1).unzip();
                let input = format!("{LEADING}{all}{}", terms[1 - side]);
                let (weights, result) = (own + &terms[side], format!("{LEADING}{all}MN"));
                let dot = Self::of(&input, &weights, &result, &[&sizes[..], last].concat())?;
                let stretch = (!batch.is_empty()).then(|| batch.iter().copied().chain([1, 1]).collect());
                Some(Self { stretch, ..dot })
            }
            "Einsum" => {
                let equation = node.attrs.get::<&str>("equation")?.replace("...", ".");
                let (inputs, result) = equation.split_once("->")?;
                let terms: [&str; 2] = inputs.split_once(',')?.into();
                Self::of(terms[1 - side], terms[side], result, shape)
            }
            _ => None,
        }
    }

    /// `None` if the terms are more than one dot and a transpose.
    fn of(input: &str, weights: &str, result: &str, shape: &[usize]) -> Option<Self> {
        let named = input.strip_prefix(LEADING);
        let terms = match named {
            Some(named) => [named, weights, result.strip_prefix(LEADING)?],
            None => [input, weights, result],
        };
        let is_plain =
            |term: &&str| term.chars().all_unique() && term.chars().all(|c| c.is_ascii_alphabetic());
        if !terms.iter().all(is_plain) || weights.len() != shape.len() {
            return None;
        }
        let (dims, labels) = labelled_dot(input.as_bytes(), weights.as_bytes(), result.as_bytes());
        let order: Vec<_> =
            result.bytes().map(|label| labels.iter().position(|&own| own == label)).collect::<Option<_>>()?;
        let is_dot = order.len() == labels.len() && !dims.lhs_contracting.is_empty();
        is_dot.then(|| Self {
            dims,
            order,
            trailing: named.map(str::len),
            stretch: None,
            weights: shape.into(),
        })
    }

    /// For each dimension of the dot's result, the dimension of the weights that it follows.
    pub fn channels(&self) -> Vec<Option<usize>> {
        let mut channels = self.dims.rhs_batch.iter().copied().map(Some).collect_vec();
        let free = self.dims.rhs_free(self.weights.len());
        channels.resize(self.order.len() - free.len(), None);
        channels.extend(free.into_iter().map(Some));
        channels
    }
}
