//! What the lowering of one node works with: its inputs, its attributes and the builder.

use std::ops::Deref;
use std::sync::Arc;

use xlift_hlo::{
    Binary, DType, Dims, Error, Expr, Formula, Number, Op, Region, Result, Tensor, Value, Values, bail,
    ensure,
};

use super::Scope;
use crate::attr::FromAttr;
use crate::{Datum, Function, Node};

pub(crate) struct Call<'a> {
    pub scope: &'a Scope<'a>,
    pub node: &'a Node,
    pub inputs: &'a [Datum<Value>],
}

impl<'a> Deref for Call<'a> {
    type Target = Scope<'a>;

    fn deref(&self) -> &Scope<'a> {
        self.scope
    }
}

impl<'a> Call<'a> {
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attrs.require(name)
    }

    pub fn attr_or<T: FromAttr<'a>>(&self, name: &str, default: T) -> Result<T> {
        self.node.attrs.or(name, default)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.node.attrs.flag(name)
    }

    pub fn callee(&self, attr: &str) -> Result<&'a Function> {
        self.environment().library.callee(self.node, attr)
    }

    pub fn input(&self, i: usize) -> Result<&'a Datum<Value>> {
        let (op, count) = (&self.node.op, self.inputs.len());
        self.inputs.get(i).ok_or_else(|| Error::new(format!("{op} needs more inputs than its {count}")))
    }

    /// An input that is a tensor.
    pub fn arg(&self, i: usize) -> Result<Value> {
        match self.input(i)? {
            Datum::Reference(name) => self.read(name),
            datum => datum.tensor().copied(),
        }
    }

    /// The first inputs.
    pub fn args<const N: usize>(&self) -> Result<[Value; N]> {
        let values = self.arg_range(0..N)?;
        Ok(std::array::from_fn(|i| values[i]))
    }

    pub fn arg_range(&self, range: std::ops::Range<usize>) -> Result<Values> {
        range.map(|i| self.arg(i)).collect()
    }

    /// The first inputs, broadcast against each other.
    pub fn broadcast_args<const N: usize>(&self) -> Result<[Value; N]> {
        self.broadcast_together(self.args()?)
    }

    pub fn broadcast_together<const N: usize>(&self, mut values: [Value; N]) -> Result<[Value; N]> {
        let dims = values.iter().try_fold(Dims::new(), |dims, &x| broadcast_dims(&dims, &self.dims(x)))?;
        for x in &mut values {
            *x = self.broadcast_to(*x, &dims)?;
        }
        Ok(values)
    }

    /// Applies a formula to the first inputs, broadcast against each other.
    pub fn pointwise<const N: usize>(&self, f: impl FnOnce([Expr<'_>; N]) -> Expr<'_>) -> Result<Value> {
        self.formula(self.broadcast_args()?, f)
    }

    /// Applies a formula to scalars and tensors of one shape.
    pub fn formula<const N: usize>(
        &self,
        values: [Value; N],
        f: impl FnOnce([Expr<'_>; N]) -> Expr<'_>,
    ) -> Result<Value> {
        let formula = Formula::new(self);
        f(values.map(|value| formula.of(value))).finish()
    }

    /// Lowers another op of one result, with this node's attributes.
    pub fn apply(&self, op: &str, args: &[Value]) -> Result<Value> {
        let def = crate::ops::find(op).filter(|def| def.is_plain() && op != &*self.node.op);
        let Some(def) = def else { bail!("the op {op} cannot be fused") };
        let inputs: Vec<_> = args.iter().copied().map(Datum::Tensor).collect();
        def.lower(&Call { inputs: &inputs, ..*self })?[0].tensor().copied()
    }

    /// The name of the variable that an input stands for.
    pub fn variable(&self, i: usize) -> Result<&'a Arc<str>> {
        match self.input(i)? {
            Datum::Resource(name) | Datum::Reference(name) => Ok(name),
            _ => bail!("input {i} must be a variable"),
        }
    }

    /// The value of an input that decides a shape. It is clamped so that sums of a few cannot overflow.
    pub fn ints(&self, i: usize) -> Result<Vec<i64>> {
        const LIMIT: i64 = 1 << 56;
        let Some(values) = self.known(self.arg(i)?)?.to_integers() else {
            bail!("input {i} must hold integers")
        };
        Ok(values.into_iter().map(|x| x.clamp(-LIMIT, LIMIT)).collect())
    }

    pub fn int(&self, i: usize) -> Result<i64> {
        let &[x] = &self.ints(i)?[..] else { bail!("input {i} must be one integer") };
        Ok(x)
    }

    pub fn sizes(&self, i: usize) -> Result<Dims> {
        let values = self.ints(i)?;
        ensure!(values.iter().all(|&size| size >= 0), "the sizes {values:?} cannot be negative");
        let dims: Dims = values.into_iter().map(|size| size as usize).collect();
        xlift_hlo::Type::new(DType::I8, &dims).check_limits().map(|()| dims)
    }

    pub fn size(&self, i: usize) -> Result<usize> {
        let &[size] = &self.sizes(i)?[..] else { bail!("input {i} must be one size") };
        Ok(size)
    }

    /// The value of an integer scalar that a shape depends on. A negative one counts as zero.
    pub fn known_size(&self, size: Value) -> Result<usize> {
        Ok(self.known(size)?.get(0).to_f64() as usize)
    }

    /// An input that names one dimension of `x`.
    pub fn axis(&self, i: usize, x: Value) -> Result<usize> {
        axis_of(self.int(i)?, self.rank(x))
    }

    /// The dimensions of a tensor that must have this rank.
    pub fn shape<const N: usize>(&self, x: Value) -> Result<[usize; N]> {
        self.dims(x)[..]
            .try_into()
            .map_err(|_| Error::new(format!("{} must have {N} dimensions", self.ty(x))))
    }

    /// The number of the dimension that is `back` from the end, where 1 is the last.
    pub fn last(&self, x: Value, back: usize) -> Result<usize> {
        let too_few = || Error::new(format!("{} must have at least {back} dimensions", self.ty(x)));
        self.rank(x).checked_sub(back).ok_or_else(too_few)
    }

    /// A constant vector.
    pub fn vector<N: Into<Number> + Copy>(&self, dtype: DType, values: &[N]) -> Value {
        self.constant(Tensor::from_fn(xlift_hlo::Type::new(dtype, &[values.len()]), |i| values[i]))
    }

    pub fn flat(&self, x: Value) -> Result<Value> {
        self.reshape(x, &[self.ty(x).count()])
    }

    /// A vector with no elements, for a result that the op has but does not compute.
    pub fn empty_like(&self, x: Value) -> Result<Value> {
        self.full(&self.ty(x).with_dims(&[0]), 0)
    }

    /// Spreads a vector along one dimension of `like`.
    pub fn along(&self, vector: Value, dim: usize, like: Value) -> Result<Value> {
        self.broadcast(vector, &self.dims(like), &[dim])
    }

    /// Spreads a tensor that has the first dimensions of `like` along the others.
    pub fn along_leading(&self, x: Value, like: Value) -> Result<Value> {
        self.broadcast(x, &self.dims(like), &(0..self.rank(x)).collect::<Dims>())
    }

    /// The position of each element along one dimension.
    pub fn positions(&self, dtype: DType, dims: &[usize], dim: usize) -> Result<Value> {
        self.iota(xlift_hlo::Type::new(dtype, dims), dim)
    }

    /// `x` where the condition holds, and zero elsewhere.
    pub fn only_where(&self, condition: Value, x: Value) -> Result<Value> {
        self.select(condition, x, self.scalar_like(x, 0))
    }

    /// Widens half-precision floats, whose sums and special functions TensorFlow computes in `f32`.
    pub fn widened(&self, x: Value) -> Result<Value> {
        if self.dtype(x).is_float() && self.dtype(x).bits() < 32 {
            self.convert(x, DType::F32)
        } else {
            Ok(x)
        }
    }

    pub fn sum(&self, x: Value, dims: &[usize]) -> Result<Value> {
        self.convert(self.reduce(Binary::Add, self.widened(x)?, dims)?, self.dtype(x))
    }

    /// A loop inside one op. Its condition and its step can use no value but the state.
    pub fn repeat<const N: usize>(
        &self,
        state: [Value; N],
        proceed: impl Fn(&Call<'_>, [Value; N]) -> Result<Value>,
        step: impl Fn(&Call<'_>, [Value; N]) -> Result<[Value; N]>,
    ) -> Result<[Value; N]> {
        let region = |is_step: bool| -> Result<Region> {
            let scope = self.nested();
            scope.set_origin(&self.origin());
            let (c, state) = (Call { scope: &scope, ..*self }, state.map(|x| scope.varying(self.ty(x))));
            let results = if is_step { step(&c, state)?.into() } else { vec![proceed(&c, state)?] };
            Ok(scope.close(&results).func.into())
        };
        let finals = self.push(Op::While { cond: region(false)?, body: region(true)? }, &state)?;
        Ok(std::array::from_fn(|i| finals[i]))
    }

    /// Ends the run, as TensorFlow's kernel would, unless every element of `condition` is true.
    pub fn require(&self, condition: Value, problem: &str) -> Result<()> {
        let is_true = |known: Tensor| known.bytes().iter().all(|&byte| byte == 1);
        if !self.evaluate(condition).is_some_and(is_true) {
            let all = self.reduce(Binary::And, condition, &(0..self.rank(condition)).collect::<Dims>())?;
            self.set_origin(&self.node.place());
            self.push(Op::Assert(problem.into()), &[all])?;
            self.set_origin(&self.node.origin());
        }
        Ok(())
    }

    /// Whether each index is in `0..size`.
    pub fn is_below(&self, indices: Value, size: usize) -> Result<Value> {
        let is_narrow = self.dtype(indices) == DType::I32 && size <= i32::MAX as usize;
        let indices = if is_narrow { indices } else { self.convert(indices, DType::I64)? };
        self.formula([indices], |[i]| i.ge(0) & i.lt(size))
    }

    pub fn require_below(&self, indices: Value, size: usize, what: &str) -> Result<()> {
        self.require(self.is_below(indices, size)?, &format!("{what} is not in [0, {size})"))
    }
}

/// A dimension's number, counted from the end if it is negative.
pub(crate) fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    ensure!((-(rank as i64)..rank as i64).contains(&axis), "there is no axis {axis} among {rank} dimensions");
    Ok(axis.rem_euclid(rank as i64) as usize)
}

/// The shape that two shapes broadcast to, as in NumPy.
pub(crate) fn broadcast_dims(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut dims = Dims::from(long);
    for (size, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "the shapes {a:?} and {b:?} do not broadcast");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(dims)
}
