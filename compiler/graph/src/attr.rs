//! The attributes of nodes, and TensorFlow's element types and partly known shapes.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{DType, Dims, Error, Result, Tensor};

/// A `DataType` of TensorFlow, by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataType(pub i32);

/// Numbered from 1. The plain types come before the quantized ones that share their storage.
const DATA_TYPES: &[(&str, Option<DType>)] = &[
    ("FLOAT", Some(DType::F32)),
    ("DOUBLE", Some(DType::F64)),
    ("INT32", Some(DType::I32)),
    ("UINT8", Some(DType::U8)),
    ("INT16", Some(DType::I16)),
    ("INT8", Some(DType::I8)),
    ("STRING", None),
    ("COMPLEX64", Some(DType::C64)),
    ("INT64", Some(DType::I64)),
    ("BOOL", Some(DType::Bool)),
    ("QINT8", Some(DType::I8)),
    ("QUINT8", Some(DType::U8)),
    ("QINT32", Some(DType::I32)),
    ("BFLOAT16", Some(DType::BF16)),
    ("QINT16", Some(DType::I16)),
    ("QUINT16", None),
    ("UINT16", Some(DType::U16)),
    ("COMPLEX128", Some(DType::C128)),
    ("HALF", Some(DType::F16)),
    ("RESOURCE", None),
    ("VARIANT", None),
    ("UINT32", Some(DType::U32)),
    ("UINT64", Some(DType::U64)),
    ("FLOAT8_E5M2", Some(DType::F8E5M2)),
    ("FLOAT8_E4M3FN", Some(DType::F8E4M3FN)),
    ("FLOAT8_E4M3FNUZ", Some(DType::F8E4M3FNUZ)),
    ("FLOAT8_E4M3B11FNUZ", Some(DType::F8E4M3B11FNUZ)),
    ("FLOAT8_E5M2FNUZ", Some(DType::F8E5M2FNUZ)),
];

impl DataType {
    pub const STRING: Self = Self(7);
    pub const RESOURCE: Self = Self(20);
    pub const VARIANT: Self = Self(21);

    /// What a reference to a variable adds to the number of the variable's type.
    const REFERENCE: i32 = 100;

    /// Reads a name such as `DT_FLOAT`. A reference type counts as the type that it refers to.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.strip_prefix("DT_")?.trim_end_matches("_REF");
        Some(Self(DATA_TYPES.iter().position(|entry| entry.0 == name).map_or(0, |i| i as i32 + 1)))
    }

    fn entry(self) -> Option<&'static (&'static str, Option<DType>)> {
        DATA_TYPES.get(usize::try_from(self.0 % Self::REFERENCE - 1).ok()?)
    }

    pub fn numeric(self) -> Result<DType> {
        self.entry()
            .and_then(|entry| entry.1)
            .ok_or_else(|| Error::new(format!("cannot compute with {self}")))
    }
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        Self(DATA_TYPES.iter().position(|entry| entry.1 == Some(dtype)).map_or(0, |i| i as i32 + 1))
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DT_{}", self.entry().map_or("INVALID", |entry| entry.0))
    }
}

/// A shape whose rank, or any of whose sizes, may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(pub Option<Vec<Option<usize>>>);

impl Shape {
    /// A negative size is unknown.
    pub fn new(sizes: impl IntoIterator<Item = i64>) -> Self {
        Self(Some(sizes.into_iter().map(|size| size.try_into().ok()).collect()))
    }

    pub fn fixed(&self) -> Option<Dims> {
        self.0.as_ref()?.iter().copied().collect()
    }

    pub fn admits(&self, dims: &[usize]) -> bool {
        self.0.as_ref().is_none_or(|sizes| {
            sizes.len() == dims.len() && sizes.iter().zip(dims).all(|(a, b)| a.is_none_or(|a| a == *b))
        })
    }

    /// Fills what is unknown here from `other`.
    #[must_use]
    pub fn refined(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                Self(Some(a.iter().zip(b).map(|(a, b)| a.or(*b)).collect()))
            }
            (None, _) => other.clone(),
            _ => self.clone(),
        }
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        Self(Some(dims.iter().copied().map(Some).collect()))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(sizes) = &self.0 else { return f.write_str("*") };
        write!(
            f,
            "[{}]",
            sizes.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).join(", ")
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    Bytes(Vec<u8>),
    Int(i64),
    Float(f32),
    Bool(bool),
    Type(DataType),
    Shape(Shape),
    Tensor(Tensor),
    /// A tensor that repeats one scalar.
    Splat(Tensor, Dims),
    /// The elements of a tensor of strings.
    Strings(Vec<Vec<u8>>),
    /// The name of a function in the library.
    Func(String),
    List(Vec<Attr>),
    /// A value that no supported op reads.
    Unknown,
}

macro_rules! into_attr {
    ($($from:ty: |$x:ident| $attr:expr,)+) => {
        $(impl From<$from> for Attr { fn from($x: $from) -> Self { $attr } })+
    };
}

into_attr! {
    &str: |x| Attr::Bytes(x.into()),
    i64: |x| Attr::Int(x),
    f32: |x| Attr::Float(x),
    bool: |x| Attr::Bool(x),
    DType: |x| Attr::Type(x.into()),
    Shape: |x| Attr::Shape(x),
    Tensor: |x| Attr::Tensor(x),
}

impl<T: Into<Attr>, const N: usize> From<[T; N]> for Attr {
    fn from(items: [T; N]) -> Self {
        Self::List(items.map(Into::into).into())
    }
}

/// A Rust type that an attribute can be read as.
pub trait FromAttr<'a>: Sized {
    fn from_attr(attr: &'a Attr) -> Option<Self>;
}

macro_rules! from_attr {
    ($($to:ty: $variant:ident($x:ident) => $value:expr,)+) => {
        $(impl<'a> FromAttr<'a> for $to {
            fn from_attr(attr: &'a Attr) -> Option<Self> {
                if let Attr::$variant($x) = attr { $value } else { None }
            }
        })+
    };
}

/// The name that a function attribute holds.
#[derive(Clone, Copy)]
pub struct Callee<'a>(pub &'a str);

from_attr! {
    &'a [u8]: Bytes(x) => Some(x),
    &'a str: Bytes(x) => str::from_utf8(x).ok(),
    i64: Int(x) => Some(*x),
    usize: Int(x) => u32::try_from(*x).ok().map(|x| x as usize),
    f32: Float(x) => Some(*x),
    bool: Bool(x) => Some(*x),
    DataType: Type(x) => Some(*x),
    DType: Type(x) => x.numeric().ok(),
    Shape: Shape(x) => Some(x.clone()),
    Callee<'a>: Func(x) => Some(Callee(x)),
}

impl<'a> FromAttr<'a> for &'a Attr {
    fn from_attr(attr: &'a Attr) -> Option<Self> {
        Some(attr)
    }
}

impl<'a, T: FromAttr<'a>> FromAttr<'a> for Vec<T> {
    fn from_attr(attr: &'a Attr) -> Option<Self> {
        if let Attr::List(items) = attr { items.iter().map(T::from_attr).collect() } else { None }
    }
}

/// Named attributes, which are cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attrs(Arc<[(String, Attr)]>);

impl Attrs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.0.iter().map(|(name, attr)| (name.as_str(), attr))
    }

    /// `None` if the attribute is absent or of another kind.
    pub fn get<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Option<T> {
        T::from_attr(self.iter().find(|entry| entry.0 == name)?.1)
    }

    pub fn require<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.get(name).ok_or_else(|| match self.get::<&Attr>(name) {
            None => Error::new(format!("the attribute `{name}` is missing")),
            Some(Attr::Type(dtype)) => Error::new(format!("the attribute `{name}` cannot be {dtype}")),
            Some(_) => Error::new(format!("the attribute `{name}` has the wrong kind of value")),
        })
    }

    /// An attribute that files leave out when it has its default value.
    pub fn or<'a, T: FromAttr<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        if self.get::<&Attr>(name).is_some() { self.require(name) } else { Ok(default) }
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(true)
    }

    /// A copy in which one attribute is added or replaced.
    #[must_use]
    pub fn with(&self, name: &str, value: impl Into<Attr>) -> Self {
        let others = self.0.iter().filter(|entry| entry.0 != name).cloned();
        others.chain([(name.to_owned(), value.into())]).collect()
    }

    /// The functions that any of the attributes names.
    pub fn callees(&self) -> impl Iterator<Item = &str> {
        let items = self.iter().flat_map(|(_, attr)| match attr {
            Attr::List(items) => items.as_slice(),
            _ => std::slice::from_ref(attr),
        });
        items.filter_map(|attr| Some(Callee::from_attr(attr)?.0))
    }
}

impl<S: Into<String>> FromIterator<(S, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (S, Attr)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, attr)| (name.into(), attr)).collect())
    }
}

impl<const N: usize> From<[(&str, Attr); N]> for Attrs {
    fn from(entries: [(&str, Attr); N]) -> Self {
        entries.into_iter().collect()
    }
}
