//! Elementwise steps.

use xlift_hlo::{Binary, DType, Direction, Op, Scalar, Unary};

use super::{Accuracy, Facts, Generator, Item};

const APPROXIMATE: Facts = Facts { accuracy: Accuracy::Ulps, ..Facts::ANY };

impl Generator<'_> {
    pub(super) fn unary(&mut self, x: Item) -> Option<Item> {
        use Unary::*;
        let (op, dtype, known) = (self.choose(Unary::ALL), self.ty(x).dtype, x.facts);
        let smooth = |limit: f64, slope: f64| {
            Facts { limit, grain: 0.0, ..known }
                .rounded(slope * known.error(), 4.0, dtype)
                .filter(|_| known.finite)
        };
        let facts = match op {
            _ if !dtype.real().is_float() => Facts::ANY,
            Imag if dtype == DType::F8E8M0FNU => Facts::ANY,
            Real | Imag => known,
            Neg => known.computed(),
            _ if dtype.is_complex() => return None,
            Abs => known.computed(),
            Tanh | Sin | Cos | Logistic | Erf if known.finite => smooth(1.0, 1.2)?,
            Exp | Expm1 if known.finite && known.limit < 9.0 => smooth(known.limit.exp(), known.limit.exp())?,
            IsFinite if known.is_comparable() => Facts::ANY,
            Ceil | Floor | RoundEven | RoundAway | Sign if known.is_comparable() => {
                Facts { limit: known.limit + 1.0, grain: 1.0, ..known.computed() }
            }
            Sqrt if known.is_exact() && dtype.bits() >= 32 => Facts::ANY,
            _ if known.is_exact() && dtype.bits() >= 16 => APPROXIMATE,
            _ => return None,
        };
        self.map(Scalar::Unary(op), &[x], facts)
    }

    pub(super) fn binary(&mut self, x: Item) -> Option<Item> {
        use Binary::*;
        let op = if self.chance(0.6) {
            self.choose(&[Add, Add, Sub, Mul, Mul, Max])
        } else {
            self.choose(Binary::ALL)
        };
        let y = self.operand(&self.ty(x))?;
        if self.chance(0.5) { self.combine(op, x, y) } else { self.combine(op, y, x) }
    }

    pub(super) fn combine(&mut self, op: Binary, x: Item, y: Item) -> Option<Item> {
        use Binary::*;
        let (dtype, both) = (self.ty(x).dtype, x.facts.or(y.facts)?);
        // Narrower floats may keep extra precision, and a product may be fused with its user.
        let rounds_once = both.is_exact() && dtype.real().bits() >= 32;
        let facts = match op {
            _ if !dtype.real().is_float() => Facts::ANY,
            Add | Sub => {
                let bounded = Facts { limit: x.facts.limit + y.facts.limit, ..both };
                match bounded.rounded(x.facts.error() + y.facts.error(), 1.0, dtype) {
                    Some(sum) if rounds_once => Facts { accuracy: Accuracy::Exact, ..sum },
                    None if rounds_once => Facts::ANY,
                    sum => sum?,
                }
            }
            // With no zero, a product that underflows in f32 is NaN.
            Mul if dtype == DType::F8E8M0FNU => return None,
            Mul => x
                .facts
                .product(y.facts, dtype)
                .or((both.is_exact() && dtype.is_float()).then_some(APPROXIMATE))?,
            Complex => both,
            Max | Min if dtype.is_float() && both.error().is_finite() || both.is_comparable() => {
                both.computed()
            }
            _ if dtype.is_complex() || !both.is_exact() => return None,
            Div | Rem if rounds_once => Facts::ANY,
            _ if dtype.bits() >= 16 => APPROXIMATE,
            _ => return None,
        };
        self.map(Scalar::Binary(op), &[x, y], facts)
    }

    pub(super) fn select(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let y = self.operand(&ty)?;
        let both = x.facts.or(y.facts)?;
        let condition = if both.is_comparable() && self.chance(0.7) {
            let total = ty.dtype.is_float() && both.accuracy == Accuracy::Bits && self.chance(0.3);
            let direction = self.choose(Direction::ALL);
            self.map(Scalar::Compare { direction, total }, &[x, y], Facts::ANY)?
        } else {
            self.operand(&ty.with_dtype(DType::Bool))?
        };
        if self.chance(0.25) { Some(condition) } else { self.map(Scalar::Select, &[condition, y, x], both) }
    }

    pub(super) fn convert(&mut self, x: Item) -> Option<Item> {
        if self.ty(x).dtype.is_float() && x.facts.is_exact() && self.chance(0.1) {
            let (exponent_bits, mantissa_bits) = (2 + self.below(10) as u32, 1 + self.below(24) as u32);
            return self.map(Scalar::ReducePrecision { exponent_bits, mantissa_bits }, &[x], Facts::ANY);
        }
        let dtype = self.dtype();
        let x = if self.chance(0.5) { self.tame(x)? } else { x };
        self.convert_to(x, dtype)
    }

    pub(super) fn convert_to(&mut self, x: Item, dtype: DType) -> Option<Item> {
        let known = x.facts;
        let facts = match known.rounded(known.error(), 1.0, dtype) {
            _ if !dtype.real().is_float() && !known.is_comparable() => return None,
            Some(facts) if known.is_exact() => Facts { accuracy: Accuracy::Exact, ..facts },
            None if known.is_exact() => Facts::ANY,
            facts => facts?,
        };
        self.map(Scalar::Convert(dtype), &[x], facts)
    }

    /// Brings a value into a small range, so that more ops suit it.
    pub(super) fn tame(&mut self, x: Item) -> Option<Item> {
        let dtype = self.ty(x).dtype;
        if x.facts.limit <= 8.0 && x.facts.finite || !x.facts.is_comparable() || dtype.bits() < 8 {
            return Some(x);
        }
        let integers = if dtype.is_integer() { x } else { self.convert_to(x, DType::I32)? };
        let low_bits = self.b.and(integers.value, self.b.scalar_like(integers.value, 7)).ok()?;
        let small = Item { value: low_bits, facts: Facts::integers(7.0) };
        if dtype.is_integer() { Some(small) } else { self.convert_to(small, dtype) }
    }

    pub(super) fn bitcast(&mut self, x: Item) -> Option<Item> {
        let dtype = self.dtype();
        let defined = x.facts.accuracy == Accuracy::Bits;
        let value = self.b.bitcast_convert(x.value, dtype).ok().filter(|_| defined)?;
        Some(Item { value, facts: Facts::ANY.for_type(dtype) })
    }

    fn map(&mut self, op: Scalar, operands: &[Item], facts: Facts) -> Option<Item> {
        self.add(Op::Map(op), operands, facts)
    }
}
