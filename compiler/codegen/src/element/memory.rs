//! Moves elements between their forms in memory and in registers.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Kind, Number};

use super::{integer, narrow_float};
use crate::kir::{Builder, Elem, Format, Mem, Ty, Value};

pub fn register(dtype: DType) -> Elem {
    let int = if dtype.bits() == 64 { Elem::I64 } else { Elem::I32 };
    if dtype.is_float() { int.float() } else { int }
}

/// The unsigned type of the same size in memory, as which elements move with no conversion.
pub fn storage(dtype: DType) -> DType {
    DType::integer(false, 8 * dtype.bytes() as u32).expect("complex numbers have been split")
}

/// A scalar with the given bits in memory.
pub fn constant(b: &Builder, dtype: DType, bits: u64) -> Value {
    let ty = register(dtype).x(1);
    match Number::from_bits(dtype, bits.into()) {
        _ if dtype.bits() >= 32 => b.from_bits(ty, bits),
        _ if dtype == DType::BF16 => b.from_bits(ty, bits << 16),
        _ if dtype == DType::Bool => b.constant(ty, -(bits as i64)),
        Number::Int(n) => b.constant(ty, n as i64),
        number => b.constant(ty, number.to_f64()),
    }
}

/// The scalar that a reduction with `op` starts from.
pub fn identity(b: &Builder, op: Binary, dtype: DType) -> Option<Value> {
    Some(constant(b, dtype, op.identity(dtype)?.to_bits(dtype) as u64))
}

/// Loads the first `count` of `lanes` elements.
pub fn load(b: &Builder, dtype: DType, address: Value, lanes: usize, count: usize) -> Value {
    loaded(b, dtype, b.load(mem(dtype, lanes).count(count), address))
}

/// What a [`mem`] access would read, but in the narrow lanes of `ty`.
pub fn load_narrow(b: &Builder, dtype: DType, address: Value, ty: Ty, is_invariant: bool) -> Value {
    let format = match dtype {
        _ if dtype.bytes() == ty.elem.bytes() => Format::Native,
        DType::I8 => Format::I8Pair,
        _ => Format::U8Pair,
    };
    let words = Mem { invariant: is_invariant, ..Mem::new(Elem::I32.x(ty.bytes() / 4)).format(format) };
    b.bitcast(b.load(words, address), ty.elem)
}

pub fn gather(b: &Builder, dtype: DType, base: Value, byte_offsets: Value) -> Value {
    loaded(b, dtype, b.gather(mem(dtype, byte_offsets.lanes()), base, byte_offsets))
}

/// Stores the first `count` lanes.
pub fn store(b: &Builder, dtype: DType, address: Value, value: Value, count: usize) {
    store_interleaved(b, dtype, address, &[value], count);
}

/// Stores the first lane of each vector, then the second and so on, `count` times. Narrow lanes are stored whole.
pub fn store_interleaved(b: &Builder, dtype: DType, address: Value, vectors: &[Value], count: usize) {
    let raw =
        |&x: &Value| if is_native(dtype) { integer::low_bits(b, dtype, x) } else { encode(b, dtype, x) };
    let (mut vectors, ty, size) = (vectors.iter().map(raw).collect_vec(), vectors[0].ty(), dtype.bytes());
    let (ways, lanes) = (vectors.len(), ty.lanes());
    let is_whole = count == lanes && lanes * size >= 16 && ty.bytes() / size <= Ty::MAX_LANES;
    if ty.elem.is_narrow() || (size < 4 && ways > 1 && is_whole) {
        // Short elements are picked straight from the low bytes of their lanes.
        vectors.iter_mut().for_each(|vector| *vector = b.bitcast(*vector, Elem::int_of(size)));
        for (k, vector) in b.interleave(&vectors, ty.elem.bytes() / size).into_iter().enumerate() {
            b.store(b.add(address, k * lanes * size), b.bitcast(vector, Elem::I32));
        }
        return;
    }
    for (start, vector) in (0..count * ways).step_by(lanes).zip(b.interleave(&vectors, 1)) {
        b.store_as(
            mem(dtype, lanes).count(lanes.min(count * ways - start)),
            b.add(address, start * size),
            vector,
        );
    }
}

/// The access that reads elements, for [`loaded`] to finish.
pub fn mem(dtype: DType, lanes: usize) -> Mem {
    let format = match (dtype, dtype.bytes()) {
        (DType::I8, _) => Format::I8,
        (DType::I16, _) => Format::I16,
        (_, 1) => Format::U8,
        (_, 2) => Format::U16,
        _ => return Mem::new(register(dtype).x(lanes)),
    };
    Mem::new(Elem::I32.x(lanes)).format(format)
}

/// The register form of what a [`mem`] access read.
pub fn loaded(b: &Builder, dtype: DType, raw: Value) -> Value {
    if is_native(dtype) { raw } else { decode(b, dtype, raw) }
}

/// The register form of an element's zero-extended bits.
pub fn decode(b: &Builder, dtype: DType, bits: Value) -> Value {
    match dtype.kind() {
        _ if dtype.bits() >= 32 => b.bitcast(bits, register(dtype)),
        Kind::Bool => b.gt(bits, 0),
        Kind::Signed => integer::wrap(b, dtype, bits),
        Kind::Float => narrow_float::decode(b, dtype, bits),
        _ => bits,
    }
}

/// An element's bits, zero-extended.
pub fn encode(b: &Builder, dtype: DType, x: Value) -> Value {
    match dtype.kind() {
        _ if dtype.bits() >= 32 => b.bitcast(x, x.elem().int()),
        Kind::Bool | Kind::Signed => b.and(x, (1 << dtype.bits()) - 1),
        Kind::Float => narrow_float::encode(b, dtype, x),
        _ => x,
    }
}

/// Whether a load or a store does all of the conversion.
fn is_native(dtype: DType) -> bool {
    dtype.bits() >= if dtype.is_integer() { 8 } else { 32 }
}
