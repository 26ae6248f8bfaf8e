//! Tensors next to pages that cannot be touched, so that a read outside one is a crash and not luck.
#![allow(unsafe_code)]

use memmap2::MmapMut;
use xlift_hlo::{Bytes, Tensor};

/// A multiple of every page size.
const FENCE: usize = 1 << 16;

/// A copy that ends at a fence, and so has no more than its elements' alignment, or else starts at one.
pub(crate) fn fenced(tensor: &Tensor, at_end: bool) -> Tensor {
    let len = tensor.bytes().len();
    let room = len.next_multiple_of(FENCE);
    let mut map = MmapMut::map_anon(room + 2 * FENCE).expect("there is memory");
    let start = FENCE + if at_end { room - len } else { 0 };
    map[start..start + len].copy_from_slice(tensor.bytes());
    for fence in [0, FENCE + room] {
        // SAFETY: these pages are the map's own, and only the range between them is handed out.
        let status = unsafe { libc::mprotect(map.as_mut_ptr().add(fence).cast(), FENCE, libc::PROT_NONE) };
        assert_eq!(status, 0);
    }
    Tensor::from_bytes(tensor.ty().clone(), Bytes::from_owner(map).slice(start..start + len))
        .expect("it is a copy")
}
