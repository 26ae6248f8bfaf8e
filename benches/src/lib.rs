//! The programs that the benchmarks compile and run: one each of a product, a fusion, a loop and a model.

use xlift::hlo::{Binary, Builder, DotDims, Module, Unary, Value};
use xlift::{DType, Result, Tensor, Type};

/// A program and arguments for it.
pub struct Workload {
    pub name: &'static str,
    pub module: Module,
    pub args: Vec<Tensor>,
}

pub fn workloads() -> Result<Vec<Workload>> {
    Ok(vec![
        workload("product", &[&[512, 512], &[512, 512]], |b, x| product(b, x[0], x[1]))?,
        workload("softmax", &[&[512, 1000]], |b, x| softmax(b, x[0]))?,
        workload("recurrence", &[&[8, 32], &[32, 32]], |b, x| recurrence(b, x[0], x[1], 200))?,
        workload("classifier", &[&[256, 784], &[784, 512], &[512, 512], &[512, 10]], classifier)?,
    ])
}

fn workload(
    name: &'static str,
    shapes: &[&[usize]],
    body: fn(&Builder, &[Value]) -> Result<Value>,
) -> Result<Workload> {
    let wave = |dims: &&[usize]| Tensor::from_fn(Type::new(DType::F32, dims), |i| (i as f64).sin() / 8.0);
    let args: Vec<_> = shapes.iter().map(wave).collect();
    let b = Builder::new();
    let params: Vec<_> = args.iter().map(|arg| b.param(arg.ty().clone())).collect();
    let result = body(&b, &params)?;
    Ok(Workload { name, module: b.finish(&[result]).into(), args })
}

fn product(b: &Builder, x: Value, weights: Value) -> Result<Value> {
    b.dot(x, weights, DotDims::contracting(1, 0))
}

fn layer(b: &Builder, x: Value, weights: Value) -> Result<Value> {
    b.unary(Unary::Tanh, product(b, x, weights)?)
}

fn softmax(b: &Builder, x: Value) -> Result<Value> {
    let along_rows = |op, x| b.broadcast(b.reduce(op, x, &[1])?, &b.dims(x), &[0]);
    let powers = b.unary(Unary::Exp, b.sub(x, along_rows(Binary::Max, x)?)?)?;
    b.div(powers, along_rows(Binary::Add, powers)?)
}

fn recurrence(b: &Builder, start: Value, weights: Value, steps: i32) -> Result<Value> {
    let state = b.while_loop(
        &[b.scalar(DType::I32, 0), start, weights],
        |b, state| b.lt(state[0], b.scalar(DType::I32, steps)),
        |b, state| {
            let next = b.add(state[0], b.scalar(DType::I32, 1))?;
            Ok([next, layer(b, state[1], state[2])?, state[2]])
        },
    )?;
    Ok(state[1])
}

fn classifier(b: &Builder, params: &[Value]) -> Result<Value> {
    softmax(b, params[1..].iter().try_fold(params[0], |x, &weights| layer(b, x, weights))?)
}
