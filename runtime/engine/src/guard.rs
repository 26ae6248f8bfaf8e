//! A checking mode in which each buffer lies against a page that may not be touched, so that generated code
//! which strays from a buffer dies at once. `XLIFT_GUARD` names the side, `before` or `after`.

#![allow(unsafe_code)]

use std::sync::LazyLock;

use memmap2::MmapMut;
use xlift_hlo::{Error, Result};

/// A multiple of the page size of every supported machine.
const FENCE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Guard {
    Before,
    After,
}

impl Guard {
    pub fn chosen() -> Result<Option<Self>> {
        static CHOICE: LazyLock<String> = LazyLock::new(|| std::env::var("XLIFT_GUARD").unwrap_or_default());
        match CHOICE.as_str() {
            "" => Ok(None),
            "before" => Ok(Some(Self::Before)),
            "after" => Ok(Some(Self::After)),
            other => {
                Err(Error::new(format!("XLIFT_GUARD is `{other}`")).help("set it to `before` or `after`"))
            }
        }
    }

    /// A mapping between two fences, and the offset in it of `len` bytes that touch one of them.
    pub fn map(self, len: usize) -> std::io::Result<(MmapMut, usize)> {
        let end = FENCE + len.next_multiple_of(FENCE);
        let mut map = MmapMut::map_anon(end + FENCE)?;
        for fence in [0, end] {
            // SAFETY: these are whole pages of a mapping that we own, and its user keeps to the bytes between them.
            if unsafe { libc::mprotect(map.as_mut_ptr().add(fence).cast(), FENCE, libc::PROT_NONE) } != 0 {
                return Err(std::io::Error::last_os_error());
            }
        }
        Ok((map, if let Self::Before = self { FENCE } else { end - len }))
    }
}
