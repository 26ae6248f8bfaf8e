//! Every lowering that this machine can run, against plain Rust.

#![allow(unsafe_code)]

mod arithmetic;
mod control;
mod lanes;
mod memory;

use super::{Isa, Jit};
use crate::kir::{Builder, Elem, Ty, Unit, Value};

const ELEMS: [Elem; 4] = [Elem::I32, Elem::I64, Elem::F32, Elem::F64];
const NARROW: [Ty; 4] = [Elem::I8.x(16), Elem::I8.x(64), Elem::I16.x(16), Elem::I16.x(32)];
const LANES: [usize; 4] = [1, 4, 8, 16];

/// A seeded stream of test data.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// The bits of a lane, often small or at an edge.
    fn lane(&mut self, elem: Elem) -> u64 {
        let edges = [0.0, -0.0, 0.5, -2.5, 1e-40, 6e-8, 65519.0, 65520.0, 3e9, 1e19, f64::INFINITY, f64::NAN];
        let bits = match (self.below(3), elem.is_float()) {
            (0, true) => float_bits(elem, self.pick(&edges)),
            (1, true) => float_bits(elem, (self.below(4001) as f64 - 2000.0) / 12.0),
            (0, false) => self.pick(&[0, 1, u64::MAX, elem.sign_bit(), elem.sign_bit() - 1]),
            (1, false) => (self.next() as i64 >> self.below(64)) as u64,
            _ => self.next(),
        };
        bits & elem.ones()
    }

    fn lanes(&mut self, ty: Ty) -> Vec<u64> {
        (0..ty.lanes()).map(|_| self.lane(ty.elem)).collect()
    }
}

fn float(elem: Elem, bits: u64) -> f64 {
    if elem == Elem::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn float_bits(elem: Elem, x: f64) -> u64 {
    if elem == Elem::F32 { (x as f32).to_bits().into() } else { x.to_bits() }
}

/// Compiles a function of `I64` parameters in every way, and gives `test` a way to call each that runs here.
fn for_each_isa(
    params: usize,
    body: impl Fn(&Builder, &[Value]),
    mut test: impl FnMut(&Isa, &dyn Fn(&[usize]) -> i64),
) {
    let build = || {
        let unit = Unit::new();
        (unit.function("test", &vec![Ty::I64; params], Some(Ty::I64), &body), unit)
    };
    let aarch64 = Isa::named(Some("aarch64-linux-gnu"), None).unwrap();
    super::compile(build().1, &|_| &aarch64, super::Tensors::Embedded).unwrap();
    for isa in Isa::all_on_host() {
        let (function, unit) = build();
        let jit = Jit::compile(unit, &isa).unwrap();
        // SAFETY: each test passes buffers that cover what its function touches.
        test(&isa, &|args| unsafe { jit.call(function, args) });
    }
}

/// Checks a function of values on random lanes. Where `expected` gives `None`, any lane will do.
fn check(
    what: impl std::fmt::Debug,
    (inputs, output): (&[Ty], Ty),
    body: impl Fn(&Builder, &[Value]) -> Value,
    draw: impl Fn(&mut Random) -> Vec<Vec<u64>>,
    expected: impl Fn(&[Vec<u64>], usize) -> Option<u64>,
) {
    let function = |b: &Builder, pointers: &[Value]| {
        let stored = |ty: Ty| if ty.elem.is_narrow() { Elem::I32.x(ty.bytes() / 4) } else { ty };
        let load = |(&ty, &pointer): (&Ty, &Value)| b.bitcast(b.load(stored(ty), pointer), ty.elem);
        let result = body(b, &inputs.iter().zip(pointers).map(load).collect::<Vec<_>>());
        b.store_as(stored(output), pointers[inputs.len()], b.bitcast(result, stored(output).elem));
    };
    for_each_isa(inputs.len() + 1, function, |isa, call| {
        let mut random = Random(1);
        for _ in 0..(128 / output.lanes()).max(4) {
            let lanes = draw(&mut random);
            let pack = |(ty, lanes): (&Ty, &Vec<u64>)| -> Vec<u8> {
                lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(ty.elem.bytes())).collect()
            };
            // No vector is aligned, as SSE needs those to be that an instruction reads straight from memory.
            let contents = inputs.iter().zip(&lanes).map(pack).chain([vec![0; output.bytes()]]);
            let mut buffers: Vec<_> = contents.map(|bytes| [vec![0; 8], bytes].concat()).collect();
            call(&buffers.iter_mut().map(|buffer| buffer[8..].as_mut_ptr() as usize).collect::<Vec<_>>());
            for (lane, bytes) in buffers[inputs.len()][8..].chunks(output.elem.bytes()).enumerate() {
                let Some(wanted) = expected(&lanes, lane).map(|bits| bits & output.elem.ones()) else {
                    continue;
                };
                let got = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let are_nan =
                    output.elem.is_float() && [got, wanted].iter().all(|&x| float(output.elem, x).is_nan());
                assert!(
                    got == wanted || are_nan,
                    "{what:?} of {inputs:?} on {isa:?}: lane {lane} is {got:x}, not {wanted:x}, for {lanes:x?}"
                );
            }
        }
    });
}

/// [`check`] on unconstrained inputs.
fn check_any(
    what: impl std::fmt::Debug,
    types: (&[Ty], Ty),
    body: impl Fn(&Builder, &[Value]) -> Value,
    expected: impl Fn(&[Vec<u64>], usize) -> Option<u64>,
) {
    check(what, types, body, |random| types.0.iter().map(|&ty| random.lanes(ty)).collect(), expected);
}

fn all_types() -> impl Iterator<Item = Ty> {
    itertools::iproduct!(ELEMS, LANES).map(|(elem, lanes)| elem.x(lanes))
}
