//! Element types and the bit layouts of the float formats.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $kind:ident $bits:literal,)+) => {
        /// An element type. One narrower than a byte is stored in the low bits of a byte of its own,
        /// with zeros above it; `Bool` is 0 or 1.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $($variant,)+
        }

        impl DType {
            pub const ALL: &[DType] = &[$(Self::$variant,)+];

            /// The spelling in MLIR.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }

            pub const fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)+ }
            }

            pub const fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)+ }
            }
        }
    };
}

dtypes! {
    Bool "i1" Bool 1,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1FN "f4E2M1FN" Float 4,
    F6E2M3FN "f6E2M3FN" Float 6,
    F6E3M2FN "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3FN "f8E4M3FN" Float 8,
    F8E4M3FNUZ "f8E4M3FNUZ" Float 8,
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2FNUZ "f8E5M2FNUZ" Float 8,
    F8E8M0FNU "f8E8M0FNU" Float 8,
    BF16 "bf16" Float 16,
    F16 "f16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
}

impl DType {
    /// The name in NumPy, or else in its companion `ml_dtypes`.
    pub fn numpy_name(self) -> String {
        let bits = self.bits();
        match self.kind() {
            Kind::Bool => "bool".into(),
            Kind::Signed => format!("int{bits}"),
            Kind::Unsigned => format!("uint{bits}"),
            Kind::Complex => format!("complex{bits}"),
            Kind::Float if self == Self::BF16 => "bfloat16".into(),
            Kind::Float if bits > 8 => format!("float{bits}"),
            Kind::Float => format!("float{bits}_{}", self.name()[2..].to_lowercase()),
        }
    }

    /// The size of one element in memory.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    pub const fn is_complex(self) -> bool {
        matches!(self.kind(), Kind::Complex)
    }

    pub const fn is_signed(self) -> bool {
        matches!(self.kind(), Kind::Signed)
    }

    /// Signed or unsigned, but not `Bool`.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub const fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The complex type whose parts have this type.
    pub const fn complex(self) -> Option<Self> {
        match self {
            Self::F32 => Some(Self::C64),
            Self::F64 => Some(Self::C128),
            _ => None,
        }
    }

    pub fn integer(signed: bool, bits: u32) -> Option<Self> {
        let kind = if signed { Kind::Signed } else { Kind::Unsigned };
        Self::ALL.iter().copied().find(|dtype| dtype.kind() == kind && dtype.bits() == bits)
    }

    /// The least and greatest value of an integer type or `Bool`.
    pub const fn integer_range(self) -> (i128, i128) {
        if self.is_signed() {
            (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)
        } else {
            (0, (1 << self.bits()) - 1)
        }
    }

    pub const fn float_format(self) -> Option<FloatFormat> {
        use Specials::*;
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            Self::F4E2M1FN => (2, 1, 1, Finite),
            Self::F6E2M3FN => (2, 3, 1, Finite),
            Self::F6E3M2FN => (3, 2, 3, Finite),
            Self::F8E3M4 => (3, 4, 3, Ieee),
            Self::F8E4M3 => (4, 3, 7, Ieee),
            Self::F8E4M3FN => (4, 3, 7, NanIsAllOnes),
            Self::F8E4M3FNUZ => (4, 3, 8, NanIsNegativeZero),
            Self::F8E4M3B11FNUZ => (4, 3, 11, NanIsNegativeZero),
            Self::F8E5M2 => (5, 2, 15, Ieee),
            Self::F8E5M2FNUZ => (5, 2, 16, NanIsNegativeZero),
            Self::F8E8M0FNU => (8, 0, 127, PowersOfTwo),
            Self::BF16 => (8, 7, 127, Ieee),
            Self::F16 => (5, 10, 15, Ieee),
            Self::F32 => (8, 23, 127, Ieee),
            Self::F64 => (11, 52, 1023, Ieee),
            _ => return None,
        };
        Some(FloatFormat { exponent_bits, mantissa_bits, bias, specials })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How a float format spends its bit patterns on values that are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// No infinities. Overflow gives NaN.
    NanIsAllOnes,
    /// No infinities and one zero. Overflow gives NaN.
    NanIsNegativeZero,
    /// Every pattern is a number. Overflow saturates.
    Finite,
    /// No sign, zero or subnormals. All ones is NaN.
    PowersOfTwo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl FloatFormat {
    pub const fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The bits of the largest finite value.
    pub const fn max_finite_bits(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - 1 - (1 << self.mantissa_bits),
            Specials::NanIsAllOnes | Specials::PowersOfTwo => self.sign_bit() - 2,
            Specials::NanIsNegativeZero | Specials::Finite => self.sign_bit() - 1,
        }
    }

    /// The largest magnitude that is not a NaN's.
    pub fn max_number_bits(self) -> u64 {
        self.max_finite_bits() + u64::from(self.specials == Specials::Ieee)
    }

    pub fn max_finite(self) -> f64 {
        self.decode(self.max_finite_bits())
    }

    /// The exact value of a bit pattern.
    pub fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign_bit() - 1);
        let sign = if bits & self.sign_bit() == 0 { 1.0 } else { -1.0 };
        let (exponent, mantissa) =
            (magnitude >> self.mantissa_bits, magnitude & ((1 << self.mantissa_bits) - 1));
        if magnitude > self.max_finite_bits() {
            return if magnitude == self.max_number_bits() { f64::INFINITY } else { f64::NAN }.copysign(sign);
        }
        if self.specials == Specials::NanIsNegativeZero && bits == self.sign_bit() {
            return f64::NAN;
        }
        let subnormal = exponent == 0 && self.specials != Specials::PowersOfTwo;
        let (significand, exponent) =
            if subnormal { (mantissa, 1) } else { (mantissa | 1 << self.mantissa_bits, exponent as i32) };
        sign * libm::scalbn(significand as f64, exponent - self.bias - self.mantissa_bits as i32)
    }

    /// The bits of the nearest value, with ties to even.
    pub fn encode(self, x: f64) -> u64 {
        let sign = if x.is_sign_negative() { self.sign_bit() } else { 0 };
        let max = self.max_finite_bits();
        let (nan, overflow) = match self.specials {
            Specials::Ieee => (sign | (max + 1) | 1 << (self.mantissa_bits - 1), sign | (max + 1)),
            Specials::NanIsAllOnes => (sign | (max + 1), sign | (max + 1)),
            Specials::NanIsNegativeZero => (self.sign_bit(), self.sign_bit()),
            Specials::Finite => (self.sign_bit(), sign | max),
            Specials::PowersOfTwo => (max + 1, max + 1),
        };
        let powers = self.specials == Specials::PowersOfTwo;
        if x.is_nan() || (powers && x <= 0.0) {
            return nan;
        }
        if x.is_infinite() {
            return overflow;
        }
        let least_exponent = i32::from(!powers) - self.bias;
        let exponent = if x == 0.0 { least_exponent } else { libm::ilogb(x).max(least_exponent) };
        let significand =
            libm::scalbn(x.abs(), self.mantissa_bits as i32 - exponent).round_ties_even() as u64;
        // The significand's leading one carries into the exponent field, as does rounding up.
        let magnitude = (((exponent - least_exponent) as u64) << self.mantissa_bits) + significand;
        match magnitude.saturating_sub(u64::from(powers)) {
            too_large if too_large > max => overflow,
            0 if self.specials == Specials::NanIsNegativeZero => 0,
            magnitude => sign | magnitude,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_narrow_float_survives_decoding_and_encoding() {
        for dtype in DType::ALL.iter().filter(|dtype| dtype.is_float() && dtype.bits() <= 16) {
            let format = dtype.float_format().unwrap();
            for bits in (0..1 << dtype.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits, "{dtype}");
            }
        }
    }

    #[test]
    fn encoding_agrees_with_the_hardware() {
        let format = DType::F32.float_format().unwrap();
        for x in [0.1, -0.0, 1e-40, 1e-46, 3.4028235677973366e38, 1.0 + 2f64.powi(-24), f64::NEG_INFINITY] {
            assert_eq!(format.encode(x), u64::from((x as f32).to_bits()), "{x}");
        }
    }

    #[test]
    fn largest_values_are_the_published_ones() {
        let largest = |dtype: DType| dtype.float_format().unwrap().max_finite();
        assert_eq!(largest(DType::F8E4M3FN), 448.0);
        assert_eq!(largest(DType::F8E4M3FNUZ), 240.0);
        assert_eq!(largest(DType::F8E5M2), 57344.0);
        assert_eq!(largest(DType::F4E2M1FN), 6.0);
        assert_eq!(largest(DType::F8E8M0FNU), 2f64.powi(127));
    }
}
