//! Partitioned programs are judged by the evaluator, against the program that they came from.

mod collectives;
mod manual;
mod ops;
mod random;

use itertools::Itertools;
use rand::prelude::*;
use xlift_hlo::{Builder, DType, Func, Module, Result, Sharding, Tensor, Type, Value, evaluate, verify};
use xlift_sharding::{Partitioned, partition};

use crate::random::{random_mesh, random_sharding};

/// Builds a function of `F32` parameters with these dimensions.
fn program<const N: usize, R: AsRef<[Value]>>(
    dims: [&[usize]; N],
    body: impl FnOnce(&Builder, [Value; N]) -> Result<R>,
) -> Func {
    let b = Builder::new();
    let results = body(&b, dims.map(|dims| b.param(Type::new(DType::F32, dims)))).unwrap();
    b.finish(results.as_ref())
}

/// Small whole numbers, whose sums are exact in any order.
fn inputs(func: &Func, rng: &mut SmallRng) -> Vec<Tensor> {
    func.param_types().map(|ty| Tensor::from_fn(ty.clone(), |_| rng.random_range(-4i64..=9))).collect()
}

/// Gives a function many random shardings, on one mesh or on several of the same size.
#[track_caller]
fn check(func: Func) {
    let mut rng = SmallRng::seed_from_u64(func.nodes().len() as u64);
    for _ in 0..60 {
        let meshes = [random_mesh(&mut rng), random_mesh(&mut rng)];
        let mut annotate = |ty: &Type| {
            let mesh = &meshes[usize::from(meshes[0].size() == meshes[1].size() && rng.random())];
            rng.random_ratio(3, 4).then(|| random_sharding(mesh, ty.rank(), &mut rng))
        };
        let module = Module {
            param_shardings: func.param_types().map(&mut annotate).collect(),
            result_shardings: func.result_types().map(&mut annotate).collect(),
            devices: Some(meshes[0].size()),
            main: func.clone(),
        };
        matches_unsharded(&module, None, &inputs(&func, &mut rng));
    }
    matches_unsharded(&func.clone().into(), Some(4), &inputs(&func, &mut rng));
}

/// Runs a module through both interfaces.
#[track_caller]
fn matches_unsharded(module: &Module, shards: Option<usize>, args: &[Tensor]) -> Partitioned {
    let shardings = module.param_shardings.iter().chain(&module.result_shardings);
    let case = shardings
        .map(|sharding| sharding.as_ref().map_or("open".into(), |s| format!("{} {s}", s.mesh)))
        .join("; ");
    let run = |func: Result<Func>, args: &[Tensor]| {
        let results = func.and_then(|func| verify(&func).and_then(|()| evaluate(&func, args)));
        results.unwrap_or_else(|error| panic!("{case}: {error}"))
    };
    let partitioned = partition(module, shards).unwrap_or_else(|error| panic!("{case}: {error}"));
    let expected = run(Ok(module.main.clone()), args);
    for (actual, expected) in run(partitioned.whole(), args).iter().zip_eq(&expected) {
        assert_eq!(actual.ty(), expected.ty(), "{case}");
        assert_eq!(numbers(actual), numbers(expected), "{case}");
    }

    let rows = |(tensor, sharding)| rows_of(tensor, sharding, partitioned.shards());
    let tensor =
        |(ty, numbers): (Type, Vec<Option<f64>>)| Tensor::from_fn(ty, |i| numbers[i].unwrap_or(f64::NAN));
    let args = args.iter().zip(partitioned.param_shardings()).map(rows).map(tensor).collect_vec();
    let expected = expected.iter().zip(partitioned.result_shardings()).map(rows);
    for (actual, (ty, expected)) in
        run(partitioned.stacked(&[]).map(|stacked| stacked.func), &args).iter().zip(expected)
    {
        assert_eq!(*actual.ty(), ty, "{case}");
        let real = numbers(actual).into_iter().zip(&expected).map(|(number, real)| real.and(Some(number)));
        assert_eq!(real.collect_vec(), expected, "stacked: {case}");
    }
    partitioned
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.numbers().map(|number| number.to_f64()).collect()
}

/// Each device's tile of a tensor, with `None` in the padding.
fn rows_of(tensor: &Tensor, sharding: &Sharding, devices: usize) -> (Type, Vec<Option<f64>>) {
    if sharding.is_replicated() {
        return (tensor.ty().clone(), numbers(tensor).into_iter().map(Some).collect());
    }
    let (whole, tile) = (tensor.dims(), sharding.tile_dims(tensor.dims()));
    let dims = [&[devices], &tile[..]].concat();
    let element = |at: Vec<usize>| {
        let index =
            |d: usize| Some(sharding.tile_of(at[0])[d] * tile[d] + at[d + 1]).filter(|&i| i < whole[d]);
        (0..whole.len())
            .try_fold(0, |flat, d| Some(flat * whole[d] + index(d)?))
            .map(|flat| tensor.get(flat).to_f64())
    };
    (
        tensor.ty().with_dims(&dims),
        dims.iter().map(|&size| 0..size).multi_cartesian_product().map(element).collect(),
    )
}
