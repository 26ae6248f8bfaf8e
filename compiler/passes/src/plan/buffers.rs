//! The memory of one function's stored values: which share a buffer, and where each buffer lives.
//! Time is counted in tasks.

use xlift_hlo::{Func, Value, ValueMap};

use super::arena::{Lifetime, pack};
use super::{Place, Slot};
use crate::fusion::base;

/// Where a function leaves one of its results.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    /// Memory that nothing else uses meanwhile.
    Own(Place),
    /// The memory of this parameter, which the function may overwrite.
    Param(usize),
    Nowhere,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    Arena,
    /// A worker's scratch memory, a few rows at a time.
    Tile,
    At(Place),
}

pub(super) type BufferId = usize;

/// Memory that holds one value, or each of a chain of in-place updates.
struct Buffer {
    lifetime: Lifetime,
    home: Home,
    writable: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub from: BufferId,
    pub to: BufferId,
    pub bytes: usize,
}

pub(super) struct Buffers<'a> {
    func: &'a Func,
    all: Vec<Buffer>,
    of: ValueMap<BufferId>,
    last_use: ValueMap<Option<usize>>,
}

impl<'a> Buffers<'a> {
    /// Each parameter gets the buffer of its own number.
    pub fn new(
        func: &'a Func,
        last_use: ValueMap<Option<usize>>,
        params: &[Slot],
        results: &[Destination],
    ) -> Self {
        let mut buffers = Self { func, all: Vec::new(), of: ValueMap::new(func, usize::MAX), last_use };
        func.params().iter().zip(params).for_each(|(&param, &slot)| buffers.borrow(param, slot));
        for destination in results {
            if let &Destination::Param(position) = destination {
                buffers.all[position].writable = true;
            }
        }
        buffers
    }

    pub fn last_use(&self, value: Value) -> Option<usize> {
        self.last_use[value]
    }

    pub fn holding(&self, value: Value) -> BufferId {
        self.of[base(self.func, value)]
    }

    pub fn add(&mut self, bytes: usize, first: usize, last: usize, home: Home) -> BufferId {
        self.all.push(Buffer { lifetime: Lifetime { bytes, first, last }, home, writable: true });
        self.all.len() - 1
    }

    pub fn create(&mut self, value: Value, now: usize, home: Home) {
        self.of[value] =
            self.add(self.func.ty(value).bytes(), now, self.last_use[value].unwrap_or(now), home);
    }

    /// Records that a value is in someone else's memory, which may only be read.
    pub fn borrow(&mut self, value: Value, slot: Slot) {
        self.create(value, 0, Home::At(slot.into()));
        self.all[self.of[value]].writable = false;
    }

    /// Records that `part` is at `slot`, within `whole`. If that may be overwritten, returns the copy to make.
    pub fn view(&mut self, whole: Value, part: Value, slot: Slot, now: usize) -> Option<Transfer> {
        self.borrow(part, slot);
        self.all[self.holding(whole)].writable.then(|| self.update(part, part, now, false)).flatten()
    }

    /// Lets `new` live in the memory of `old`.
    pub fn share(&mut self, old: Value, new: Value) {
        self.of[new] = self.holding(old);
        let lifetime = &mut self.all[self.of[new]].lifetime;
        lifetime.last = lifetime.last.max(self.last_use[new].unwrap_or(0));
    }

    /// Gives `new` the memory of `old` if that is free to be overwritten, or else returns the copy to make.
    pub fn update(
        &mut self,
        old: Value,
        new: Value,
        now: usize,
        is_read_meanwhile: bool,
    ) -> Option<Transfer> {
        let from = self.holding(old);
        if self.all[from].writable && self.all[from].lifetime.last == now && !is_read_meanwhile {
            self.share(old, new);
            return None;
        }
        self.create(new, now, Home::Arena);
        Some(Transfer { from, to: self.of[new], bytes: self.func.ty(new).bytes() })
    }

    /// Has each result computed where it belongs if that can be done, and returns the copies that finish the job.
    pub fn deliver(&mut self, destinations: &[Destination], end: usize) -> Vec<Transfer> {
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for (&value, &destination) in self.func.results().iter().zip(destinations) {
            let (from, bytes) = (self.holding(value), self.func.ty(value).bytes());
            match destination {
                Destination::Nowhere => {}
                Destination::Own(place) if self.all[from].home == Home::Arena => {
                    self.all[from].home = Home::At(place)
                }
                Destination::Own(place) => {
                    early.push(Transfer { from, to: self.add(0, end, end, Home::At(place)), bytes })
                }
                Destination::Param(to) if from == to => {}
                // Another result may be about to overwrite this parameter.
                Destination::Param(to) if from < self.func.params().len() && self.all[from].writable => {
                    let aside = self.add(bytes, end, end, Home::Arena);
                    early.push(Transfer { from, to: aside, bytes });
                    late.push(Transfer { from: aside, to, bytes });
                }
                Destination::Param(to) => late.push(Transfer { from, to, bytes }),
            }
        }
        [early, late].concat()
    }

    /// Moves each buffer of the arena to the slot that `allocate` gives for its size.
    pub fn separate(&mut self, mut allocate: impl FnMut(usize) -> Slot) {
        for buffer in self.all.iter_mut().filter(|buffer| buffer.home == Home::Arena) {
            buffer.home = Home::At(allocate(buffer.lifetime.bytes).into());
        }
    }

    /// The place of each buffer that is not a tile, and the size of the arena.
    pub fn places(&self, arena: Slot) -> (Vec<Option<Place>>, usize) {
        let in_arena = |buffer: &Buffer| match buffer.home {
            Home::Arena => buffer.lifetime,
            _ => Lifetime { bytes: 0, ..buffer.lifetime },
        };
        let (offsets, bytes) = pack(&self.all.iter().map(in_arena).collect::<Vec<_>>());
        let place = |(buffer, offset): (&Buffer, usize)| match buffer.home {
            Home::Arena => Some(Place { slot: arena, offset }),
            Home::At(place) => Some(place),
            Home::Tile => None,
        };
        (self.all.iter().zip(offsets).map(place).collect(), bytes)
    }
}
