//! The memory that a model's nodes and messages will take, which can be a hundred times their size in the file.
//! It is counted ahead of its use, so that too much is an error and does not abort the process.

use xlift_hlo::{Error, Result};

/// About two million nodes of a usual graph.
const MAX_BYTES: usize = 8 << 30;

/// Less than this is taken for granted.
const UNCHECKED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Footprint {
    bytes: usize,
    /// How much the system has shown that it can give.
    available: usize,
}

impl Footprint {
    /// Counts entries of a list. Each needs room for the list to grow, and for what a graph makes of it.
    pub fn add_entries<T>(&mut self, count: usize) -> Result<()> {
        self.add(count.saturating_mul(4 * size_of::<T>()))
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes <= self.available.max(UNCHECKED_BYTES) {
            return Ok(());
        }
        self.available = self.bytes.saturating_add(self.bytes / 8).min(MAX_BYTES);
        let problem = match self.bytes {
            ..=MAX_BYTES if can_allocate(self.available) => return Ok(()),
            ..=MAX_BYTES => format!("cannot get the {} MB or more that they need", self.available >> 20),
            _ => format!("they need more than the limit of {} GiB", MAX_BYTES >> 30),
        };
        Err(Error::new(format!("the model has too many nodes, attributes or other entries: {problem}"))
            .help("check that it is a real model, and export only the part that you run"))
    }
}

fn can_allocate(bytes: usize) -> bool {
    let mut room = Vec::<u8>::new();
    let is_reserved = room.try_reserve_exact(bytes).is_ok();
    // An allocation that nothing uses could be optimized away.
    std::hint::black_box(room);
    is_reserved
}
