//! Memory that grows to what one descriptor needs, and is then reused.

use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use num_complex::Complex64;

/// As many workspaces as have been in use at once.
#[derive(Default)]
pub(crate) struct Workspaces(Mutex<Vec<Workspace>>);

impl Workspaces {
    pub fn with_one(&self, work: impl FnOnce(&mut Workspace)) {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut workspace = idle().pop().unwrap_or_default();
        work(&mut workspace);
        idle().push(workspace);
    }
}

#[derive(Default)]
pub(crate) struct Workspace {
    pub buffer: Buffer,
    /// For a copy of the operand, in a routine that also needs `buffer`.
    pub copy: Buffer,
    pub stack: Stack,
}

#[derive(Default)]
pub(crate) struct Buffer(Vec<Complex64>);

impl Buffer {
    /// Slices of these lengths, with stale contents.
    pub fn split<T: Pod, const N: usize>(&mut self, lengths: [usize; N]) -> [&mut [T]; N] {
        // Each part starts on a cache line, so that faer's vector loops need no peeling.
        const LINE: usize = 64;
        let padded = |len: usize| (len * size_of::<T>()).next_multiple_of(LINE);
        let needed = (lengths.into_iter().map(padded).sum::<usize>() + LINE) / size_of::<Complex64>();
        self.0.resize(needed.max(self.0.len()), Complex64::ZERO);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.0);
        let skipped = bytes.as_ptr().addr().wrapping_neg() % LINE;
        let mut rest = &mut bytes[skipped..];
        lengths.map(|len| {
            let part = rest.split_off_mut(..padded(len)).expect("the buffer was sized for all parts");
            &mut bytemuck::cast_slice_mut(part)[..len]
        })
    }
}

#[derive(Default)]
pub(crate) struct Stack(Option<MemBuffer>);

impl Stack {
    /// faer's scratch memory. A workspace serves one descriptor, so `size` is asked only once.
    pub fn get(&mut self, size: impl FnOnce() -> StackReq) -> &mut MemStack {
        MemStack::new(self.0.get_or_insert_with(|| MemBuffer::new(size())))
    }
}
