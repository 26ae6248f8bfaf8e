//! Memory for results and arenas. Large blocks are recycled, since fresh ones cost a page fault for each page.

use std::sync::{LazyLock, Mutex, PoisonError};

use memmap2::MmapMut;
use rustc_hash::FxHashMap;
use xlift_hlo::{Error, Result};

const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// The allocator recycles smaller blocks well enough.
const MIN_MAPPED: usize = 32 << 10;

/// Past this many spare bytes, only the newest block is kept.
const MAX_SPARE: usize = 512 << 20;

#[derive(Default)]
struct Spares {
    by_size: FxHashMap<usize, Vec<MmapMut>>,
    bytes: usize,
}

static SPARES: LazyLock<Mutex<Spares>> = LazyLock::new(Mutex::default);

/// Bytes on a cache line boundary, which hold zeros or whatever their last user left.
pub(crate) struct Block {
    storage: Storage,
    len: usize,
}

enum Storage {
    Heap(Vec<Line>),
    Mapped(MmapMut),
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; ALIGNMENT]);

impl Block {
    pub fn new(len: usize) -> Result<Self> {
        if len < MIN_MAPPED {
            return Ok(Self {
                storage: Storage::Heap(vec![Line([0; ALIGNMENT]); len.div_ceil(ALIGNMENT)]),
                len,
            });
        }
        let page = if len >= HUGE_PAGE / 2 { HUGE_PAGE } else { MIN_MAPPED };
        let size = len.checked_next_multiple_of(page).unwrap_or(len);
        let map = take_spare(size).map_or_else(|| map(size), Ok).map_err(|error| {
            Error::new(format!("cannot get the {} MB of memory that the program needs: {error}", len >> 20))
                .help("use smaller inputs or batches")
        })?;
        Ok(Self { storage: Storage::Mapped(map), len })
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        match &mut self.storage {
            Storage::Heap(lines) => lines.as_mut_ptr().cast(),
            Storage::Mapped(map) => map.as_mut_ptr(),
        }
    }
}

fn take_spare(size: usize) -> Option<MmapMut> {
    let mut spares = SPARES.lock().unwrap_or_else(PoisonError::into_inner);
    let spare = spares.by_size.get_mut(&size)?.pop()?;
    spares.bytes -= size;
    Some(spare)
}

fn map(size: usize) -> std::io::Result<MmapMut> {
    let map = MmapMut::map_anon(size)?;
    // Only advice: a kernel without huge pages refuses it.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(lines) => &bytemuck::cast_slice(lines)[..self.len],
            Storage::Mapped(map) => &map[..self.len],
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Storage::Mapped(map) = std::mem::replace(&mut self.storage, Storage::Heap(Vec::new())) {
            let mut spares = SPARES.lock().unwrap_or_else(PoisonError::into_inner);
            if spares.bytes + map.len() > MAX_SPARE {
                *spares = Spares::default();
            }
            spares.bytes += map.len();
            spares.by_size.entry(map.len()).or_default().push(map);
        }
    }
}
