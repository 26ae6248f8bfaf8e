//! The machine's peak rate of arithmetic, measured with a generated loop of nothing but multiply-adds.
#![allow(unsafe_code)]

use std::time::Instant;

use xlift_codegen::Jit;
use xlift_codegen::kir::{Elem, Ty, Unit};
use xlift_hlo::Result;

use crate::Options;

/// Enough independent sums to hide the latency of a multiply-add, and few enough to stay in registers.
const SUMS: usize = 12;
const STEPS: usize = 2_000_000;
const ATTEMPTS: usize = 5;

/// The billions of `f32` operations a second that the threads of these options reach together.
pub fn peak_gflops(options: &Options) -> Result<f64> {
    let isa = options.isa()?;
    let vector = Elem::F32.x(isa.target().tile_bytes / 4).long();
    let unit = Unit::new();
    let function = unit.function("multiply_add_peak", &[Ty::I64], None, |b, params| {
        let slot = |i| b.index(params[0], i, vector.bytes());
        let start: Vec<_> = (0..=SUMS).map(|i| b.load(vector, slot(i))).collect();
        let x = start[SUMS];
        let sums = b.for_(0, STEPS, 1, &start[..SUMS], |_, sums| {
            sums.iter().map(|&sum| b.mul_add(sum, x, x)).collect()
        });
        sums.into_iter().enumerate().for_each(|(i, sum)| b.store(slot(i), sum));
    });
    let jit = Jit::compile(unit, &isa)?;
    let spin = || {
        let mut memory = vec![0.5f32; (SUMS + 1) * vector.lanes()];
        // SAFETY: the function takes one address, and touches the `SUMS + 1` vectors that `memory` holds there.
        unsafe { jit.call(function, &[memory.as_mut_ptr().expose_provenance()]) };
    };
    let threads = options.workers()?;
    let attempt = |_| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(spin)));
            spin();
        });
        (threads * STEPS * SUMS * vector.lanes() * 2) as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    Ok((0..ATTEMPTS).map(attempt).fold(0.0, f64::max))
}
