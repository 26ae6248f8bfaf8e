//! Pooling and its gradients.

use itertools::Itertools;
use xlift_hlo::{Binary, Op, Result, Tensor, Type, Value, WindowDim, bail};

use super::convolution::{transposed, windows};
use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("MaxPool MaxPoolV2 MaxPool3D", |c| {
        c.arg(0).and_then(|x| pool(c, Binary::Max, x, window(c, &c.dims(x))?))
    }),
    one("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad", |c| {
        let [x, _, gradient] = c.args()?;
        let scalar = Type::scalar(c.dtype(x));
        let select = c.region([scalar.clone(), scalar], |b, args| Ok([b.ge(args[0], args[1])?]))?;
        let (window, combiner) = (window(c, &c.dims(x))?, c.combiner(Binary::Add, c.dtype(x))?);
        c.op(Op::SelectAndScatter { window, select, combiner }, &[x, gradient, c.scalar_like(x, 0)])
    }),
    one("AvgPool AvgPool3D", |c| {
        let x = c.arg(0)?;
        let window = window(c, &c.dims(x))?;
        let sums = pool(c, Binary::Add, c.widened(x)?, window.clone())?;
        c.convert(averaged(c, sums, &window, &c.dims(x))?, c.dtype(x))
    }),
    one("AvgPoolGrad AvgPool3DGrad", |c| {
        let (dims, gradient) = (c.sizes(0)?, c.arg(1)?);
        let window = window(c, &dims)?;
        let back = window.iter().zip(&dims).map(|(&window, &size)| transposed(window, size)).collect();
        c.convert(
            pool(c, Binary::Add, averaged(c, c.widened(gradient)?, &window, &dims)?, back)?,
            c.dtype(gradient),
        )
    }),
];

fn window(c: &Call<'_>, dims: &[usize]) -> Result<Vec<WindowDim>> {
    if let (true, Some(last)) = (c.node.op.ends_with("V2"), c.inputs.len().checked_sub(2)) {
        return windows(c, dims, &c.sizes(last)?, &c.sizes(last + 1)?);
    }
    windows(c, dims, &c.attr::<Vec<usize>>("ksize")?, &c.attr::<Vec<usize>>("strides")?)
}

pub(super) fn pool(c: &Call<'_>, op: Binary, x: Value, window: Vec<WindowDim>) -> Result<Value> {
    let Some(start) = op.identity(c.dtype(x)) else { bail!("cannot pool with {}", op.name()) };
    c.op(Op::ReduceWindow { window, combiner: c.combiner(op, c.dtype(x))? }, &[x, c.scalar_like(x, start)])
}

/// Divides by the number of elements in each window, which leaves out the padding.
fn averaged(c: &Call<'_>, sums: Value, window: &[WindowDim], dims: &[usize]) -> Result<Value> {
    let padded = window.iter().positions(|window| window.low + window.high > 0).collect_vec();
    let whole: usize =
        window.iter().filter(|window| window.low + window.high == 0).map(|window| window.size).product();
    let sizes = padded.iter().map(|&d| window[d].positions(dims[d])).collect_vec();
    let counts = Tensor::from_fn(Type::new(c.dtype(sums), &sizes), |mut i| {
        padded.iter().zip(&sizes).rev().fold(whole as i64, |count, (&d, size)| {
            let start = (i % size * window[d].stride) as i64 - window[d].low;
            i /= size;
            count * ((start + window[d].size as i64).min(dims[d] as i64) - start.max(0))
        })
    });
    c.div(sums, c.broadcast(c.constant(counts), &c.dims(sums), &padded)?)
}
