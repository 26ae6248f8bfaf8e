//! The ranks of an MPI job.

use mpi::environment::{Threading, Universe};
use mpi::traits::{Communicator, Destination, Source};
use xlift_hlo::{Error, Result};

use super::Ranks;

/// MPI counts elements in 32 bits, so longer messages go in pieces.
const MAX_MESSAGE: usize = 1 << 30;

/// The processes that `mpirun` started. Dropping it waits for the other ranks to do the same.
pub struct Mpi(Universe);

impl Mpi {
    /// Joins the job. Only this thread may use it.
    pub fn start() -> Result<Self> {
        let started = mpi::initialize_with_threading(Threading::Funneled);
        started
            .map(|(universe, _)| Self(universe))
            .ok_or_else(|| Error::new("MPI was already started in this process"))
    }

    /// Ends every rank, with exit status 1.
    pub fn abort(&self) -> ! {
        self.0.world().abort(1)
    }
}

impl Ranks for Mpi {
    fn index(&self) -> usize {
        self.0.world().rank() as usize
    }

    fn count(&self) -> usize {
        self.0.world().size() as usize
    }

    fn exchange(&self, send: &[&[u8]], receive: &mut [&mut [u8]]) {
        let world = self.0.world();
        mpi::request::multiple_scope(send.len() + receive.len(), |scope, requests| {
            for (rank, room) in (0..).zip(receive) {
                for piece in room.chunks_mut(MAX_MESSAGE) {
                    requests.add(world.process_at_rank(rank).immediate_receive_into(scope, piece));
                }
            }
            for (rank, bytes) in (0..).zip(send) {
                for piece in bytes.chunks(MAX_MESSAGE) {
                    requests.add(world.process_at_rank(rank).immediate_send(scope, piece));
                }
            }
            while requests.incomplete() > 0 {
                requests.wait_any();
            }
        });
    }
}
