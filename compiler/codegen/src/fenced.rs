//! Memory for tests of generated code.

#![allow(unsafe_code)]

use memmap2::MmapMut;

/// Bytes that touch an unmapped page at one end, so that a stray access there faults.
pub struct Fenced {
    map: MmapMut,
    range: std::ops::Range<usize>,
}

impl Fenced {
    pub fn new(bytes: &[u8], at_end: bool) -> Self {
        const PAGE: usize = 1 << 16;
        unsafe extern "C" {
            fn mprotect(address: *mut u8, length: usize, protection: i32) -> i32;
        }
        let end = PAGE + bytes.len().next_multiple_of(PAGE);
        let mut map = MmapMut::map_anon(end + PAGE).unwrap();
        for fence in [0, end] {
            // SAFETY: the page is part of `map`, and nothing refers to it again.
            assert_eq!(unsafe { mprotect(map[fence..].as_mut_ptr(), PAGE, 0) }, 0);
        }
        let start = if at_end { end - bytes.len() } else { PAGE };
        map[start..][..bytes.len()].copy_from_slice(bytes);
        Self { map, range: start..start + bytes.len() }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.map[self.range.clone()]
    }
}
