//! Runs a sharded program in several processes, each of which holds only its own tiles.
//!
//! Every rank compiles the same program for its own shards. A collective that reaches another rank
//! becomes one exchange between all of them, in program order, so the ranks cannot get out of step.

#[cfg(feature = "mpi")]
mod mpi;

use std::cell::Cell;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use xlift_hlo::{Bytes, Error, Module, Result, Tensor, Type, bail, ensure};
use xlift_sharding::{Partitioned, Process, Tiles};

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
use crate::{Executable, Options, Program};

/// How much of an input file is read between giving its pages back.
const RELEASE_STEP: usize = 4 << 20;

/// The processes of one job. A rank that fails must end the whole job, as the others may be waiting for it.
pub trait Ranks {
    /// This process's number, from 0.
    fn index(&self) -> usize;

    /// The number of processes.
    fn count(&self) -> usize;

    /// Sends `send[r]` to rank `r`, and fills `receive[r]` with what that rank sends to this one.
    fn exchange(&self, send: &[&[u8]], receive: &mut [&mut [u8]]);

    /// The number that each rank gives. None returns before all have called.
    fn poll(&self, number: u64) -> Vec<u64> {
        let mut numbers = vec![[0; 8]; self.count()];
        let mut receive = numbers.iter_mut().map(|bytes| &mut bytes[..]).collect_vec();
        self.exchange(&vec![&number.to_le_bytes()[..]; self.count()], &mut receive);
        numbers.into_iter().map(u64::from_le_bytes).collect()
    }
}

/// One rank's share of a program. All ranks must make the same calls, in the same order.
pub struct Spread<'a> {
    ranks: &'a dyn Ranks,
    pub(crate) partitioned: Partitioned,
    pub(crate) process: Process,
    pub(crate) executable: Executable,
    /// The time spent in exchanges so far, waiting included.
    pub(crate) exchange_time: Cell<Duration>,
}

impl<'a> Spread<'a> {
    /// Compiles this rank's shards. A module that is not sharded gets one shard for each rank.
    pub fn compile(module: &Module, options: &Options, ranks: &'a dyn Ranks) -> Result<Self> {
        let count = xlift_sharding::shard_count(module, options.shards)?;
        let shards = options.shards.or((count == 1).then(|| ranks.count()));
        let partitioned = xlift_sharding::partition(module, shards)?;
        let process = partitioned.process(ranks.index(), ranks.count())?;
        if !ranks.poll(FxBuildHasher.hash_one(partitioned.per_device())).iter().all_equal() {
            return Err(Error::new(
                "the ranks were given different programs, so their collectives cannot match",
            )
            .help("give every rank the same files, flags and version of xlift"));
        }
        let executable = Executable::compile_func(&process.func, options)?;
        Ok(Self { ranks, partitioned, process, executable, exchange_time: Cell::default() })
    }

    /// Compiles a program for inputs of these types.
    pub fn of_program(program: &Program, types: &[Type], ranks: &'a dyn Ranks) -> Result<Self> {
        let whole = program.module(types)?;
        if let Some(variable) = whole.inputs.get(types.len()) {
            return Err(Error::new(format!(
                "the program writes the variable `{variable}`, which ranks cannot share"
            ))
            .help("export a function that takes the variables as inputs and returns their new values"));
        }
        Self::compile(&whole.module, program.options(), ranks)
    }

    /// This rank's tiles of a whole argument. Of a mapped file, nothing else stays in memory.
    pub fn tiles(&self, param: usize, whole: &Tensor) -> Result<Tensor> {
        let Some(tiles) = self.process.params.get(param).filter(|tiles| tiles.whole == *whole.ty()) else {
            bail!("the program has no argument {param} of the type {}", whole.ty())
        };
        let (source, mut released) = (whole.bytes(), 0);
        let bytes = Bytes::build(tiles.ty().bytes(), |local| {
            for run in tiles.runs() {
                for (from, part) in (run.whole..)
                    .step_by(RELEASE_STEP)
                    .zip(local[run.local..][..run.len].chunks_mut(RELEASE_STEP))
                {
                    part.copy_from_slice(&source[from..from + part.len()]);
                    if from.abs_diff(released) >= RELEASE_STEP {
                        source.release();
                        released = from;
                    }
                }
            }
        });
        source.release();
        Tensor::from_bytes(tiles.ty(), bytes)
    }

    /// Runs on this rank's tiles of the arguments, and returns its tiles of the results.
    pub fn run(&self, tiles: &[Tensor]) -> Result<Vec<Tensor>> {
        self.executable.run_with(tiles, &|id, operands| {
            let (transfer, start) = (&self.process.transfers[id as usize], Instant::now());
            let received = self.exchange(operands[0].bytes(), &transfer.send, &transfer.receive);
            self.exchange_time.update(|time| time + start.elapsed());
            Ok(vec![Tensor::from_bytes(transfer.result.clone(), received)?])
        })
    }

    /// Puts the whole results together on rank 0, once every rank has finished. The others get `None`.
    pub fn collect(&self, results: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        ensure!(
            results.iter().map(Tensor::ty).eq(self.executable.results()),
            "these are not the results of a run"
        );
        let (here, count) = (self.ranks.index(), self.ranks.count());
        let size = |tiles: &Option<Tiles>| tiles.as_ref().map_or(0, |tiles| tiles.ty().bytes());
        let mut wholes = Vec::new();
        for (result, holders) in results.iter().zip(&self.process.results) {
            let send = (0..count).map(|rank| if rank == 0 { size(&holders[here]) } else { 0 }).collect_vec();
            let receive = holders.iter().map(|tiles| if here == 0 { size(tiles) } else { 0 }).collect_vec();
            let received = self.exchange(result.bytes(), &send, &receive);
            if here == 0 {
                wholes.push(assemble(&holders.iter().flatten().collect_vec(), &received)?);
            }
        }
        self.ranks.poll(0);
        Ok((here == 0).then_some(wholes))
    }

    /// Sends consecutive pieces of these lengths, and joins those that arrive.
    fn exchange(&self, mut bytes: &[u8], send: &[usize], receive: &[usize]) -> Bytes {
        const FITS: &str = "the lengths come from the types of the same tensors";
        let send = send.iter().map(|&len| bytes.split_off(..len).expect(FITS)).collect_vec();
        Bytes::build(receive.iter().sum(), |mut room| {
            self.ranks.exchange(
                &send,
                &mut receive.iter().map(|&len| room.split_off_mut(..len).expect(FITS)).collect_vec(),
            );
        })
    }
}

/// A whole tensor from the tiles of several ranks, whose bytes follow one another.
fn assemble(holders: &[&Tiles], mut bytes: &[u8]) -> Result<Tensor> {
    let ty = holders[0].whole.clone();
    let whole = Bytes::build(ty.bytes(), |whole| {
        for tiles in holders {
            tiles.runs().for_each(|run| {
                whole[run.whole..][..run.len].copy_from_slice(&bytes[run.local..][..run.len])
            });
            bytes = &bytes[tiles.ty().bytes()..];
        }
    });
    Tensor::from_bytes(ty, whole)
}
