//! The vector instructions for each element type, under one set of names.

use bytemuck::Pod;
use faer::traits::pulp::Simd;
use num_complex::{Complex32, Complex64};

pub(crate) trait Lanes {
    /// Elements as they lie in memory.
    type Register<S: Simd>: Pod;

    fn splat<S: Simd>(simd: S, x: Self) -> Self::Register<S>;

    /// `x y + z`
    fn multiply_add<S: Simd>(simd: S, operands: [Self::Register<S>; 3]) -> Self::Register<S>;

    /// `conj(x) y + z`
    fn conjugate_multiply_add<S: Simd>(simd: S, operands: [Self::Register<S>; 3]) -> Self::Register<S>;

    fn total<S: Simd>(simd: S, x: Self::Register<S>) -> Self;
}

macro_rules! lanes {
    ($($element:ty: $register:ident, $splat:ident, $plain:ident, $conjugate:ident, $total:ident;)+) => {
        $(impl Lanes for $element {
            type Register<S: Simd> = S::$register;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, x: Self) -> S::$register { simd.$splat(x) }

            #[inline(always)]
            fn multiply_add<S: Simd>(simd: S, [x, y, z]: [S::$register; 3]) -> S::$register { simd.$plain(x, y, z) }

            #[inline(always)]
            fn conjugate_multiply_add<S: Simd>(simd: S, [x, y, z]: [S::$register; 3]) -> S::$register {
                simd.$conjugate(x, y, z)
            }

            #[inline(always)]
            fn total<S: Simd>(simd: S, x: S::$register) -> Self { simd.$total(x) }
        })+
    };
}

lanes! {
    f32: f32s, splat_f32s, mul_add_e_f32s, mul_add_e_f32s, reduce_sum_f32s;
    f64: f64s, splat_f64s, mul_add_e_f64s, mul_add_e_f64s, reduce_sum_f64s;
    Complex32: c32s, splat_c32s, mul_add_e_c32s, conj_mul_add_e_c32s, reduce_sum_c32s;
    Complex64: c64s, splat_c64s, mul_add_e_c64s, conj_mul_add_e_c64s, reduce_sum_c64s;
}
