//! MLIR types, and how they relate to the static tensor types of HLO.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{DType, Error, Result, Type, ensure};

use super::MAX_NESTING;

/// The most parts that one type may have. Aliases could otherwise double it with each line.
const MAX_PARTS: usize = 1 << 20;

/// A shared type.
#[derive(Clone, Debug)]
pub struct Ty(Arc<Measured>);

#[derive(Debug)]
struct Measured {
    kind: TyKind,
    parts: usize,
    leaves: usize,
    depth: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TyKind {
    /// `index` is `I64`.
    Scalar(DType),
    /// `dims` is `None` for an unranked tensor, and holds `None` for each unknown size.
    Tensor {
        element: Ty,
        dims: Option<Vec<Option<usize>>>,
    },
    Tuple(Vec<Ty>),
    Function {
        params: Vec<Ty>,
        results: Vec<Ty>,
    },
    Token,
    Quantized(Quantization),
    /// Any other type, as it is written.
    Opaque(String),
}

impl TyKind {
    pub(crate) fn of(ty: &Type) -> Result<Self> {
        let dims = Some(ty.dims.iter().copied().map(Some).collect());
        Ok(Self::Tensor { element: Ty::new(Self::Scalar(ty.dtype))?, dims })
    }
}

/// Integers that stand for `(stored - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub storage: DType,
    pub expressed: DType,
    /// The least and greatest stored value.
    pub range: (i128, i128),
    /// The dimension along which the scales and zero points vary. Without one, there is one of each.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
}

impl Ty {
    pub(crate) fn new(kind: TyKind) -> Result<Self> {
        let (first, second): (&[Self], &[Self]) = match &kind {
            TyKind::Tensor { element, .. } => (std::slice::from_ref(element), &[]),
            TyKind::Tuple(members) => (members, &[]),
            TyKind::Function { params, results } => (params, results),
            _ => (&[], &[]),
        };
        let inner = || first.iter().chain(second).map(|ty| &ty.0);
        let parts = 1 + inner().map(|ty| ty.parts).sum::<usize>();
        let depth = 1 + inner().map(|ty| ty.depth).max().unwrap_or(0);
        let leaves = if let TyKind::Tuple(_) = kind { inner().map(|ty| ty.leaves).sum() } else { 1 };
        ensure!(depth <= MAX_NESTING, "types nest more than {MAX_NESTING} deep");
        ensure!(parts <= MAX_PARTS, "a type has more than {MAX_PARTS} parts");
        Ok(Self(Arc::new(Measured { kind, parts, leaves, depth })))
    }

    pub fn kind(&self) -> &TyKind {
        &self.0.kind
    }

    /// The element type of a tensor. Any other type is its own.
    pub fn element(&self) -> &Self {
        if let TyKind::Tensor { element, .. } = self.kind() { element } else { self }
    }

    pub fn quantization(&self) -> Option<&Quantization> {
        if let TyKind::Quantized(quantization) = self.element().kind() { Some(quantization) } else { None }
    }

    /// How elements are stored. A token is an empty tensor of `Bool`.
    pub fn dtype(&self) -> Result<DType> {
        match self.element().kind() {
            TyKind::Scalar(dtype) => Ok(*dtype),
            TyKind::Quantized(quantization) => Ok(quantization.storage),
            TyKind::Token => Ok(DType::Bool),
            _ => Err(Error::new(format!("{self} is not a tensor of a supported element type"))),
        }
    }

    /// The sizes, or `None` if the rank is unknown.
    pub fn dims(&self) -> Option<&[Option<usize>]> {
        match self.kind() {
            TyKind::Tensor { dims, .. } => dims.as_deref(),
            TyKind::Token => Some(&[Some(0)]),
            _ => Some(&[]),
        }
    }

    pub fn is_static(&self) -> bool {
        self.dims().is_some_and(|dims| dims.iter().all(Option::is_some))
    }

    pub fn to_static(&self) -> Result<Type> {
        let dims = self.dims().and_then(|dims| dims.iter().copied().collect());
        let dims = dims.ok_or_else(|| Error::new(format!("the shape of {self} must be known")))?;
        let ty = Type { dtype: self.dtype()?, dims };
        ty.check_limits().map(|()| ty)
    }

    /// Whether a tensor of type `actual` is one of this type.
    pub fn accepts(&self, actual: &Type) -> bool {
        self.dtype().is_ok_and(|dtype| dtype == actual.dtype) && dims_accept(self.dims(), &actual.dims)
    }

    /// The number of tensors in a value of this type, once tuples are flattened.
    pub(crate) fn leaf_count(&self) -> usize {
        self.0.leaves
    }

    pub(crate) fn collect_leaves<'t>(&'t self, leaves: &mut impl Extend<&'t Self>) {
        match self.kind() {
            TyKind::Tuple(_) if self.leaf_count() == 0 => {}
            TyKind::Tuple(members) => members.iter().for_each(|member| member.collect_leaves(leaves)),
            _ => leaves.extend([self]),
        }
    }
}

impl PartialEq for Ty {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.kind == other.0.kind
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            TyKind::Scalar(dtype) => write!(f, "{dtype}"),
            TyKind::Tensor { element, dims } => write_tensor_type(f, dims.as_deref(), element),
            TyKind::Tuple(members) => write!(f, "tuple<{}>", members.iter().format(", ")),
            TyKind::Function { params, results } => {
                write!(f, "({}) -> ({})", params.iter().format(", "), results.iter().format(", "))
            }
            TyKind::Token => f.write_str("!stablehlo.token"),
            TyKind::Quantized(q) => write!(f, "!quant.uniform<{}:{}, …>", q.storage, q.expressed),
            TyKind::Opaque(text) => f.write_str(text),
        }
    }
}

pub(crate) fn dims_accept(declared: Option<&[Option<usize>]>, actual: &[usize]) -> bool {
    declared.is_none_or(|dims| {
        dims.len() == actual.len() && dims.iter().zip(actual).all(|(d, &size)| d.is_none_or(|d| d == size))
    })
}

pub(crate) fn write_tensor_type(
    f: &mut fmt::Formatter<'_>,
    dims: Option<&[Option<usize>]>,
    element: &dyn fmt::Display,
) -> fmt::Result {
    let Some(dims) = dims else { return write!(f, "tensor<*x{element}>") };
    let sizes = dims.iter().map(|size| size.map_or("?x".into(), |size| format!("{size}x")));
    write!(f, "tensor<{}{element}>", sizes.format(""))
}
