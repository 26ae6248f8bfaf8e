//! Matrix products and `Einsum`. Each is one dot. An operand that is broadcast along a batch is not copied:
//! that dimension becomes a free one of the other operand, so a batch against one matrix is one product.

use itertools::Itertools;
use xlift_hlo::{DType, Dims, DotDims, MAX_RANK, Op, Result, Value, bail, ensure};

use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("MatMul", |c| matmul(c, c.args()?)),
    one("SparseMatMul", |c| matmul(c, [c.widened(c.arg(0)?)?, c.widened(c.arg(1)?)?])),
    one("_FusedMatMul", |c| fused(c, matmul(c, c.args()?)?)),
    one("BatchMatMul BatchMatMulV2 BatchMatMulV3", batch_matmul),
    one("Einsum XlaEinsum", einsum),
];

fn matmul(c: &Call<'_>, [a, b]: [Value; 2]) -> Result<Value> {
    c.shape::<2>(a).and(c.shape::<2>(b))?;
    c.dot(a, b, DotDims::contracting(usize::from(!c.flag("transpose_a")), usize::from(c.flag("transpose_b"))))
}

/// Applies `fused_ops`, whose further operands are the inputs from 2 on.
pub(super) fn fused(c: &Call<'_>, mut x: Value) -> Result<Value> {
    let mut next = 2;
    for op in c.attr_or::<Vec<&str>>("fused_ops", Vec::new())? {
        let mut operands = |count: usize| {
            next += count;
            c.arg_range(next - count..next)
        };
        x = match op {
            "BiasAdd" | "Add" => c.apply(op, &[x, operands(1)?[0]])?,
            "FusedBatchNorm" => {
                let given = operands(4)?;
                super::normalization::normalize(c, x, std::array::from_fn(|i| given[i]))?
            }
            "Relu" | "Relu6" | "Elu" | "LeakyRelu" | "Tanh" | "Sigmoid" => c.apply(op, &[x])?,
            _ => bail!("the op {op} cannot be fused"),
        };
    }
    Ok(x)
}

/// Names a dimension: a letter, or for a broadcast one, its distance from the last of those, negated.
type Label = i64;

struct Operand {
    value: Value,
    labels: Vec<Label>,
}

fn batch_labels(count: usize) -> std::ops::Range<Label> {
    -(count as Label)..0
}

fn batch_matmul(c: &Call<'_>) -> Result<Value> {
    let [rows, depth, columns] = [0, 1, 2];
    let operand = |i, adjoint, [first, second]: [Label; 2]| {
        let (x, adjoint) = (c.arg(i)?, c.flag(adjoint));
        let labels =
            batch_labels(c.last(x, 2)?).chain(if adjoint { [second, first] } else { [first, second] });
        Ok::<_, xlift_hlo::Error>(Operand {
            value: if adjoint { c.conj(x)? } else { x },
            labels: labels.collect(),
        })
    };
    let (x, y) = (operand(0, "adj_x", [rows, depth])?, operand(1, "adj_y", [depth, columns])?);
    let output = batch_labels(x.labels.len().max(y.labels.len()) - 2).chain([rows, columns]).collect_vec();
    let dtype = c.attr_or("Tout", c.dtype(x.value))?;
    contract(c, x, y, &output, dtype)
}

fn einsum(c: &Call<'_>) -> Result<Value> {
    let equation = c.attr::<&str>("equation")?.replace(' ', "");
    let Some((inputs, output)) = equation.split_once("->") else {
        bail!("the equation `{equation}` has no `->`")
    };
    ensure!(
        inputs.split(',').count() == c.inputs.len(),
        "`{equation}` does not suit {} inputs",
        c.inputs.len()
    );
    let labels = |term: &str, broadcast: usize| {
        let (before, after) = term.split_once("...").unwrap_or((term, ""));
        let middle = batch_labels(if term.contains("...") { broadcast } else { 0 });
        before.bytes().map(Label::from).chain(middle).chain(after.bytes().map(Label::from)).collect_vec()
    };
    let (mut operands, mut broadcast) = (Vec::new(), 0);
    for (i, term) in inputs.split(',').enumerate() {
        let value = c.arg(i)?;
        let spare = c.rank(value).saturating_sub(labels(term, 0).len());
        let labels = labels(term, spare);
        ensure!(labels.len() == c.rank(value), "`{term}` does not suit {}", c.ty(value));
        broadcast = broadcast.max(spare);
        operands.push(Operand { value, labels });
    }
    let (output, dtype) = (labels(output, broadcast), c.dtype(c.arg(0)?));
    ensure!(output.len() <= MAX_RANK, "the result would have more than {MAX_RANK} dimensions");
    match <[Operand; 2]>::try_from(operands) {
        Ok([x, y]) => contract(c, x, y, &output, dtype),
        Err(mut only) if only.len() == 1 => arrange(c, only.remove(0).keeping(c, &output)?, &output),
        Err(_) => bail!("an equation has one or two inputs"),
    }
}

impl Operand {
    fn position(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn size(&self, c: &Call<'_>, label: Label) -> Option<usize> {
        self.position(label).map(|d| c.dims(self.value)[d])
    }

    /// Takes the diagonal of each repeated label, and sums over the labels that are not wanted.
    fn keeping(self, c: &Call<'_>, wanted: &[Label]) -> Result<Self> {
        let (mut value, dims) = (self.value, c.dims(self.value));
        let (mut summed, mut labels) = (Dims::new(), Vec::new());
        for (d, &label) in self.labels.iter().enumerate() {
            let first = self.position(label).unwrap_or(d);
            if first < d {
                ensure!(dims[first] == dims[d], "a repeated label of {} has two sizes", c.ty(value));
                let on_diagonal =
                    c.eq(c.positions(DType::I32, &dims, first)?, c.positions(DType::I32, &dims, d)?)?;
                value = c.only_where(on_diagonal, value)?;
            }
            if first == d && wanted.contains(&label) { labels.push(label) } else { summed.push(d) }
        }
        Ok(Self { value: if summed.is_empty() { value } else { c.sum(value, &summed)? }, labels })
    }

    /// Drops the batch dimensions along which this operand is stretched to fit `other`.
    fn unstretched(&self, c: &Call<'_>, other: &Self) -> Result<Self> {
        let stays = |&(label, size): &(Label, usize)| {
            label >= 0 || size != 1 || other.size(c, label).is_none_or(|size| size == 1)
        };
        let (labels, dims): (Vec<_>, Vec<_>) =
            self.labels.iter().copied().zip(c.dims(self.value)).filter(stays).unzip();
        Ok(Self { value: c.reshape(self.value, &dims)?, labels })
    }
}

fn contract(c: &Call<'_>, x: Operand, y: Operand, output: &[Label], dtype: DType) -> Result<Value> {
    let (x, y) = (x.unstretched(c, &y)?, y.unstretched(c, &x)?);
    let x = x.keeping(c, &[output, &y.labels].concat())?;
    let y = y.keeping(c, &[output, &x.labels].concat())?;
    let (dims, labels) = labelled_dot(&x.labels, &y.labels, output);
    let value = c.op(Op::Dot { dims: dims.into(), dtype }, &[x.value, y.value])?;
    arrange(c, Operand { value, labels }, output)
}

/// The dot of operands with these labels, which sums over the shared ones that `output` lacks, and its result's labels.
pub(crate) fn labelled_dot<L: Copy + PartialEq>(lhs: &[L], rhs: &[L], output: &[L]) -> (DotDims, Vec<L>) {
    let (mut dims, mut labels) = (DotDims::default(), Vec::new());
    for (left, label) in lhs.iter().enumerate() {
        let Some(right) = rhs.iter().position(|other| other == label) else { continue };
        if output.contains(label) {
            dims.lhs_batch.push(left);
            dims.rhs_batch.push(right);
            labels.push(*label);
        } else {
            dims.lhs_contracting.push(left);
            dims.rhs_contracting.push(right);
        }
    }
    labels.extend(lhs.iter().chain(rhs).filter(|label| lhs.contains(label) != rhs.contains(label)));
    (dims, labels)
}

fn arrange(c: &Call<'_>, x: Operand, output: &[Label]) -> Result<Value> {
    let Some(order) = output.iter().map(|&label| x.position(label)).collect::<Option<Dims>>() else {
        bail!("the equation's result has a label that no input has")
    };
    // A label that the result repeats puts the values on a diagonal.
    let firsts =
        (0..order.len()).map(|d| order.iter().position(|&own| own == order[d]).unwrap_or(d)).collect_vec();
    if order.iter().all_unique() {
        return c.transpose(x.value, &order);
    }
    let dims: Dims = order.iter().map(|&d| c.dims(x.value)[d]).collect();
    let mapping = firsts.iter().copied().unique().sorted_by_key(|&d| order[d]).collect_vec();
    firsts.iter().enumerate().try_fold(c.broadcast(x.value, &dims, &mapping)?, |value, (d, &first)| {
        c.only_where(c.eq(c.positions(DType::I32, &dims, first)?, c.positions(DType::I32, &dims, d)?)?, value)
    })
}
