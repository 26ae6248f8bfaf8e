//! Tensors in memory: immutable, row-major, little-endian and cheap to clone.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;
use num_complex::{Complex32, Complex64};

use crate::{DType, Error, Kind, Result, Type, ensure};

const CACHE_LINE: usize = 64;

/// A shared range of bytes that something else owns: a vector, a mapped file, another library.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn Storage>,
    range: Range<usize>,
}

/// The owner of some [`Bytes`].
pub trait Storage: Any + Send + Sync {
    fn bytes(&self) -> &[u8];

    /// Gives up the memory of a range, if its contents can be loaded again when they are next read.
    fn release(&self, _range: Range<usize>) {}
}

impl<T: AsRef<[u8]> + Any + Send + Sync> Storage for T {
    fn bytes(&self) -> &[u8] {
        self.as_ref()
    }
}

impl Bytes {
    pub fn from_owner(owner: impl Storage) -> Self {
        Self { range: 0..owner.bytes().len(), owner: Arc::new(owner) }
    }

    /// The owner, if it is a `T`, these are all of its bytes, and nothing else shares them.
    pub fn owner_mut<T: Storage>(&mut self) -> Option<&mut T> {
        let owner = Arc::get_mut(&mut self.owner).filter(|owner| owner.bytes().len() == self.range.len())?;
        (owner as &mut dyn Any).downcast_mut()
    }

    /// Says that these bytes will not be read again soon.
    pub fn release(&self) {
        self.owner.release(self.range.clone());
    }

    /// `len` bytes on a cache line boundary, which start as zeros and are then given to `fill`.
    pub fn build(len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        Self::align(vec![0; len + CACHE_LINE - 1], fill)
    }

    /// Like [`Self::build`], for a length that a file gives, which may be more than there is memory for.
    pub fn try_build(len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        match bytemuck::allocation::try_zeroed_vec(len.saturating_add(CACHE_LINE - 1)) {
            Ok(storage) => Ok(Self::align(storage, fill)),
            Err(()) => Err(Error::new(format!("cannot get {} MB of memory", len >> 20))
                .help("check the shapes, or process the data in batches")),
        }
    }

    fn align(mut storage: Vec<u8>, fill: impl FnOnce(&mut [u8])) -> Self {
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let range = start..start + storage.len() - (CACHE_LINE - 1);
        fill(&mut storage[range.clone()]);
        Self::from_owner(storage).slice(range)
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        Self::build(bytes.len(), |storage| storage.copy_from_slice(bytes))
    }

    /// The whole of slices that follow each other in one owner, or `None` if they do not.
    pub fn join<'a>(mut parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let first = parts.next()?.clone();
        parts.try_fold(first, |mut whole, part| {
            let follows = Arc::ptr_eq(&whole.owner, &part.owner) && whole.range.end == part.range.start;
            whole.range.end = part.range.end;
            follows.then_some(whole)
        })
    }

    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.range.len());
        Self {
            owner: self.owner.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner.bytes()[self.range.clone()]
    }
}

/// A Rust type with the memory layout of a [`DType`].
pub trait Element: Pod {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident),+) => { $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })+ };
}

elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);
elements!(half::bf16: BF16, half::f16: F16, f32: F32, f64: F64, Complex32: C64, Complex64: C128);

/// The exact value of an element of any type. `Bool` is an `Int`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    Float(f64),
    Complex(Complex64),
}

impl Number {
    /// The real part, rounded if it is a large integer.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(x) => x as f64,
            Self::Float(x) => x,
            Self::Complex(x) => x.re,
        }
    }

    pub fn to_complex(self) -> Complex64 {
        if let Self::Complex(x) = self { x } else { self.to_f64().into() }
    }

    pub fn from_bits(dtype: DType, bits: u128) -> Self {
        let unused = 128 - dtype.bits();
        match (dtype, dtype.float_format()) {
            (DType::F32, _) => Self::Float(f32::from_bits(bits as u32).into()),
            (DType::F64, _) => Self::Float(f64::from_bits(bits as u64)),
            (_, Some(format)) => Self::Float(format.decode(bits as u64)),
            (DType::C64 | DType::C128, _) => {
                let part = |bits| Self::from_bits(dtype.real(), bits).to_f64();
                Self::Complex(Complex64::new(part(bits), part(bits >> dtype.real().bits())))
            }
            _ if dtype.is_signed() => Self::Int((bits as i128) << unused >> unused),
            _ => Self::Int((bits << unused >> unused) as i128),
        }
    }

    /// The bits of this number after `convert` to `dtype`.
    pub fn to_bits(self, dtype: DType) -> u128 {
        match (dtype.kind(), self) {
            (Kind::Bool, _) => (self.to_f64() != 0.0).into(),
            (Kind::Signed | Kind::Unsigned, _) => {
                let (min, max) = dtype.integer_range();
                let x = if let Self::Int(x) = self { x } else { (self.to_f64() as i128).clamp(min, max) };
                x as u128 & ((1 << dtype.bits()) - 1)
            }
            (Kind::Float, Self::Int(x)) if dtype != DType::F64 => Self::Float(round_to_odd(x)).to_bits(dtype),
            (Kind::Float, _) => match dtype {
                DType::F32 => (self.to_f64() as f32).to_bits().into(),
                DType::F64 => self.to_f64().to_bits().into(),
                _ => dtype.float_format().map_or(0, |format| format.encode(self.to_f64()).into()),
            },
            (Kind::Complex, _) => {
                let imaginary = Self::Float(self.to_complex().im).to_bits(dtype.real());
                self.to_bits(dtype.real()) | imaginary << dtype.real().bits()
            }
        }
    }
}

/// Keeps 53 bits and marks any loss in the last, so that rounding again is as good as rounding once.
fn round_to_odd(x: i128) -> f64 {
    let magnitude = x.unsigned_abs();
    let lost = magnitude.bit_width().saturating_sub(f64::MANTISSA_DIGITS);
    let sticky = u128::from(magnitude & ((1 << lost) - 1) != 0);
    (((magnitude >> lost | sticky) << lost) as f64).copysign(x as f64)
}

macro_rules! numbers {
    ($($rust:ty: $variant:ident $wide:ty),+) => {
        $(impl From<$rust> for Number {
            fn from(x: $rust) -> Self { Self::$variant(x as $wide) }
        })+
    };
}

numbers!(bool: Int i128, i32: Int i128, u32: Int i128, i64: Int i128, u64: Int i128, usize: Int i128);
numbers!(i128: Int i128, f32: Float f64, f64: Float f64, Complex64: Complex Complex64);

/// A typed array. Tensors compare by their bits.
#[derive(Clone)]
pub struct Tensor {
    ty: Type,
    data: Bytes,
}

impl Tensor {
    /// Shares `data`, or copies it if it is not aligned for the element type.
    pub fn from_bytes(ty: Type, data: Bytes) -> Result<Self> {
        ty.check_limits()?;
        ensure!(data.len() == ty.bytes(), "{ty} takes {} bytes, but {} were given", ty.bytes(), data.len());
        let aligned = data.as_ptr().addr().is_multiple_of(ty.dtype.real().bytes());
        let data =
            if aligned { data } else { Bytes::try_build(data.len(), |copy| copy.copy_from_slice(&data))? };
        Ok(Self { ty, data })
    }

    pub fn into_bytes(self) -> Bytes {
        self.data
    }

    pub fn from_slice<T: Element>(dims: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(Type::new(T::DTYPE, dims), Bytes::copy_of(bytemuck::cast_slice(values)))
    }

    /// Makes each element's bits from its row-major position.
    pub fn from_bits(ty: Type, mut bits: impl FnMut(usize) -> u128) -> Self {
        let size = ty.dtype.bytes();
        let data = Bytes::build(ty.bytes(), |storage| {
            for (i, element) in storage.chunks_exact_mut(size).enumerate() {
                element.copy_from_slice(&bits(i).to_le_bytes()[..size]);
            }
        });
        Self { ty, data }
    }

    /// Makes each element from its row-major position, converting it to the element type.
    pub fn from_fn<N: Into<Number>>(ty: Type, mut element: impl FnMut(usize) -> N) -> Self {
        let dtype = ty.dtype;
        Self::from_bits(ty, |i| element(i).into().to_bits(dtype))
    }

    /// A tensor that starts with these bytes, and repeats their last element to its end.
    pub fn repeating(ty: Type, start: &[u8]) -> Result<Self> {
        ty.check_limits()?;
        let size = ty.dtype.bytes();
        let fits =
            start.len() >= size && start.len().is_multiple_of(size) && start.len() <= ty.bytes().max(size);
        ensure!(fits, "{ty} cannot hold {} values", start.len() / size);
        let data = Bytes::try_build(ty.bytes(), |bytes| {
            let (first, mut filled) = (start.len() - size, start.len().min(bytes.len()));
            bytes[..filled].copy_from_slice(&start[..filled]);
            while filled < bytes.len() {
                let more = (filled - first).min(bytes.len() - filled);
                bytes.copy_within(first..first + more, filled);
                filled += more;
            }
        })?;
        Ok(Self { ty, data })
    }

    pub fn scalar(dtype: DType, value: impl Into<Number>) -> Self {
        let value = value.into();
        Self::from_fn(Type::scalar(dtype), |_| value)
    }

    pub fn zeros(ty: Type) -> Self {
        Self { data: Bytes::build(ty.bytes(), |_| {}), ty }
    }

    /// Like [`Self::zeros`], for a type that a file gives, which may be more than there is memory for.
    pub fn try_zeros(ty: Type) -> Result<Self> {
        ty.check_limits()?;
        Ok(Self { data: Bytes::try_build(ty.bytes(), |_| {})?, ty })
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.ty.dims
    }

    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        Ok(bytemuck::cast_slice(&self.data))
    }

    /// The same bytes under another type of the same size.
    pub fn reinterpret(&self, ty: Type) -> Result<Self> {
        Self::from_bytes(ty, self.data.clone())
    }

    /// Restores the form that [`DType`] promises for elements narrower than a byte, in bytes from elsewhere.
    #[must_use]
    pub fn canonical(self) -> Self {
        let (dtype, bytes) = (self.dtype(), &self.data);
        if dtype.bits() >= 8 || bytes.iter().fold(0, |all, byte| all | byte) >> dtype.bits() == 0 {
            return self;
        }
        Self::from_fn(self.ty.clone(), |i| match dtype {
            DType::Bool => Number::from(bytes[i] != 0),
            _ => Number::from_bits(dtype, (bytes[i] & ((1 << dtype.bits()) - 1)).into()),
        })
    }

    /// The bits of the element at a row-major position.
    pub fn bits(&self, i: usize) -> u128 {
        let size = self.dtype().bytes();
        let mut wide = [0; 16];
        wide[..size].copy_from_slice(&self.data[i * size..][..size]);
        u128::from_le_bytes(wide)
    }

    pub fn get(&self, i: usize) -> Number {
        Number::from_bits(self.dtype(), self.bits(i))
    }

    pub fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        (0..self.ty.count()).map(|i| self.get(i))
    }

    /// The elements as shapes and indices want them, or `None` for a tensor of floats.
    pub fn to_integers(&self) -> Option<Vec<i64>> {
        let integer = |x| if let Number::Int(x) = x { Some(x.min(i64::MAX.into()) as i64) } else { None };
        self.numbers().map(integer).collect()
    }

    /// The one value, as a scalar, of a tensor whose elements are all the same.
    pub fn splat(&self) -> Option<Self> {
        let size = self.dtype().bytes();
        let uniform = !self.data.is_empty() && self.data[size..] == self.data[..self.data.len() - size];
        uniform.then(|| Self { ty: Type::scalar(self.dtype()), data: Bytes::copy_of(&self.data[..size]) })
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (self.data.as_ptr() == other.data.as_ptr() || *self.data == *other.data)
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    /// Only samples a large tensor, so that weights cost a pass nothing.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.data
            .chunks((self.data.len() / 4).max(64))
            .for_each(|part| state.write(&part[..part.len().min(64)]));
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        write!(f, "{} [", self.ty)?;
        for (i, number) in self.numbers().take(SHOWN).enumerate() {
            f.write_str(if i > 0 { ", " } else { "" })?;
            match number {
                Number::Int(x) => write!(f, "{x}")?,
                Number::Float(x) if self.dtype() != DType::F64 => write!(f, "{:?}", x as f32)?,
                Number::Float(x) => write!(f, "{x:?}")?,
                Number::Complex(x) => write!(f, "{x}")?,
            }
        }
        f.write_str(if self.ty.count() > SHOWN { ", …]" } else { "]" })
    }
}
