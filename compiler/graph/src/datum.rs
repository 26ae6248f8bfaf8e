//! What travels along an edge of a graph.
//!
//! `T` stands for a tensor: its data while a graph runs, an HLO value while it is lowered, and its type in the
//! key of a cache. All the rest of a datum is known at compile time.

use std::sync::Arc;

use xlift_hlo::{DType, Result, bail};

use crate::Shape;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum<T> {
    Tensor(T),
    List(Box<List<T>>),
    /// A handle to a variable.
    Resource(Arc<str>),
    /// A variable of TensorFlow 1, which any op that wants a tensor reads.
    Reference(Arc<str>),
    /// The contents of an optional. A control edge carries the empty one.
    Tuple(Vec<Datum<T>>),
    /// A string constant, which only serves as a message.
    Text(Arc<str>),
}

/// A TensorList or TensorArray, held in one buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct List<T> {
    pub dtype: DType,
    pub element: Shape,
    pub capacity: usize,
    /// The elements, stacked. `None` stands for zeros whose shape is not yet known.
    pub buffer: Option<T>,
    /// The length of a bounded stack, as an `I32` scalar. Any other list is as long as its capacity.
    pub length: Option<T>,
    /// Whether writing past the end makes the list longer.
    pub grows: bool,
}

impl<T> Datum<T> {
    pub const NOTHING: Self = Self::Tuple(Vec::new());

    /// Replaces each tensor, always in the same order.
    pub fn map<U>(&self, f: &mut impl FnMut(&T) -> U) -> Datum<U> {
        match self {
            Self::Tensor(x) => Datum::Tensor(f(x)),
            Self::List(list) => Datum::List(Box::new(List {
                dtype: list.dtype,
                element: list.element.clone(),
                capacity: list.capacity,
                buffer: list.buffer.as_ref().map(&mut *f),
                length: list.length.as_ref().map(f),
                grows: list.grows,
            })),
            Self::Resource(name) => Datum::Resource(name.clone()),
            Self::Reference(name) => Datum::Reference(name.clone()),
            Self::Tuple(items) => Datum::Tuple(items.iter().map(|item| item.map(f)).collect()),
            Self::Text(text) => Datum::Text(text.clone()),
        }
    }

    pub fn tensor(&self) -> Result<&T> {
        match self {
            Self::Tensor(x) => Ok(x),
            Self::List(_) => bail!("expected a numeric tensor, not a list"),
            Self::Resource(name) | Self::Reference(name) => {
                bail!("expected a numeric tensor, not a handle to the variable `{name}`")
            }
            Self::Tuple(_) => bail!("expected a numeric tensor, not an optional or a handle"),
            Self::Text(_) => bail!("expected a numeric tensor, not a string"),
        }
    }
}

/// The tensors in some data, in the order that [`Datum::map`] visits them.
pub fn tensors_of<T: Clone>(data: &[Datum<T>]) -> Vec<T> {
    let mut tensors = Vec::with_capacity(data.len());
    data.iter().for_each(|datum| drop(datum.map(&mut |x| tensors.push(x.clone()))));
    tensors
}
