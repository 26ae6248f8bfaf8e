//! Operations that work lane by lane.

use itertools::iproduct;
use xlift_hlo::{DType, Number};

use super::{ELEMS, NARROW, Random, all_types, check, check_any, float, float_bits};
use crate::kir::{BinaryOp, Cond, Elem, UnaryOp};

const INTEGER_OPS: [BinaryOp; 21] = {
    use BinaryOp::*;
    [
        Add, Sub, Mul, Div, Min, Max, UDiv, Rem, URem, UMin, UMax, And, AndNot, Or, Xor, Shl, UShr, SShr,
        SMulHigh, UMulHigh, DotPairs,
    ]
};

fn ops_of(elem: Elem) -> &'static [BinaryOp] {
    match elem {
        Elem::I32 => &INTEGER_OPS,
        Elem::I8 | Elem::I16 | Elem::I64 => &INTEGER_OPS[..20],
        Elem::F32 | Elem::F64 => &INTEGER_OPS[..6],
    }
}

pub fn binary(op: BinaryOp, elem: Elem, a: u64, b: u64) -> u64 {
    use BinaryOp::*;
    if elem.is_float() {
        let (x, y) = (float(elem, a), float(elem, b));
        return match op {
            Add => float_bits(elem, x + y),
            Sub => float_bits(elem, x - y),
            Mul => float_bits(elem, x * y),
            Div => float_bits(elem, x / y),
            Min if x < y => a,
            Max if x > y => a,
            _ => b,
        };
    }
    let (x, y) = (i128::from(elem.signed(a)), i128::from(elem.signed(b)));
    let half = |pair: u64, shift: u32| i128::from((pair >> shift) as i16);
    let result = match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => x % y,
        Min => x.min(y),
        Max => x.max(y),
        UDiv => (a / b).into(),
        URem => (a % b).into(),
        UMin => a.min(b).into(),
        UMax => a.max(b).into(),
        And => x & y,
        AndNot => x & !y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << b,
        UShr => (a >> b).into(),
        SShr => x >> b,
        SMulHigh => (x * y) >> elem.bits(),
        UMulHigh => ((u128::from(a) * u128::from(b)) >> elem.bits()) as i128,
        DotPairs => half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16),
        LookUp => unreachable!("shuffles test it"),
        MulHalves => i128::from(a as u32) * i128::from(b as u32),
    };
    result as u64 & elem.ones()
}

/// A second operand for which `op` is defined.
fn second_operand(random: &mut Random, op: BinaryOp, elem: Elem) -> u64 {
    match random.lane(elem) {
        bits if op.is_shift() => bits % elem.bits() as u64,
        bits if op.is_division() && !elem.is_float() && (bits == 0 || bits == elem.ones()) => 7,
        bits => bits,
    }
}

#[test]
fn binary_operations() {
    for ty in all_types().chain(NARROW) {
        for &op in ops_of(ty.elem) {
            // The second operand is also tried as a scalar, which shifts treat specially.
            for second in
                [ty, ty.scalar()].into_iter().take(1 + usize::from(op.is_shift() && !ty.elem.is_narrow()))
            {
                let draw = |random: &mut Random| {
                    vec![
                        random.lanes(ty),
                        (0..second.lanes()).map(|_| second_operand(random, op, ty.elem)).collect(),
                    ]
                };
                let expected =
                    |x: &[Vec<u64>], i| Some(binary(op, ty.elem, x[0][i], x[1][i % second.lanes()]));
                check(op, (&[ty, second], ty), |b, x| b.binary(op, x[0], x[1]), draw, expected);
            }
        }
    }
}

#[test]
fn binary_operations_with_constants() {
    let mut random = Random(2);
    for ty in iproduct!(ELEMS, [1, 8]).map(|(elem, lanes)| elem.x(lanes)).chain([NARROW[1], NARROW[2]]) {
        let elem = ty.elem;
        for &op in ops_of(elem) {
            for _ in 0..if op.is_division() { 12 } else { 4 } {
                let constant = second_operand(&mut random, op, elem);
                let expected = |x: &[Vec<u64>], i| Some(binary(op, elem, x[0][i], constant));
                check_any(
                    (op, constant),
                    (&[ty], ty),
                    |b, x| b.binary(op, x[0], b.from_bits(ty, constant)),
                    expected,
                );
            }
        }
    }
}

#[test]
fn unary_operations() {
    use UnaryOp::*;
    for ty in all_types().chain(NARROW) {
        let elem = ty.elem;
        let ops: &[_] =
            if elem.is_float() { &[Sqrt, Floor, Ceil, Trunc, Nearest] } else { &[Popcnt, Clz, Ctz] };
        for &op in ops.iter().chain(&[Neg, Abs]) {
            let expected = |a: u64| {
                let on_float = |f: fn(f64) -> f64| float_bits(elem, f(float(elem, a)));
                match op {
                    Neg if elem.is_float() => a ^ elem.sign_bit(),
                    Abs if elem.is_float() => a & !elem.sign_bit(),
                    Neg => a.wrapping_neg(),
                    Abs => elem.signed(a).unsigned_abs(),
                    Sqrt => on_float(f64::sqrt),
                    Floor => on_float(f64::floor),
                    Ceil => on_float(f64::ceil),
                    Trunc => on_float(f64::trunc),
                    Nearest => on_float(f64::round_ties_even),
                    Popcnt => a.count_ones().into(),
                    Clz => u64::from(a.leading_zeros()) + elem.bits() as u64 - 64,
                    _ => u64::from(a.trailing_zeros()).min(elem.bits() as u64),
                }
            };
            check_any(op, (&[ty], ty), |b, x| b.unary(op, x[0]), |x, i| Some(expected(x[0][i])));
        }
    }
}

#[test]
fn half_precision() {
    for ty in all_types().filter(|ty| ty.elem == Elem::F32) {
        let widened =
            |bits: u64| float_bits(Elem::F32, Number::from_bits(DType::F16, (bits & 0xffff).into()).to_f64());
        let rounded = |bits| Number::from(float(Elem::F32, bits)).to_bits(DType::F16) as u64;
        check_any(
            "from_half",
            (&[ty.int()], ty),
            |b, x| b.from_half(b.and(x[0], 0xffff)),
            |x, i| Some(widened(x[0][i])),
        );
        check_any(
            "to_half",
            (&[ty], ty),
            |b, x| b.from_half(b.to_half(x[0])),
            |x, i| Some(widened(rounded(x[0][i]))),
        );
    }
}

#[test]
fn fused_multiply_adds_in_all_signs() {
    for (ty, signs) in iproduct!(all_types().filter(|ty| ty.elem.is_float()), 0..8) {
        let is_negated = |operand: usize| signs >> operand & 1 == 1;
        let expected = |x: &[Vec<u64>], i: usize| {
            let [p, q, r] =
                [0, 1, 2].map(|k| float(ty.elem, x[k][i]) * if is_negated(k) { -1.0 } else { 1.0 });
            let single = (p as f32).mul_add(q as f32, r as f32).into();
            Some(float_bits(ty.elem, if ty.elem == Elem::F32 { single } else { p.mul_add(q, r) }))
        };
        let body = |b: &crate::kir::Builder, x: &[crate::kir::Value]| {
            let [p, q, r] = [0, 1, 2].map(|k| if is_negated(k) { b.neg(x[k]) } else { x[k] });
            b.fma(p, q, r)
        };
        check_any(("fma", signs), (&[ty; 3], ty), body, expected);
    }
}

#[test]
fn comparisons_as_masks_and_in_selects() {
    use Cond::*;
    for (ty, cond) in iproduct!(all_types().chain(NARROW), [Eq, Ne, Lt, Le, ULt, ULe]) {
        let elem = ty.elem;
        let order = |a: u64, b: u64| match cond {
            ULt | ULe => Some(a.cmp(&b)),
            _ if elem.is_float() => float(elem, a).partial_cmp(&float(elem, b)),
            _ => Some(elem.signed(a).cmp(&elem.signed(b))),
        };
        let holds = |x: &[Vec<u64>], i: usize| {
            order(x[0][i], x[1][i]).map_or(cond == Ne, |order| match cond {
                Eq => order.is_eq(),
                Ne => order.is_ne(),
                Lt | ULt => order.is_lt(),
                Le | ULe => order.is_le(),
            })
        };
        if elem.is_float() && matches!(cond, ULt | ULe) {
            continue;
        }
        let mask = |x: &[Vec<u64>], i| Some(u64::from(holds(x, i)).wrapping_neg());
        check_any(cond, (&[ty, ty], ty.int()), |b, x| b.compare(cond, x[0], x[1]), mask);
        let others = ELEMS.map(|elem| ty.with_elem(elem)).into_iter().filter(|ty| ty.lanes() % 7 == 1);
        for chosen in if elem.is_narrow() { vec![ty] } else { others.collect() } {
            let expected = |x: &[Vec<u64>], i| Some(x[if holds(x, i) { 2 } else { 3 }][i]);
            let types = (&[ty, ty, chosen, chosen][..], chosen);
            check_any(cond, types, |b, x| b.select(b.compare(cond, x[0], x[1]), x[2], x[3]), expected);
        }
    }
}

#[test]
fn conversions() {
    for (ty, to, signed) in iproduct!(all_types(), ELEMS, [true, false]) {
        let from = ty.elem;
        let expected = |bits: u64| {
            let integer = if signed { i128::from(from.signed(bits)) } else { bits.into() };
            let least = if signed { -(to.sign_bit() as f64) } else { 0.0 };
            let x = float(from, bits).trunc();
            match (from.is_float(), to) {
                (false, Elem::F32) => Some((integer as f32).to_bits().into()),
                (false, Elem::F64) => Some((integer as f64).to_bits()),
                (false, _) => Some(integer as u64),
                (true, Elem::F32 | Elem::F64) => Some(float_bits(to, float(from, bits))),
                (true, _) => {
                    (x >= least && x < least + 2.0 * to.sign_bit() as f64).then_some(x as i128 as u64)
                }
            }
        };
        let types = (&[ty][..], ty.with_elem(to));
        check_any((to, signed), types, |b, x| b.convert_as(signed, x[0], to), |x, i| expected(x[0][i]));
    }
}
