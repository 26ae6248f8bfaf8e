//! Attributes: the constant data on an op. Cloning one never copies a tensor or a nested list.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Elements, Ty};

pub type Integers = SmallVec<i64, 4>;

/// No list of dimensions or devices is longer, so a splat never expands to more.
const MAX_INTEGERS: usize = 1 << 16;

#[derive(Clone, Debug)]
pub enum Attribute<'a> {
    Unit,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Cow<'a, [u8]>),
    Symbol(Cow<'a, str>),
    /// The case of an enum, such as `LT`.
    Word(&'a str),
    Type(Ty),
    /// `array<i64: 1, 2>` or `[1, 2]`.
    Ints(Integers),
    Array(Arc<[Attribute<'a>]>),
    /// A dictionary, or the fields of a structure such as `#stablehlo.gather<…>`.
    Dictionary(Arc<Dictionary<'a>>),
    Elements(Arc<Elements>),
    /// A dense tensor of an opaque element type. It holds one string if it is a splat.
    Strings(Ty, Arc<[Cow<'a, [u8]>]>),
    /// A tensor whose data is stored apart, under a key. See [`Document::elements`](super::Document::elements).
    Resource(Ty, &'a str),
    Mesh(Arc<MeshSpec<'a>>),
    Sharding(Arc<ShardingSpec<'a>>),
    /// Any other attribute: `#name<body>`.
    Opaque {
        name: &'a str,
        body: &'a str,
    },
}

/// A Shardy mesh as it is written.
#[derive(Debug, Default)]
pub struct MeshSpec<'a> {
    pub axes: Vec<(Cow<'a, str>, i64)>,
    pub devices: Integers,
}

#[derive(Clone, Debug)]
pub struct AxisRef<'a> {
    pub name: Cow<'a, str>,
    /// For a sub-axis, the size of what precedes it, and its own.
    pub part: Option<(i64, i64)>,
}

impl<'a> MeshSpec<'a> {
    /// The name and size in a `#stablehlo.mesh_axis`.
    pub(crate) fn axis(fields: &Attribute<'a>) -> Option<(Cow<'a, str>, i64)> {
        Some((AxisRef::from_fields(fields)?.name, fields.as_dictionary()?.get("size")?.as_int()?))
    }
}

impl<'a> AxisRef<'a> {
    /// Reads a `#stablehlo.axis_ref`.
    pub(crate) fn from_fields(fields: &Attribute<'a>) -> Option<Self> {
        let fields = fields.as_dictionary()?;
        let part = fields.get("sub_axis_info").and_then(|part| part.as_ints()?.into_iter().collect_tuple());
        let name = match fields.get("name")? {
            &Attribute::Word(name) => name.into(),
            &Attribute::String(Cow::Borrowed(name)) => String::from_utf8_lossy(name),
            other => other.as_str()?.to_owned().into(),
        };
        Some(Self { name, part })
    }
}

/// A Shardy tensor sharding as it is written, less its hints for propagation.
#[derive(Debug)]
pub struct ShardingSpec<'a> {
    /// A symbol or a mesh.
    pub mesh: Attribute<'a>,
    /// The axes of each dimension, and whether it is open.
    pub dims: Vec<(Vec<AxisRef<'a>>, bool)>,
    pub unreduced: bool,
}

impl<'a> Attribute<'a> {
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(x) => Some(x),
            Self::Bool(x) => Some(x.into()),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(x) => Some(x),
            Self::Int(x) => Some(x as f64),
            _ => None,
        }
    }

    /// A unit attribute is true by being there.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Unit = self { Some(true) } else { self.as_int().map(|x| x != 0) }
    }

    /// The text of a string, a symbol or a word.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            Self::Symbol(name) => Some(name),
            Self::Word(word) => Some(word),
            _ => None,
        }
    }

    /// The integers of a list or a dense tensor, in row-major order. A list of lists is flattened.
    pub fn as_ints(&self) -> Option<Integers> {
        match self {
            Self::Ints(values) => Some(values.clone()),
            Self::Array(items) => {
                let mut values = Integers::new();
                for item in items.iter() {
                    match item {
                        Self::Ints(row) if values.len() < MAX_INTEGERS => values.extend(row),
                        _ => values.push(item.as_int()?),
                    }
                }
                Some(values)
            }
            Self::Elements(elements) if elements.ty.count() <= MAX_INTEGERS => {
                elements.to_tensor().to_integers().map(Integers::from_vec)
            }
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<Cow<'_, [Self]>> {
        match self {
            Self::Array(items) => Some(Cow::Borrowed(items)),
            Self::Ints(values) => Some(values.iter().map(|&x| Self::Int(x)).collect()),
            _ => None,
        }
    }

    pub fn as_dictionary(&self) -> Option<&Dictionary<'a>> {
        if let Self::Dictionary(dictionary) = self { Some(dictionary) } else { None }
    }

    /// How many bytes a clone copies, as opposed to sharing them.
    pub(crate) fn owned_bytes(&self) -> usize {
        match self {
            Self::Ints(values) => size_of_val(&values[..]),
            Self::String(Cow::Owned(bytes)) => bytes.len(),
            Self::Symbol(Cow::Owned(name)) => name.len(),
            _ => 0,
        }
    }

    pub fn as_type(&self) -> Option<&Ty> {
        if let Self::Type(ty) = self { Some(ty) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Dictionary<'a>(Vec<(&'a str, Attribute<'a>)>);

impl<'a> Dictionary<'a> {
    pub fn get(&self, name: &str) -> Option<&Attribute<'a>> {
        self.iter().find(|&(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &Attribute<'a>)> {
        self.0.iter().map(|(key, value)| (*key, value))
    }

    pub(crate) fn push(&mut self, name: &'a str, value: Attribute<'a>) {
        self.0.push((name, value));
    }
}

impl<'a> From<Dictionary<'a>> for Attribute<'a> {
    fn from(dictionary: Dictionary<'a>) -> Self {
        Self::Dictionary(dictionary.into())
    }
}

impl<'a> FromIterator<(&'a str, Attribute<'a>)> for Dictionary<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, Attribute<'a>)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}
