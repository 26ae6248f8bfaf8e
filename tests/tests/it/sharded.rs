//! Random programs under random shardings, against the evaluator's unsharded results.

#[path = "../../../sharding/tests/it/random.rs"]
mod shardings;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use rand::prelude::*;
use xlift::spread::{Ranks, Spread};
use xlift::{Executable, Options};
use xlift_hlo::{Builder, Error, Func, Mesh, Module, Op, Result, Tensor, Type, Value, Values, ensure};
use xlift_tests::{Recipe, random_program};

use self::shardings::{random_mesh, random_sharding};

/// Annotates most parameters and results, and some values inside.
fn annotated(func: &Func, seed: u64) -> Result<Module> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let (b, mesh) = (Builder::new(), random_mesh(rng));
    let params: Vec<Value> = func.param_types().map(|ty| b.param(ty.clone())).collect();
    let results = constrain(&b, func, &params, &mesh, rng)?;
    let mut sharding = |ty: &Type| rng.random_ratio(3, 4).then(|| random_sharding(&mesh, ty.rank(), rng));
    Ok(Module {
        main: b.finish(&results),
        devices: Some(mesh.size()),
        param_shardings: func.param_types().map(&mut sharding).collect(),
        result_shardings: func.result_types().map(&mut sharding).collect(),
    })
}

fn constrain(
    b: &Builder,
    func: &Func,
    args: &[Value],
    mesh: &Arc<Mesh>,
    rng: &mut SmallRng,
) -> Result<Values> {
    b.rewrite(func, args, |node, operands| {
        let mut op = node.op.clone();
        for region in op.regions_mut().into_iter().filter(|_| node.op.is_control_flow()) {
            *region =
                b.region(region.param_types().cloned(), |b, args| constrain(b, region, args, mesh, rng))?;
        }
        let sometimes = |x| match rng.random_ratio(1, 5) {
            true => b.op(Op::Shard(random_sharding(mesh, b.rank(x), rng).into()), &[x]),
            false => Ok(x),
        };
        b.push(op, operands)?.into_iter().map(sometimes).collect()
    })
}

fn check(
    seeds: std::ops::Range<u64>,
    recipe: &Recipe,
    run: impl Fn(&Func, &[Tensor], u64) -> Result<Vec<Tensor>>,
) {
    for seed in seeds {
        random_program(seed, recipe).check(&format!("seed {seed}"), &|func, args| run(func, args, seed));
    }
}

#[test]
fn random_shardings_match_the_unsharded_result_on_any_number_of_threads() {
    check(0..400, &Recipe::SMALL, |func, args, seed| {
        let module = annotated(func, seed)?;
        let run = |threads| {
            Executable::compile(&module, &Options { threads: Some(threads), ..Options::default() })?.run(args)
        };
        let results = run(1)?;
        ensure!(run(3)? == results, "three threads give other bits than one");
        Ok(results)
    });
}

#[test]
fn automatic_shardings_match_the_unsharded_result() {
    check(0..24, &Recipe::LARGE, |func, args, seed| {
        let options = Options { shards: Some(2 + seed as usize % 7), ..Options::default() };
        Executable::compile(&func.clone().into(), &options)?.run(args)
    });
}

#[test]
fn shards_spread_over_ranks_match_the_unsharded_result() {
    check(1000..1150, &Recipe::SMALL, |func, args, seed| {
        let module = annotated(func, seed)?;
        let shards = module.devices.unwrap();
        let counts: Vec<usize> = (2..=shards).filter(|&count| shards.is_multiple_of(count)).collect();
        let run = |rank: Threads| {
            let spread = Spread::compile(&module, &Options::default(), &rank)?;
            let tiles: Result<Vec<_>> =
                args.iter().enumerate().map(|(i, arg)| spread.tiles(i, arg)).collect();
            spread.collect(&spread.run(&tiles?)?)
        };
        std::thread::scope(|scope| {
            let mut ranks = Threads::connected(counts[seed as usize % counts.len()]);
            ranks.drain(1..).for_each(|rank| drop(scope.spawn(|| assert_eq!(run(rank).unwrap(), None))));
            run(ranks.remove(0))?.ok_or_else(|| Error::new("rank 0 got no results"))
        })
    });
}

/// A rank that is a thread, with a channel to and from each other one.
#[derive(Default)]
struct Threads {
    index: usize,
    senders: Vec<Sender<Vec<u8>>>,
    receivers: Vec<Receiver<Vec<u8>>>,
}

impl Threads {
    fn connected(count: usize) -> Vec<Self> {
        let mut ranks: Vec<Self> = (0..count).map(|index| Self { index, ..Self::default() }).collect();
        for pair in 0..count * count {
            let (sender, receiver) = channel();
            ranks[pair / count].senders.push(sender);
            ranks[pair % count].receivers.push(receiver);
        }
        ranks
    }
}

impl Ranks for Threads {
    fn index(&self) -> usize {
        self.index
    }

    fn count(&self) -> usize {
        self.senders.len()
    }

    fn exchange(&self, send: &[&[u8]], receive: &mut [&mut [u8]]) {
        self.senders.iter().zip(send).for_each(|(sender, bytes)| sender.send(bytes.to_vec()).unwrap());
        self.receivers
            .iter()
            .zip(receive)
            .for_each(|(receiver, room)| room.copy_from_slice(&receiver.recv().unwrap()));
    }
}
