//! The op set. Each op means what the StableHLO op of the same name does, unless its comment says more.

use std::sync::Arc;

use itertools::Itertools;

use crate::{Collective, DType, Dims, HostCall, Manual, Region, Sharding, Tensor, Type};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(Tensor),
    Iota {
        ty: Type,
        dim: usize,
    },
    /// Applies a scalar op to operands of equal dimensions.
    Map(Scalar),

    /// Operand dimension `d` becomes result dimension `mapping[d]`, and is stretched if its size is 1.
    Broadcast {
        dims: Dims,
        mapping: Dims,
    },
    Reshape(Dims),
    /// Result dimension `d` is operand dimension `permutation[d]`.
    Transpose(Dims),
    Slice(Vec<SliceDim>),
    Reverse(Dims),
    /// Operands: the tensor and a scalar to pad with.
    Pad(Vec<PadDim>),
    Concatenate(usize),
    /// The same bytes as a wider or narrower type, which removes or adds a last dimension.
    Reinterpret(DType),

    /// Holds the sizes. Operands: the tensor and a scalar start, which is clamped, for each dimension.
    DynamicSlice(Dims),
    /// Operands: the tensor, the update and a scalar start, which is clamped, for each dimension.
    DynamicUpdateSlice,
    /// Operands: the tensor and the indices. Starts are clamped.
    Gather {
        dims: Box<IndexingDims>,
        slice_sizes: Dims,
    },
    /// Operands: n tensors, the indices and n updates. `combiner` takes n old and n new scalars.
    /// Updates apply in index order, and a window that is not wholly inside is dropped.
    Scatter {
        dims: Box<IndexingDims>,
        combiner: Region,
    },

    /// The operands may differ in element type. The sum is at least as wide as `dtype`, the result's.
    Dot {
        dims: Box<DotDims>,
        dtype: DType,
    },
    Convolution {
        dims: Box<ConvDims>,
        dtype: DType,
    },

    /// Operands: n tensors and n scalar starting values. `combiner` takes n totals and n new scalars.
    Reduce {
        dims: Dims,
        combiner: Region,
    },
    /// Operands as for `Reduce`. Padding holds the starting values.
    ReduceWindow {
        window: Vec<WindowDim>,
        combiner: Region,
    },
    /// Running totals along `dim`, each including its own element. Operands as for `Reduce`.
    /// In either direction, what has the lower index is on the combiner's left, as in a window.
    Scan {
        dim: usize,
        reverse: bool,
        combiner: Region,
    },
    /// Operands: the tensor, a source value for each window and a scalar starting value.
    SelectAndScatter {
        window: Vec<WindowDim>,
        select: Region,
        combiner: Region,
    },
    /// Always stable. `less` takes a left and a right scalar from each operand in turn.
    Sort {
        dim: usize,
        less: Region,
    },
    /// The largest values of the last dimension in total order, and their `I32` positions. Ties keep their order.
    TopK(usize),

    /// Both regions take the whole state, and `body` returns the next one.
    While {
        cond: Region,
        body: Region,
    },
    /// Operands: an `I32` index, then the arguments that every branch takes. Out of range picks the last branch.
    Case(Vec<Region>),
    Call(Region),
    /// An identity that no pass looks through.
    Barrier,
    /// Ends the run with this message unless the operand, a `Bool` scalar, is true.
    Assert(Arc<str>),
    /// Work that generated code hands back to its host.
    Host(Box<HostCall>),

    /// An identity whose result is laid out on a mesh in this way.
    Shard(Box<Sharding>),
    Manual(Box<Manual>),
    Collective(Box<Collective>),
    /// The number of the device that runs this copy of the program, as a `U32` scalar.
    DeviceId,
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Map(scalar) => scalar.name(),
            Self::Broadcast { .. } => "broadcast_in_dim",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Slice(_) => "slice",
            Self::Reverse(_) => "reverse",
            Self::Pad(_) => "pad",
            Self::Concatenate(_) => "concatenate",
            Self::Reinterpret(_) => "bitcast_convert",
            Self::DynamicSlice(_) => "dynamic_slice",
            Self::DynamicUpdateSlice => "dynamic_update_slice",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Dot { .. } => "dot_general",
            Self::Convolution { .. } => "convolution",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce_window",
            Self::Scan { .. } => "scan",
            Self::SelectAndScatter { .. } => "select_and_scatter",
            Self::Sort { .. } => "sort",
            Self::TopK(_) => "top_k",
            Self::While { .. } => "while",
            Self::Case(_) => "case",
            Self::Call(_) => "call",
            Self::Barrier => "optimization_barrier",
            Self::Assert(_) => "assert",
            Self::Host(call) => call.routine.name(),
            Self::Shard(_) => "sharding_constraint",
            Self::Manual(_) => "manual_computation",
            Self::Collective(collective) => collective.kind.name(),
            Self::DeviceId => "partition_id",
        }
    }

    /// Whether the op must run, in order, even if nothing uses its results.
    pub fn has_effects(&self) -> bool {
        match self {
            Self::Assert(_) => true,
            Self::Host(call) => call.routine.has_effects(),
            _ => self.regions().iter().any(|region| region.has_effects()),
        }
    }

    /// A window that reaches from each element to one end of its dimension makes running totals.
    /// `dims` are the operands', and `starts` the starting values, where they are constants.
    pub fn as_scan(&self, dims: &[usize], starts: impl Iterator<Item = Option<Tensor>>) -> Option<Self> {
        let Self::ReduceWindow { window, combiner } = self else { return None };
        let (dim, &w) =
            window.iter().enumerate().filter(|(_, w)| **w != WindowDim::UNIT).exactly_one().ok()?;
        let (reach, reverse) = (w.size as i64 - 1, w.low == 0);
        let (low, high) = if reverse { (0, reach) } else { (reach, 0) };
        if w != (WindowDim { size: w.size, low, high, ..WindowDim::UNIT }) || w.size < dims[dim] {
            return None;
        }
        // The padding repeats the starting value, which a scan takes only once.
        let starts: Vec<Tensor> = starts.collect::<Option<_>>()?;
        let repeated = crate::eval::evaluate_briefly(combiner, &[&starts[..], &starts].concat()).ok()?;
        (repeated == starts).then(|| Self::Scan { dim, reverse, combiner: combiner.clone() })
    }

    /// Whether the op's regions work on whole tensors, as opposed to the scalars of a combiner or comparator.
    pub fn is_control_flow(&self) -> bool {
        matches!(self, Self::While { .. } | Self::Case(_) | Self::Call(_) | Self::Manual(_))
    }
}

/// Lists an op's regions once, for both shared and mutable access.
macro_rules! regions {
    ($name:ident $(, $access:tt)?) => {
        impl Op {
            pub fn $name(&$($access)? self) -> smallvec::SmallVec<&$($access)? Region, 2> {
                match self {
                    Self::Scatter { combiner, .. }
                    | Self::Reduce { combiner, .. }
                    | Self::ReduceWindow { combiner, .. }
                    | Self::Scan { combiner, .. } => [combiner].into(),
                    Self::SelectAndScatter { select, combiner, .. } => [select, combiner].into(),
                    Self::Sort { less, .. } => [less].into(),
                    Self::While { cond, body } => [cond, body].into(),
                    Self::Case(branches) => branches.into_iter().collect(),
                    Self::Call(callee) => [callee].into(),
                    Self::Manual(manual) => [&$($access)? manual.body].into(),
                    Self::Collective(collective) => (&$($access)? collective.combiner).into_iter().collect(),
                    _ => Default::default(),
                }
            }
        }
    };
}

regions!(regions);
regions!(regions_mut, mut);

/// An op on single elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Unary(Unary),
    Binary(Binary),
    /// `total` orders floats as -NaN < -inf < … < -0 < +0 < … < inf < NaN.
    Compare {
        direction: Direction,
        total: bool,
    },
    Select,
    /// `a * b + c`, rounded once.
    Fma,
    Convert(DType),
    /// Between types of the same width.
    Bitcast(DType),
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
}

impl Scalar {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Fma => "fma",
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast_convert",
            Self::ReducePrecision { .. } => "reduce_precision",
        }
    }
}

/// Declares an enum together with each variant's spelling in StableHLO.
macro_rules! named {
    ($enum:ident { $($(#[$doc:meta])* $variant:ident $name:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum { $($(#[$doc])* $variant),+ }

        impl $enum {
            pub const ALL: &[$enum] = &[$(Self::$variant),+];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }
        }
    };
}

pub(crate) use named;

named!(Unary {
    Abs "abs", Neg "negate", Sign "sign", Not "not", Popcnt "popcnt", Clz "count_leading_zeros",
    Ceil "ceil", Floor "floor", RoundEven "round_nearest_even", RoundAway "round_nearest_afz",
    IsFinite "is_finite", Sqrt "sqrt", Rsqrt "rsqrt", Cbrt "cbrt",
    Exp "exponential", Exp2 "exp2", Expm1 "exponential_minus_one",
    Log "log", Log2 "log2", Log1p "log_plus_one", Logistic "logistic",
    Sin "sine", Cos "cosine", Tan "tan", Tanh "tanh", Erf "erf", Real "real", Imag "imag",
});

named!(Binary {
    Add "add", Sub "subtract", Mul "multiply", Div "divide", Rem "remainder",
    Max "maximum", Min "minimum", Pow "power", Atan2 "atan2", And "and", Or "or", Xor "xor",
    Shl "shift_left", ShrLogical "shift_right_logical", ShrArithmetic "shift_right_arithmetic",
    Complex "complex",
});

named!(Direction { Eq "EQ", Ne "NE", Lt "LT", Le "LE", Gt "GT", Ge "GE" });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

impl From<std::ops::Range<usize>> for SliceDim {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, limit: range.end, stride: 1 }
    }
}

/// Negative padding removes elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PadDim {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

impl PadDim {
    /// The size of a dimension after padding, which may be negative.
    pub fn apply(self, size: usize) -> i128 {
        let gaps = size.saturating_sub(1) as i128 * self.interior as i128;
        size as i128 + gaps + i128::from(self.low) + i128::from(self.high)
    }
}

/// How a window slides along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub size: usize,
    pub stride: usize,
    pub low: i64,
    pub high: i64,
    /// The distance between the operand's elements.
    pub base_dilation: usize,
    /// The distance between the window's elements.
    pub dilation: usize,
}

impl WindowDim {
    /// A window that leaves its dimension as it is.
    pub const UNIT: Self = Self { size: 1, stride: 1, low: 0, high: 0, base_dilation: 1, dilation: 1 };

    pub fn padding(self) -> PadDim {
        PadDim { low: self.low, high: self.high, interior: self.base_dilation - 1 }
    }

    /// How many windows fit along an operand dimension of this size.
    pub fn positions(self, size: usize) -> usize {
        let padded = self.padding().apply(size);
        let span = PadDim { interior: self.dilation - 1, ..PadDim::default() }.apply(self.size);
        let count = if padded <= 0 || padded < span { 0 } else { (padded - span) / self.stride as i128 + 1 };
        count.try_into().unwrap_or(usize::MAX)
    }
}

/// The dimension numbers of a gather or a scatter. The "windows" tensor is a gather's result, or a
/// scatter's updates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexingDims {
    /// Dimensions of the windows tensor that run inside one window: `offset_dims`, `update_window_dims`.
    pub window: Dims,
    /// Operand dimensions that a window lacks: `collapsed_slice_dims`, `inserted_window_dims`.
    pub collapsed: Dims,
    pub operand_batch: Dims,
    pub indices_batch: Dims,
    /// The operand dimension that each part of an index gives the start of.
    pub index_map: Dims,
    /// The dimension of the indices that holds those parts. If it is their rank, there is one part.
    pub index_vector: usize,
}

impl IndexingDims {
    /// The operand dimensions that correspond, in order, to `self.window`.
    pub fn operand_window(&self, operand_rank: usize) -> Dims {
        (0..operand_rank).filter(|d| !self.collapsed.contains(d) && !self.operand_batch.contains(d)).collect()
    }
}

/// A dot's result has the batch dimensions, then the left operand's free ones, then the right's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotDims {
    pub lhs_batch: Dims,
    pub rhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
}

impl DotDims {
    /// A product over one pair of dimensions, with no batch.
    pub fn contracting(lhs: usize, rhs: usize) -> Self {
        Self { lhs_contracting: [lhs][..].into(), rhs_contracting: [rhs][..].into(), ..Self::default() }
    }

    pub fn lhs_free(&self, rank: usize) -> Dims {
        (0..rank).filter(|d| !self.lhs_batch.contains(d) && !self.lhs_contracting.contains(d)).collect()
    }

    pub fn rhs_free(&self, rank: usize) -> Dims {
        (0..rank).filter(|d| !self.rhs_batch.contains(d) && !self.rhs_contracting.contains(d)).collect()
    }
}

/// The role of each dimension of a convolution's input, kernel or output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConvLayout {
    /// The batch, or a kernel's output features.
    pub batch: usize,
    /// The features, or a kernel's input features.
    pub feature: usize,
    pub spatial: Dims,
}

/// A reversed window is a `Reverse` of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvDims {
    pub input: ConvLayout,
    pub kernel: ConvLayout,
    pub output: ConvLayout,
    /// One for each spatial dimension, with the kernel's sizes.
    pub window: Vec<WindowDim>,
    pub feature_groups: usize,
    pub batch_groups: usize,
}
