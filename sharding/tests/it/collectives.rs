//! Which collectives a program gets, and which annotations are refused.

use std::sync::Arc;

use itertools::Itertools;
use rand::prelude::*;
use xlift_hlo::{Binary, Builder, DType, DotDims, Func, Mesh, Module, Result, Tensor, Type, Value};
use xlift_sharding::{annotate, partition};

use crate::{inputs, matches_unsharded, program};

/// Annotates the parameters as the command line would. They are named `0`, `1` and so on.
fn annotated(func: &Func, mesh: &str, shards: &[&str]) -> Result<Module> {
    let mut module = Module::from(func.clone());
    let names = (0..func.params().len()).map(|index| index.to_string()).collect_vec();
    annotate(&mut module, &names, Some(mesh), shards).map(|()| module)
}

/// The kind and bytes of each collective.
fn collectives(module: &Module, shards: Option<usize>) -> Vec<String> {
    let partitioned =
        matches_unsharded(module, shards, &inputs(&module.main, &mut SmallRng::seed_from_u64(0)));
    let again = partition(&partitioned.propagated().unwrap(), None).unwrap();
    assert_eq!(again.collectives().len(), partitioned.collectives().len());
    partitioned.collectives().iter().map(|exchange| format!("{} {}", exchange.kind, exchange.bytes)).collect()
}

fn matmul(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.dot(x, y, DotDims::contracting(b.rank(x) - 1, 0))
}

#[test]
fn resharding_takes_the_cheapest_collective() {
    let copy = program([&[8, 8], &[8, 8]], |_, [x, _]| Ok([x]));
    for (from, to, expected) in [
        ("_,_", "x,y", &[][..]),
        ("x,_", "x+y,_", &[]),
        ("x,_", "_,x", &["all_to_all 128"]),
        ("x,y", "y,x", &["collective_permute 64"]),
        ("x+y,_", "x,_", &["all_gather 128"]),
        ("x,_", "_,y", &["all_gather 128"]),
    ] {
        let mut module = annotated(&copy, "x=2,y=2", &[&format!("0={from}"), &format!("1={to}")]).unwrap();
        module.result_shardings[0] = module.param_shardings[1].clone();
        assert_eq!(collectives(&module, None), expected, "{from} to {to}");
    }
}

#[test]
fn a_split_contraction_is_summed_where_the_result_is_wanted() {
    let product = program([&[4, 8], &[8, 6]], |b, [x, y]| Ok([matmul(b, x, y)?]));
    let mut module = annotated(&product, "x=2", &["0=_,x", "1=x"]).unwrap();
    assert_eq!(collectives(&module, None), ["all_reduce 96"]);
    module.result_shardings[0] = module.param_shardings[0].clone();
    assert_eq!(collectives(&module, None), ["reduce_scatter 96"]);
}

#[test]
fn contractions_that_are_only_added_share_an_all_reduce() {
    let sum = program([&[4, 8], &[8, 6], &[8, 6]], |b, [x, y, z]| {
        Ok([b.add(b.add(matmul(b, x, y)?, matmul(b, x, z)?)?, matmul(b, b.abs(x)?, y)?)?])
    });
    assert_eq!(collectives(&annotated(&sum, "x=2", &["0=_,x"]).unwrap(), None), ["all_reduce 96"]);
}

#[test]
fn a_stencil_exchanges_only_its_border() {
    let stencil = program([&[32, 8]], |b, [x]| {
        let padded = |low, high| b.pad_dim(x, b.scalar_like(x, 0), 0, low, high);
        Ok([b.add(padded(1, -1)?, padded(-1, 1)?)?])
    });
    assert_eq!(
        collectives(&annotated(&stencil, "x=4", &["0=x"]).unwrap(), None),
        ["collective_permute 32"; 2]
    );
}

#[test]
fn a_tensor_parallel_transformer_block_needs_two_all_reduces() {
    let (square, tokens) = (&[8, 8][..], [2, 3, 8]);
    let block = program(
        [&tokens, square, square, square, square, &[8, 16], &[16, 8]],
        |b, [x, q, k, v, out, up, down]| {
            let center = |x, dim| {
                let others = (0..b.rank(x)).filter(|&d| d != dim).collect_vec();
                b.sign(b.sub(
                    b.add(x, x)?,
                    b.broadcast(b.reduce(Binary::Max, x, &[dim])?, &b.dims(x), &others)?,
                )?)
            };
            let heads = |weights| {
                b.transpose(b.reshape(matmul(b, center(x, 2)?, weights)?, &[2, 3, 4, 2])?, &[0, 2, 1, 3])
            };
            let per_head = |x, y, dim| {
                let (lhs_batch, rhs_batch) = ([0, 1][..].into(), [0, 1][..].into());
                b.dot(x, y, DotDims { lhs_batch, rhs_batch, ..DotDims::contracting(3, dim) })
            };
            let mixed = per_head(center(per_head(heads(q)?, heads(k)?, 3)?, 3)?, heads(v)?, 2)?;
            let x = b.add(x, matmul(b, b.reshape(b.transpose(mixed, &[0, 2, 1, 3])?, &tokens)?, out)?)?;
            Ok([b.add(x, matmul(b, b.abs(matmul(b, center(x, 2)?, up)?)?, down)?)?])
        },
    );
    let module = annotated(&block, "m=4", &["1=_,m", "2=_,m", "3=_,m", "4=m", "5=_,m", "6=m"]).unwrap();
    assert_eq!(collectives(&module, None), ["all_reduce 192"; 2]);
}

fn training_step(batch: usize, width: usize) -> Func {
    program([&[batch, width], &[batch, 2], &[width, width], &[width, 2]], |b, [x, y, first, second]| {
        let hidden = b.sign(matmul(b, x, first)?)?;
        let error = b.sub(b.sign(matmul(b, hidden, second)?)?, y)?;
        let back = b.mul(b.dot(error, second, DotDims::contracting(1, 1))?, hidden)?;
        let descend =
            |weights, input, error| b.sub(weights, b.dot(input, error, DotDims::contracting(0, 0))?);
        Ok([
            b.reduce(Binary::Add, b.mul(error, error)?, &[0, 1])?,
            descend(first, x, back)?,
            descend(second, hidden, error)?,
        ])
    })
}

#[test]
fn a_data_parallel_step_moves_only_gradients_and_the_loss() {
    let module = annotated(&training_step(10, 6), "d=4", &["0=d"]).unwrap();
    assert_eq!(collectives(&module, None), ["all_reduce 4", "all_reduce 144", "all_reduce 48"]);
}

#[test]
fn automatic_sharding_splits_what_pays() {
    let chosen = |func: Func| {
        let partitioned = partition(&func.into(), Some(4)).unwrap();
        partitioned
            .param_shardings()
            .iter()
            .map(|sharding| sharding.dims.iter().map(|dim| dim.parts()).join("x"))
            .join(" ")
    };
    let (up, down) = (&[256, 8192][..], &[8192, 256][..]);
    let wide = program([&[8, 256], up, down, up, down], |b, [x, weights @ ..]| {
        Ok([weights.into_iter().try_fold(x, |x, weights| b.tanh(matmul(b, x, weights)?))?])
    });
    assert_eq!(chosen(training_step(8192, 64)), "4x1 4x1 1x1 1x1");
    assert_eq!(chosen(wide), "1x1 1x4 4x1 1x4 4x1");
    assert_eq!(chosen(program([&[8]], |b, [x]| Ok([b.reduce(Binary::Add, x, &[0])?]))), "1");
}

#[test]
fn impossible_shardings_are_named() {
    let copy = program([&[8, 8], &[8]], |_, [x, y]| Ok([x, y]));
    let problem = |mesh, shards: &[&str]| annotated(&copy, mesh, shards).unwrap_err().problem().to_owned();
    assert_eq!(
        problem("x=2", &["0=x,x"]),
        r#"bad sharding `0=x,x`: the sharding [{"x"}, {"x"}] uses the axis "x" twice"#
    );
    assert_eq!(problem("x=2", &["0=y"]), r#"bad sharding `0=y`: the mesh <["x"=2]> has no axis "y""#);
    assert!(problem("x=2", &["1=_,x"]).ends_with("has 2 dimensions, but tensor<8xf32> has 1"));
    assert!(problem("x=2", &["w=x"]).contains("there is no input `w`"));
    assert!(problem("x=0", &["0=x"]).contains("must have 1 to 4096 devices"));

    let mut module = annotated(&copy, "x=2", &["0=x", "1=x"]).unwrap();
    let problem = |module: &Module, shards| partition(module, shards).err().unwrap().to_string();
    assert!(problem(&module, Some(3)).starts_with("the program is annotated for 2 shards, not 3"));
    module.param_shardings[1].as_mut().unwrap().mesh = Arc::new(Mesh::new([("x", 4)]));
    assert!(
        problem(&module, None)
            .starts_with(r#"argument 1: the mesh <["x"=4]> has 4 devices, but the program has 2"#)
    );
}

#[test]
fn a_halo_from_very_many_devices_is_gathered() {
    let moved = program([&[190]], |b, [x]| {
        let padded = b.pad_dim(x, b.scalar_like(x, 7), 0, 200, 3)?;
        Ok([b.slice_dim(x, 0, 5..100)?, b.concatenate(&[x, x], 0)?, padded])
    });
    let module = annotated(&moved, "x=96", &["0=x"]).unwrap();
    let args = [Tensor::from_fn(Type::new(DType::F32, &[190]), |i| i)];
    let exchanges = matches_unsharded(&module, None, &args).collectives();
    assert_eq!(exchanges.iter().map(|exchange| exchange.kind).dedup().collect_vec(), ["all_gather"]);
}
