//! Emits sorts, top-k and scans.
//!
//! Every way of sorting finds the order of a line's positions, and leaves moving the elements to
//! [`Sorter::write_line`]. So each is written once, for any number and type of operands.

mod insertion;
mod merge;
mod network;
mod radix;
mod scan;
mod sorter;

pub use scan::scan;

use xlift_passes::ordering::{Method, Sort};

use crate::kernel::KernelCall;
use crate::kir::{Builder, Unit};
use sorter::Sorter;

pub fn sort(sort: &Sort, call: &KernelCall, b: &Builder, unit: &Unit) {
    let sorter = Sorter::new(sort, call, b);
    let (lo, hi) = (b.mul(call.lo, sort.lines_per_unit), b.mul(call.hi, sort.lines_per_unit));
    match sort.method {
        Method::Network => network::sort(&sorter, lo, hi, unit),
        Method::Insertion => b.each(lo, hi, 1, |line| insertion::sort(&sorter, line)),
        Method::Radix { digit_bits } => b.each(lo, hi, 1, |line| radix::sort(&sorter, line, digit_bits)),
        Method::Merge => b.each(lo, hi, 1, |line| merge::sort(&sorter, line)),
    }
}
