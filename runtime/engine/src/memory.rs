//! Memory for results and arenas. Large blocks are recycled, since fresh ones cost a page fault for each page.

use std::fmt::Display;
use std::sync::{LazyLock, Mutex, PoisonError};

use memmap2::MmapMut;
use rustc_hash::FxHashMap;
use xlift_hlo::{Bytes, Error, Result};

use crate::guard::Guard;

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
    /// With the offset of the bytes. They are aligned only as far as their length is.
    Guarded(MmapMut, usize),
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; ALIGNMENT]);

impl Block {
    pub fn new(len: usize) -> Result<Self> {
        let storage = match Guard::chosen()? {
            Some(guard) => guard.map(len).map(|(map, start)| Storage::Guarded(map, start)),
            None if len < MIN_MAPPED => {
                Ok(Storage::Heap(vec![Line([0; ALIGNMENT]); len.div_ceil(ALIGNMENT)]))
            }
            None => {
                let size = len.next_multiple_of(if len >= HUGE_PAGE { HUGE_PAGE } else { MIN_MAPPED });
                take_spare(size).map_or_else(|| map(size), Ok).map(Storage::Mapped)
            }
        };
        Ok(Self { storage: storage.map_err(|error| too_large(len, error))?, len })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut block = Self::new(bytes.len())?;
        block.as_mut().copy_from_slice(bytes);
        Ok(block)
    }

    /// Bytes that `fill` has to write in full. Large ones get huge pages, which are quicker to fault in.
    pub fn filled(len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Bytes> {
        let mut block = Self::new(len)?;
        fill(block.as_mut());
        Ok(Bytes::from_owner(block))
    }

    /// The block that holds these bytes if nothing else shares it, and otherwise a copy.
    pub fn take_over(mut bytes: Bytes) -> Result<Self> {
        match bytes.owner_mut() {
            Some(block) => Ok(std::mem::replace(block, Self { storage: Storage::Heap(Vec::new()), len: 0 })),
            None => Self::copy_of(&bytes),
        }
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.as_mut().as_mut_ptr()
    }

    fn as_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(lines) => &mut bytemuck::cast_slice_mut(lines)[..self.len],
            Storage::Mapped(map) => &mut map[..self.len],
            Storage::Guarded(map, start) => &mut map[*start..][..self.len],
        }
    }
}

/// The kernel grants each of several blocks that do not fit together, and then kills the process that fills them.
pub(crate) fn check_fits(bytes: usize) -> Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: `sysconf` only reads settings.
    static MACHINE: LazyLock<usize> = LazyLock::new(|| unsafe {
        (libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE)) as usize
    });
    if bytes <= *MACHINE {
        Ok(())
    } else {
        Err(too_large(bytes, format_args!("the machine has {} MB", *MACHINE >> 20)))
    }
}

fn too_large(bytes: usize, cause: impl Display) -> Error {
    Error::new(format!("cannot get the {} MB of memory that the program needs: {cause}", bytes >> 20))
        .help("use smaller inputs or batches")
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
            Storage::Guarded(map, start) => &map[*start..][..self.len],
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
