//! The four element types, matrices of them, and memory to work in.

use std::ops::{Index, IndexMut};

use bytemuck::Pod;
use faer::MatMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::traits::ComplexField;
use num_complex::{Complex, Complex64, ComplexFloat};

pub(crate) trait Element: ComplexField + ComplexFloat + Pod + Default {
    /// The type of its parts.
    type Part: Element;
    /// The complex type of its precision.
    type Pair: Element;
    /// The type of its kind in double precision.
    type Wide: Element;

    const EPSILON: f64;

    fn widen(self) -> Complex64;

    /// A real type drops the imaginary part.
    fn narrow(z: Complex64) -> Self;

    fn of(x: f64) -> Self {
        Self::narrow(x.into())
    }

    fn cast<T: Element>(self) -> T {
        T::narrow(self.widen())
    }

    /// The sum of its parts' magnitudes, by which LAPACK chooses pivots.
    fn weight(self) -> f64 {
        self.widen().l1_norm()
    }

    /// Divides without squaring the divisor, which could overflow.
    fn over(self, divisor: Self) -> Self {
        if Self::IS_REAL {
            return self / divisor;
        }
        let (x, y) = (self.widen() / divisor.weight(), divisor.widen() / divisor.weight());
        Self::narrow(x / y)
    }
}

macro_rules! elements {
    ($($part:ty),+) => {
        $(impl Element for $part {
            type Part = Self;
            type Pair = Complex<Self>;
            type Wide = f64;

            const EPSILON: f64 = <$part>::EPSILON as f64;

            fn widen(self) -> Complex64 { f64::from(self).into() }

            fn narrow(z: Complex64) -> Self { z.re as Self }
        }

        impl Element for Complex<$part> {
            type Part = $part;
            type Pair = Self;
            type Wide = Complex64;

            const EPSILON: f64 = <$part>::EPSILON as f64;

            fn widen(self) -> Complex64 { Complex::new(self.re.into(), self.im.into()) }

            fn narrow(z: Complex64) -> Self { Self::new(z.re as $part, z.im as $part) }
        })+
    };
}

elements!(f32, f64);

pub(crate) const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);

pub(crate) struct Matrix<'a, T> {
    pub data: &'a mut [T],
    pub rows: usize,
    pub columns: usize,
}

impl<T> Matrix<'_, T> {
    pub fn view(&mut self) -> MatMut<'_, T> {
        MatMut::from_row_major_slice_mut(self.data, self.rows, self.columns)
    }

    pub fn row(&mut self, i: usize) -> &mut [T] {
        &mut self.data[i * self.columns..][..self.columns]
    }

    /// Two rows, where `upper < lower`.
    pub fn two_rows(&mut self, upper: usize, lower: usize) -> (&mut [T], &mut [T]) {
        let (above, below) = self.data.split_at_mut(lower * self.columns);
        (&mut above[upper * self.columns..][..self.columns], &mut below[..self.columns])
    }
}

impl<T> Index<(usize, usize)> for Matrix<'_, T> {
    type Output = T;

    fn index(&self, (i, j): (usize, usize)) -> &T {
        &self.data[i * self.columns + j]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<'_, T> {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut T {
        &mut self.data[i * self.columns + j]
    }
}

/// Adds `factor` times `x` to `y`.
pub(crate) fn add_scaled<T: Element>(y: &mut [T], factor: T, x: &[T]) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y += factor * x);
}

/// Memory that grows to what one descriptor needs, and is then reused.
#[derive(Default)]
pub(crate) struct Workspace {
    pub buffer: Buffer,
    pub stack: Stack,
}

#[derive(Default)]
pub(crate) struct Buffer(Vec<Complex64>);

impl Buffer {
    /// Slices of these lengths, with stale contents.
    pub fn split<T: Pod, const N: usize>(&mut self, lengths: [usize; N]) -> [&mut [T]; N] {
        // Each part starts on a cache line, so that faer's vector loops need no peeling.
        const LINE: usize = 64;
        let padded = |len: usize| (len * size_of::<T>()).next_multiple_of(LINE);
        let needed = (lengths.into_iter().map(padded).sum::<usize>() + LINE) / size_of::<Complex64>();
        self.0.resize(needed.max(self.0.len()), Complex64::ZERO);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.0);
        let skipped = bytes.as_ptr().addr().wrapping_neg() % LINE;
        let mut rest = &mut bytes[skipped..];
        lengths.map(|len| {
            let part = rest.split_off_mut(..padded(len)).expect("the buffer was sized for all parts");
            &mut bytemuck::cast_slice_mut(part)[..len]
        })
    }
}

#[derive(Default)]
pub(crate) struct Stack(Option<MemBuffer>);

impl Stack {
    /// faer's scratch memory. A workspace serves one descriptor, so `size` is asked only once.
    pub fn get(&mut self, size: impl FnOnce() -> StackReq) -> &mut MemStack {
        MemStack::new(self.0.get_or_insert_with(|| MemBuffer::new(size())))
    }
}
