//! Running as one rank of an MPI job.

use xlift::spread::{Ranks, Spread};
use xlift::{Program, Result, Tensor};

/// Set by the launchers of Open MPI, and of MPICH and its kin.
const JOB_SIZES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// Gives `work` the ranks, if this process is one of several. Starting MPI takes a while, so others skip it.
pub fn join(work: impl FnOnce(Option<&dyn Ranks>) -> Result<()>) -> Result<()> {
    let size = JOB_SIZES.iter().find_map(|name| std::env::var(name).ok());
    if size.is_none_or(|size| size == "1") { work(None) } else { in_job(work) }
}

/// A rank that fails ends the job, since the others may be waiting for it.
#[cfg(feature = "mpi")]
fn in_job(work: impl FnOnce(Option<&dyn Ranks>) -> Result<()>) -> Result<()> {
    let mpi = std::mem::ManuallyDrop::new(xlift::spread::Mpi::start()?);
    if let Err(error) = work(Some(&*mpi)) {
        eprintln!("error on rank {}: {}", mpi.index(), crate::output::harmless(&error.to_string()));
        mpi.abort();
    }
    // A panic skips this, which would wait for the others.
    drop(std::mem::ManuallyDrop::into_inner(mpi));
    Ok(())
}

#[cfg(not(feature = "mpi"))]
fn in_job(_: impl FnOnce(Option<&dyn Ranks>) -> Result<()>) -> Result<()> {
    Err(xlift::Error::new("this is one of several ranks, but xlift was built without MPI")
        .help("add `--features mpi` to the `cargo install` or `cargo build` that made it"))
}

/// Runs a program over the ranks. Rank 0 gets the results.
pub fn call(program: &Program, args: &[Tensor], ranks: &dyn Ranks) -> Result<Option<Vec<Tensor>>> {
    let types: Vec<_> = args.iter().map(|arg| arg.ty().clone()).collect();
    let spread = Spread::of_program(program, &types, ranks)?;
    let tiles = args.iter().enumerate().map(|(i, arg)| spread.tiles(i, arg)).collect::<Result<Vec<_>>>()?;
    let results = spread.run(&tiles)?;
    drop(tiles);
    spread.collect(&results)
}
