//! Programs written for one device. They run on a 2 by 2 mesh, and each device starts with a pair of numbers.

use std::sync::Arc;

use xlift_hlo::CollectiveKind::{self, *};
use xlift_hlo::{
    Binary, Builder, Collective, DType, Manual, Mesh, Op, Result, Sharding, Tensor, Type, Value, evaluate,
};
use xlift_sharding::partition;

use crate::{numbers, program};

fn along(axes: &[&str]) -> Sharding {
    Sharding::along(&Arc::new(Mesh::new([("x", 2), ("y", 2)])), &[axes]).unwrap()
}

/// Applies `body` to the slices of a vector along these axes, given by index.
fn manual(
    b: &Builder,
    x: Value,
    axes: &[usize],
    body: impl FnOnce(&Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let sharding = along(&axes.iter().map(|&axis| ["x", "y"][axis]).collect::<Vec<_>>());
    let body = b.region([b.ty(x).with_dims(&[b.dims(x)[0] >> axes.len()])], |b, x| Ok([body(b, x[0])?]))?;
    b.op(
        Op::Manual(
            Manual { body, operands: vec![sharding.clone()], results: vec![sharding], axes: axes.into() }
                .into(),
        ),
        &[x],
    )
}

/// Runs a function on 1, 2, …, 8.
fn run(body: impl FnOnce(&Builder, Value) -> Result<Value>) -> Result<Vec<f64>> {
    let whole = partition(&program([&[8]], |b, [x]| Ok([body(b, x)?])).into(), None)?.whole()?;
    Ok(numbers(&evaluate(&whole, &[Tensor::from_fn(Type::new(DType::F32, &[8]), |i| i as i64 + 1)])?[0]))
}

fn on_each(body: impl FnOnce(&Builder, Value) -> Result<Value>) -> Result<Vec<f64>> {
    run(|b, x| manual(b, x, &[0, 1], body))
}

fn collective(b: &Builder, kind: CollectiveKind, groups: &[&[usize]], x: Value) -> Result<Value> {
    let add =
        |b: &Builder, x: &[Value]| b.push(Op::Shard(Sharding::replicated(0).into()), &[b.add(x[0], x[1])?]);
    let reduces = matches!(kind, AllReduce | ReduceScatter { .. });
    let combiner = reduces.then(|| b.region([DType::F32; 2].map(Type::scalar), add)).transpose()?;
    b.op(
        Op::Collective(
            Collective { kind, groups: groups.iter().map(|group| group.to_vec()).collect(), combiner }.into(),
        ),
        &[x],
    )
}

/// Doubles or sums `x` as many times as `trips` says for the device.
fn repeat(b: &Builder, x: Value, trips: [i32; 4], groups: Option<&[&[usize]]>) -> Result<Value> {
    let trips =
        b.dynamic_slice(b.constant(Tensor::from_slice(&[4], &trips)?), &[b.op(Op::DeviceId, &[])?], &[1])?;
    let step =
        |b: &Builder, x| groups.map_or_else(|| b.add(x, x), |groups| collective(b, AllReduce, groups, x));
    let state = b.while_loop(
        &[b.reshape(trips, &[])?, x],
        |b, state| b.gt(state[0], b.scalar_like(state[0], 0)),
        |b, state| Ok([b.sub(state[0], b.scalar_like(state[0], 1))?, step(b, state[1])?]),
    );
    Ok(state?[1])
}

#[test]
fn each_collective() {
    let check = |kind, groups: &[&[usize]], expected: &[u8]| {
        let expected: Vec<f64> = expected.iter().map(|&number| number.into()).collect();
        assert_eq!(on_each(|b, x| collective(b, kind, groups, x)).unwrap(), expected, "{kind:?}");
    };
    check(AllReduce, &[&[0, 1, 3], &[2]], &[11, 14, 11, 14, 5, 6, 11, 14]);
    check(AllGather { dim: 0 }, &[&[2, 0], &[1, 3]], &[5, 6, 1, 2, 3, 4, 7, 8, 5, 6, 1, 2, 3, 4, 7, 8]);
    check(ReduceScatter { dim: 0 }, &[&[0, 1], &[3, 2]], &[4, 6, 14, 12]);
    check(AllToAll { split: 0, concat: 0 }, &[&[0, 3], &[1, 2]], &[1, 7, 3, 5, 4, 6, 2, 8]);
    check(Permute, &[&[0, 1], &[1, 3]], &[0, 0, 1, 2, 0, 0, 3, 4]);
    check(Broadcast, &[&[2, 1]], &[0, 0, 5, 6, 5, 6, 0, 0]);
}

#[test]
fn manual_computations_nest_and_leave_other_axes_to_propagation() {
    let nested = run(|b, x| {
        manual(b, b.op(Op::Shard(along(&["x", "y"]).into()), &[x])?, &[0], |b, x| {
            let total = b.reduce(Binary::Add, x, &[0])?;
            b.add(manual(b, x, &[1], |b, x| b.reverse(x, &[0]))?, total)
        })
    });
    assert_eq!(nested.unwrap(), [12., 11., 14., 13., 32., 31., 34., 33.]);
}

#[test]
fn devices_that_do_not_meet_may_loop_differently() {
    assert_eq!(
        on_each(|b, x| repeat(b, x, [0, 1, 2, 1], None)).unwrap(),
        [1., 2., 6., 8., 20., 24., 14., 16.]
    );
    let in_pairs = on_each(|b, x| repeat(b, x, [1, 1, 2, 2], Some(&[&[0, 1], &[2, 3]])));
    assert_eq!(in_pairs.unwrap(), [4., 6., 4., 6., 24., 28., 24., 28.]);
}

#[test]
fn collectives_that_cannot_match_are_errors() {
    let problem = |result: Result<Vec<f64>>| result.unwrap_err().to_string();
    let partly_inside = on_each(|b, x| repeat(b, x, [1, 2, 1, 1], Some(&[&[0, 1], &[2, 3]])));
    assert!(problem(partly_inside).contains("the shards disagree on whether to repeat a loop"));
    assert!(
        problem(on_each(|b, x| collective(b, AllReduce, &[&[0, 1, 2]], x)))
            .contains("device 3 is in no group")
    );
    assert!(
        problem(on_each(|b, x| collective(b, Permute, &[&[0, 4]], x)))
            .contains("names device 4, but runs on only 4")
    );
}

#[test]
fn a_collective_takes_a_few_ops_for_each_device_however_they_are_grouped() {
    const DEVICES: usize = 256;
    let sharding = Sharding::along(&Arc::new(Mesh::new([("x", DEVICES)])), &[&["x"]]).unwrap();
    let shuffled: Vec<_> = (0..DEVICES).map(|i| i * (i + 1) / 2 % DEVICES).collect();
    let halves: Vec<_> = shuffled.chunks(DEVICES / 2).collect();
    let uneven: Vec<_> = halves[0].chunks(1).chain([halves[1]]).collect();
    for (kind, groups) in [
        (AllReduce, &uneven),
        (AllGather { dim: 0 }, &halves),
        (ReduceScatter { dim: 0 }, &halves),
        (AllToAll { split: 0, concat: 0 }, &halves),
    ] {
        let main = program([&[DEVICES * DEVICES]], |b, [x]| {
            let tile = b.ty(x).with_dims(&[DEVICES]);
            let body = b.region([tile], |b, x| Ok([collective(b, kind, groups, x[0])?]))?;
            let (operands, results) = (vec![sharding.clone()], vec![sharding.clone()]);
            b.push(Op::Manual(Manual { body, operands, results, axes: vec![0] }.into()), &[x])
        });
        let ops = partition(&main.into(), None).unwrap().whole().unwrap().nodes().len();
        assert!(ops < 8 * DEVICES, "{kind:?} takes {ops} ops");
    }
}
