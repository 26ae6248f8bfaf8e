//! Memory for results and arenas. Large blocks are recycled, since fresh ones cost a page fault every 4 kB.

use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use xlift_hlo::{Error, Result};

const ALIGNMENT: usize = 64;

/// The allocator recycles smaller blocks well enough.
const MIN_RECYCLED: usize = 32 << 10;

/// Past this many spare bytes, only the newest block is kept.
const MAX_SPARE: usize = 512 << 20;

#[derive(Default)]
struct Spares {
    by_size: FxHashMap<usize, Vec<Vec<u8>>>,
    bytes: usize,
}

static SPARES: LazyLock<Mutex<Spares>> = LazyLock::new(Mutex::default);

/// Bytes on a cache line boundary, which hold zeros or whatever their last user left.
pub(crate) struct Block {
    storage: Vec<u8>,
    start: usize,
}

impl Block {
    pub fn new(bytes: usize) -> Result<Self> {
        let size = bytes.saturating_add(ALIGNMENT);
        let spare = (size >= MIN_RECYCLED).then(|| {
            let mut spares = SPARES.lock().unwrap_or_else(PoisonError::into_inner);
            let spare = spares.by_size.get_mut(&size)?.pop()?;
            spares.bytes -= size;
            Some(spare)
        });
        let storage = spare.flatten().or_else(|| bytemuck::try_zeroed_vec(size).ok()).ok_or_else(|| {
            Error::new(format!(
                "the program needs a block of {} MB, which this machine cannot provide",
                bytes >> 20
            ))
            .help("use smaller inputs or batches")
        })?;
        Ok(Self { start: storage.as_ptr().addr().wrapping_neg() % ALIGNMENT, storage })
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.storage.as_mut_ptr().wrapping_add(self.start)
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        &self.storage[self.start..][..self.storage.len() - ALIGNMENT]
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let size = self.storage.len();
        if size >= MIN_RECYCLED {
            let mut spares = SPARES.lock().unwrap_or_else(PoisonError::into_inner);
            if spares.bytes + size > MAX_SPARE {
                *spares = Spares::default();
            }
            spares.bytes += size;
            spares.by_size.entry(size).or_default().push(std::mem::take(&mut self.storage));
        }
    }
}
