//! Chooses how to sort. A top-k is a sort that keeps only the start of each line.

use xlift_hlo::{DType, Func, Node, NodeId, Op, Region, SliceDim, Value};

use super::{Keys, Lines};
use crate::{Claim, Input, Kernel, Target, Uses, Work};

/// A stable sort. It finds the order of each line's positions, and then copies elements in that order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub lines: Lines,
    /// The length of a line in the outputs.
    pub keep: usize,
    pub operands: Vec<Operand>,
    pub order: Order,
    pub method: Method,
    /// The number of 32-bit lanes in a register.
    pub lanes: usize,
    pub lines_per_unit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub dtype: DType,
    /// Whether elements come from an input. If not, each is its own position in its line.
    pub is_input: bool,
    pub is_output: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Keys(Keys),
    Comparator(Region),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// A sorting network, with a line in each lane.
    Network,
    /// Holds the best elements so far in registers, and skips vectors with nothing better.
    Insertion,
    /// A radix sort from the least significant digit. It first filters out what cannot be kept.
    Radix { digit_bits: usize },
    /// A merge sort, for any comparator.
    Merge,
}

impl Sort {
    /// The elements that [`Method::Insertion`] and [`Method::Radix`] test at once. Their lines are no shorter.
    pub const CHUNK: usize = 32;

    pub fn name(&self) -> String {
        let method = match self.method {
            Method::Network => "network",
            Method::Insertion => "insertion",
            Method::Radix { .. } => "radix",
            Method::Merge => "merge",
        };
        format!("{method}_{}", if self.keep < self.lines.length { "top_k" } else { "sort" })
    }

    pub fn work(&self) -> Work {
        let (length, words) = (self.lines.length, self.words());
        let (together, scratch) = match self.method {
            Method::Network => (self.lanes, length * self.lanes * 4 * (words + 1)),
            Method::Insertion => (1, 0),
            Method::Radix { digit_bits } => (1, length * (16 + 4 * words) + (16 << digit_bits)),
            Method::Merge => (1, length * 16),
        };
        Work {
            units: self.lines.count() / self.lines_per_unit,
            granule: together.div_ceil(self.lines_per_unit),
            cycles: self.lines.count() as f64 * (self.cycles_per_line(self.method) + 3.0 * self.keep as f64),
            flops: 0.0,
            scratch,
        }
    }

    pub fn by_rows(&self, rows: usize) -> Option<Self> {
        let lines_per_unit = self.lines.count() / rows;
        self.lines.outer.is_multiple_of(rows).then(|| Self { lines_per_unit, ..self.clone() })
    }

    pub fn row_bytes(&self, input: usize) -> Option<usize> {
        let operand = self.operands.iter().filter(|operand| operand.is_input).nth(input)?;
        Some(self.lines_per_unit * self.lines.length * operand.dtype.bytes())
    }

    /// The number of 32-bit words that decide an element's place.
    pub fn words(&self) -> usize {
        let words = |dtype: DType| dtype.bytes().div_ceil(4);
        match &self.order {
            Order::Keys(keys) => keys.func.result_types().map(|ty| words(ty.dtype)).sum(),
            Order::Comparator(_) => self.operands.iter().map(|operand| words(operand.dtype)).sum(),
        }
    }

    /// How many of a word's low bits can differ between elements.
    pub fn word_bits(&self) -> usize {
        let Order::Keys(keys) = &self.order else { return 32 };
        let bits =
            |dtype: DType| if dtype.is_float() && dtype != DType::BF16 { 32 } else { dtype.bits().min(32) };
        keys.func.result_types().map(|ty| bits(ty.dtype) as usize).max().unwrap_or(32)
    }

    fn best_method(&self) -> Method {
        let length = self.lines.length;
        let by_keys = matches!(self.order, Order::Keys(_)) && (Self::CHUNK..1 << 30).contains(&length);
        let choices = [
            (Method::Network, length <= 512),
            (Method::Insertion, by_keys && self.keep <= 64),
            (Method::Radix { digit_bits: 8 }, by_keys),
            (Method::Radix { digit_bits: 11 }, by_keys),
            (Method::Merge, true),
        ];
        let possible = choices.into_iter().filter_map(|(method, possible)| possible.then_some(method));
        possible.min_by_key(|&method| self.cycles_per_line(method) as u64).expect("merging always works")
    }

    /// An estimate for elements in random order.
    fn cycles_per_line(&self, method: Method) -> f64 {
        let (n, keep, words) = (self.lines.length as f64, self.keep as f64, self.words() as f64);
        match method {
            Method::Network => {
                let depth = (keep.log2() + 1.5).min(n.log2());
                let pairs = n * depth * (2.0 * n.log2() - depth - 1.0).max(1.0) / 4.0;
                (pairs * 2.5 * (words + 1.0) + n * 12.0 * words) / self.lines.count().min(self.lanes) as f64
            }
            Method::Insertion => {
                let insertions =
                    keep * (1.0 + (n / keep).ln().min(keep.ln() + 1.0 + (n / 2048.0).ln().max(0.0)));
                words * (60.0 + n / 2.0 + insertions * (20.0 + keep / 2.0))
            }
            Method::Radix { digit_bits } => {
                let sorted = n.min(4.0 * keep);
                let rounds = 1.0 + (n / sorted).log(4.0);
                let per_digit = 4.0 * sorted + 1.5 * f64::from(1 << digit_bits);
                words * (n / 2.0 + rounds * self.word_bits().div_ceil(digit_bits) as f64 * per_digit)
            }
            Method::Merge => n * n.log2().max(1.0) * (12.0 + 6.0 * words),
        }
    }
}

/// Results that nothing uses are left out.
pub(crate) fn claim(func: &Func, id: NodeId, uses: &Uses, taken: &[bool], target: &Target) -> Claim {
    let node = &func.nodes()[id];
    let first = func.ty(node.operands[0]);
    let (dim, order) = match &node.op {
        Op::Sort { dim, less } => {
            (*dim, Keys::of(less).map_or_else(|| Order::Comparator(less.clone()), Order::Keys))
        }
        _ => (first.rank() - 1, Order::Keys(Keys::largest_first(first.dtype))),
    };
    let counts_positions =
        |x| matches!(func.producer(x), Some(&Node { op: Op::Iota { dim: along, .. }, .. }) if along == dim);
    let source = |k: usize| node.operands.get(k).copied().filter(|&x| !counts_positions(x));
    let is_used = |result: Value| uses.is_result(result) || !uses.of(result).is_empty();
    let describe = |(k, &result): (usize, &Value)| Operand {
        dtype: func.ty(result).dtype,
        is_input: source(k).is_some(),
        is_output: is_used(result),
    };

    let mut outputs: Vec<Value> = node.results.iter().copied().filter(|&result| is_used(result)).collect();
    let mut absorbed = vec![id];
    if let Some(slices) = leading_slices(func, &outputs, dim, uses, taken) {
        outputs = slices.iter().map(|&slice| func.nodes()[slice].results[0]).collect();
        absorbed.extend(slices);
        absorbed.sort();
    }
    let mut sort = Sort {
        lines: Lines::along(&first.dims, dim),
        keep: func.dims(*outputs.first().unwrap_or(&node.results[0]))[dim],
        operands: node.results.iter().enumerate().map(describe).collect(),
        order,
        method: Method::Merge,
        lanes: target.vector_bytes / 4,
        lines_per_unit: 1,
    };
    sort.method = sort.best_method();
    let inputs = (0..node.results.len()).filter_map(source).map(|value| Input { value, offset: 0 }).collect();
    Claim { kernel: Kernel::Sort(Box::new(sort)), inputs, outputs, absorbed }
}

/// The nodes that take the same start of each line from each of `results`, if nothing else reads those.
fn leading_slices(
    func: &Func,
    results: &[Value],
    dim: usize,
    uses: &Uses,
    taken: &[bool],
) -> Option<Vec<NodeId>> {
    let slices: Vec<NodeId> = results.iter().map(|&result| uses.only(result)).collect::<Option<_>>()?;
    let last = *slices.iter().max()?;
    let Op::Slice(ranges) = &func.nodes()[last].op else { return None };
    let mut kept: Vec<SliceDim> = func.dims(results[0]).iter().map(|&size| (0..size).into()).collect();
    kept[dim].limit = ranges[dim].limit.max(1);
    let leading = Op::Slice(kept);
    let fits = |&slice: &NodeId| {
        let node = &func.nodes()[slice];
        node.op == leading && !taken[slice] && uses.of(node.results[0]).iter().all(|&user| user > last)
    };
    slices.iter().all(fits).then_some(slices)
}
