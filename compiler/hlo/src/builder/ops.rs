//! A method for each common op. Any other op goes through [`Builder::push`].

use crate::{
    Binary, Builder, DType, Dims, Direction, DotDims, Number, Op, PadDim, Region, Result, Scalar, SliceDim,
    Tensor, Type, Unary, Value, Values, ensure,
};

macro_rules! unary {
    ($($method:ident $op:ident),+) => {
        $(pub fn $method(&self, x: Value) -> Result<Value> { self.unary(Unary::$op, x) })+
    };
}

macro_rules! binary {
    ($via:ident $enum:ident: $($method:ident $op:ident),+) => {
        $(pub fn $method(&self, x: Value, y: Value) -> Result<Value> { self.$via($enum::$op, x, y) })+
    };
}

impl Builder {
    pub fn constant(&self, tensor: Tensor) -> Value {
        let ty = tensor.ty().clone();
        self.append(Op::Constant(tensor), &[], [ty])[0]
    }

    pub fn scalar(&self, dtype: DType, value: impl Into<Number>) -> Value {
        self.constant(Tensor::scalar(dtype, value))
    }

    /// A scalar of `x`'s element type.
    pub fn scalar_like(&self, x: Value, value: impl Into<Number>) -> Value {
        self.scalar(self.dtype(x), value)
    }

    pub fn full(&self, ty: &Type, value: impl Into<Number>) -> Result<Value> {
        self.broadcast_to(self.scalar(ty.dtype, value), &ty.dims)
    }

    pub fn iota(&self, ty: Type, dim: usize) -> Result<Value> {
        self.op(Op::Iota { ty, dim }, &[])
    }

    /// Applies a scalar op to each element. Scalar operands are broadcast to the others' dimensions.
    pub fn map(&self, op: Scalar, operands: &[Value]) -> Result<Value> {
        let dims = operands.iter().find(|&&x| self.rank(x) > 0).map(|&x| self.dims(x)).unwrap_or_default();
        let spread = |&x: &Value| if self.rank(x) == 0 { self.broadcast_to(x, &dims) } else { Ok(x) };
        self.op(Op::Map(op), &operands.iter().map(spread).collect::<Result<Values>>()?)
    }

    pub fn unary(&self, op: Unary, x: Value) -> Result<Value> {
        self.map(Scalar::Unary(op), &[x])
    }

    pub fn binary(&self, op: Binary, x: Value, y: Value) -> Result<Value> {
        self.map(Scalar::Binary(op), &[x, y])
    }

    pub fn compare(&self, direction: Direction, x: Value, y: Value) -> Result<Value> {
        self.map(Scalar::Compare { direction, total: false }, &[x, y])
    }

    unary!(abs Abs, neg Neg, sign Sign, not Not, floor Floor, sqrt Sqrt, rsqrt Rsqrt, exp Exp, expm1 Expm1);
    unary!(log Log, log1p Log1p, logistic Logistic, sin Sin, cos Cos, tanh Tanh, real Real, imag Imag);
    binary!(binary Binary: add Add, sub Sub, mul Mul, div Div, rem Rem, max Max, min Min, pow Pow);
    binary!(binary Binary: and And, or Or, xor Xor, shl Shl, shr ShrLogical, complex Complex);
    binary!(compare Direction: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn select(&self, condition: Value, on_true: Value, on_false: Value) -> Result<Value> {
        self.map(Scalar::Select, &[condition, on_true, on_false])
    }

    pub fn clamp(&self, low: Value, x: Value, high: Value) -> Result<Value> {
        self.min(self.max(x, low)?, high)
    }

    pub fn convert(&self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.map(Scalar::Convert(dtype), &[x]) }
    }

    /// Between types of the same width.
    pub fn bitcast(&self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.map(Scalar::Bitcast(dtype), &[x]) }
    }

    pub fn broadcast(&self, x: Value, dims: &[usize], mapping: &[usize]) -> Result<Value> {
        if self.func().dims(x) == dims && mapping.iter().copied().eq(0..dims.len()) {
            return Ok(x);
        }
        self.op(Op::Broadcast { dims: dims.into(), mapping: mapping.into() }, &[x])
    }

    /// Broadcasts as NumPy does, lining up the last dimensions.
    pub fn broadcast_to(&self, x: Value, dims: &[usize]) -> Result<Value> {
        ensure!(self.rank(x) <= dims.len(), "cannot broadcast {} to {dims:?}", self.ty(x));
        self.broadcast(x, dims, &(dims.len() - self.rank(x)..dims.len()).collect::<Dims>())
    }

    pub fn reshape(&self, x: Value, dims: &[usize]) -> Result<Value> {
        if self.func().dims(x) == dims { Ok(x) } else { self.op(Op::Reshape(dims.into()), &[x]) }
    }

    pub fn transpose(&self, x: Value, permutation: &[usize]) -> Result<Value> {
        let identity = permutation.iter().copied().eq(0..self.rank(x));
        if identity { Ok(x) } else { self.op(Op::Transpose(permutation.into()), &[x]) }
    }

    pub fn slice(&self, x: Value, ranges: impl IntoIterator<Item = impl Into<SliceDim>>) -> Result<Value> {
        self.op(Op::Slice(ranges.into_iter().map(Into::into).collect()), &[x])
    }

    /// Slices one dimension and keeps the others whole.
    pub fn slice_dim(&self, x: Value, dim: usize, range: impl Into<SliceDim>) -> Result<Value> {
        ensure!(dim < self.rank(x), "{} has no dimension {dim}", self.ty(x));
        let range = range.into();
        self.slice(
            x,
            self.dims(x).iter().enumerate().map(|(d, &size)| if d == dim { range } else { (0..size).into() }),
        )
    }

    pub fn reverse(&self, x: Value, dims: &[usize]) -> Result<Value> {
        if dims.is_empty() { Ok(x) } else { self.op(Op::Reverse(dims.into()), &[x]) }
    }

    pub fn pad(&self, x: Value, fill: Value, padding: impl IntoIterator<Item = PadDim>) -> Result<Value> {
        self.op(Op::Pad(padding.into_iter().collect()), &[x, fill])
    }

    /// Pads the ends of one dimension.
    pub fn pad_dim(&self, x: Value, fill: Value, dim: usize, low: i64, high: i64) -> Result<Value> {
        let ends = PadDim { low, high, interior: 0 };
        self.pad(x, fill, (0..self.rank(x)).map(|d| if d == dim { ends } else { PadDim::default() }))
    }

    pub fn concatenate(&self, parts: &[Value], dim: usize) -> Result<Value> {
        self.op(Op::Concatenate(dim), parts)
    }

    pub fn dynamic_slice(&self, x: Value, starts: &[Value], sizes: &[usize]) -> Result<Value> {
        self.op(Op::DynamicSlice(sizes.into()), &[&[x], starts].concat())
    }

    pub fn dynamic_update_slice(&self, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
        self.op(Op::DynamicUpdateSlice, &[&[x, update], starts].concat())
    }

    /// A dot whose result has the left operand's element type.
    pub fn dot(&self, lhs: Value, rhs: Value, dims: DotDims) -> Result<Value> {
        self.op(Op::Dot { dims: dims.into(), dtype: self.dtype(lhs) }, &[lhs, rhs])
    }

    /// The region that applies `op` to two scalars.
    pub fn combiner(&self, op: Binary, dtype: DType) -> Result<Region> {
        self.region([Type::scalar(dtype), Type::scalar(dtype)], |b, args| {
            Ok([b.binary(op, args[0], args[1])?])
        })
    }

    /// Reduces with an op that has an [identity](Binary::identity), starting from it.
    pub fn reduce(&self, op: Binary, x: Value, dims: &[usize]) -> Result<Value> {
        let dtype = self.dtype(x);
        let Some(identity) = op.identity(dtype) else {
            crate::bail!("cannot reduce {dtype} with {}", op.name())
        };
        let reduce = Op::Reduce { dims: dims.into(), combiner: self.combiner(op, dtype)? };
        self.op(reduce, &[x, self.scalar(dtype, identity)])
    }

    pub fn while_loop<R: AsRef<[Value]>>(
        &self,
        state: &[Value],
        cond: impl FnOnce(&Self, &[Value]) -> Result<Value>,
        body: impl FnOnce(&Self, &[Value]) -> Result<R>,
    ) -> Result<Values> {
        let types = || state.iter().map(|&x| self.ty(x));
        let cond = self.region(types(), |b, state| Ok([cond(b, state)?]))?;
        self.push(Op::While { cond, body: self.region(types(), body)? }, state)
    }
}

impl Binary {
    /// The value that a reduction with this op starts from, if the op is associative and commutative.
    pub fn identity(self, dtype: DType) -> Option<Number> {
        let extreme = |sign: f64| match dtype.float_format() {
            _ if dtype.is_complex() => Number::Complex(num_complex::Complex::new(sign, sign) * f64::INFINITY),
            Some(format) if format.specials == crate::Specials::Ieee => Number::Float(sign * f64::INFINITY),
            Some(format) if format.specials == crate::Specials::PowersOfTwo && sign < 0.0 => {
                format.decode(0).into()
            }
            Some(format) => Number::Float(sign * format.max_finite()),
            None => Number::Int(if sign < 0.0 { dtype.integer_range().0 } else { dtype.integer_range().1 }),
        };
        Some(match self {
            Self::Add | Self::Or | Self::Xor => Number::Int(0),
            Self::Mul => Number::Int(1),
            Self::And => Number::Int(-1),
            Self::Max => extreme(-1.0),
            Self::Min => extreme(1.0),
            _ => return None,
        })
    }
}
