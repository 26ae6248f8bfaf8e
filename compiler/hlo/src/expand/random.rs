//! Counter-based random bits, which equal XLA's bit for bit, and distributions drawn from them.
//! The generators are those of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

use std::f64::consts::SQRT_2;

use super::bits::unsigned;
use super::{Expr, Formula, special};
use crate::op::named;
use crate::{Builder, DType, Dims, Result, Tensor, Type, Value, bail, ensure};

named!(RngAlgorithm { ThreeFry "THREE_FRY", Philox "PHILOX" });

named!(RngDistribution { Uniform "UNIFORM", Normal "NORMAL" });

impl Builder {
    /// Ten rounds of Philox on `U32` words.
    pub fn philox4x32(&self, key: [Value; 2], counter: [Value; 4]) -> Result<[Value; 4]> {
        let formula = Formula::new(self);
        let [x, y, z, w] = philox(key.map(|word| formula.of(word)), counter.map(|word| formula.of(word)));
        Ok([x.finish()?, y.finish()?, z.finish()?, w.finish()?])
    }

    /// The next state and a tensor of random bits. The state is a 64-bit key and then a counter.
    pub fn rng_bit_generator(&self, algorithm: RngAlgorithm, state: Value, ty: &Type) -> Result<[Value; 2]> {
        ty.check_limits()?;
        let (given, most) = (self.ty(state), if algorithm == RngAlgorithm::Philox { 3 } else { 2 });
        let valid = given.dtype.is_integer() && given.dtype.bits() == 64 && given.rank() == 1;
        ensure!(
            valid && (2..=most).contains(&given.count()),
            "rng_bit_generator: {given} is not a state of {}",
            algorithm.name()
        );
        let Some(word) = unsigned(ty.dtype).filter(|word| word.is_integer() && !ty.dtype.is_complex()) else {
            bail!("rng_bit_generator: cannot make elements of type {}", ty.dtype)
        };
        let formula = Formula::new(self);
        let state = self.bitcast(state, DType::U64)?;
        let part = |i: usize| self.reshape(self.slice_dim(state, 0, i..i + 1)?, &[]).map(|x| formula.of(x));
        let (key, low, wide) = (part(0)?, part(1)?, word == DType::U64);

        let (dims, dim, lanes) = match algorithm {
            RngAlgorithm::ThreeFry if wide => ([ty.count()].into(), 0, 1),
            RngAlgorithm::ThreeFry if ty.rank() > 0 => (ty.dims.clone(), dim_to_halve(&ty.dims), 2),
            RngAlgorithm::ThreeFry => ([1].into(), 0, 2),
            RngAlgorithm::Philox => ([ty.count()].into(), 0, if wide { 2 } else { 4 }),
        };
        let mut blocks = dims.clone();
        blocks[dim] = dims[dim].div_ceil(lanes);
        let count: usize = blocks.iter().product();
        let steps = formula.of(self.reshape(self.iota(Type::new(DType::U64, &[count]), 0)?, &blocks)?);

        let mut next = vec![key, low + count];
        let mut words = if algorithm == RngAlgorithm::Philox {
            // With no third word, the key is also the upper half of the counter.
            let high = if given.count() == 3 { part(2)? } else { key };
            let [upper, next_upper] =
                [low + steps, next[1]].map(|sum| high + sum.lt(low).convert(DType::U64));
            next.push(next_upper);
            let ([a, b], [c, d]) = (split(low + steps), split(upper));
            philox(split(key), [a, b, c, d]).to_vec()
        } else {
            threefry(split(key), split(low + steps)).to_vec()
        };
        if wide {
            words = words.chunks(2).map(|w| w[0].convert(word) | w[1].convert(word) << 32).collect();
        }
        let bits = self.slice_dim(self.interleave(&words, &blocks, dim)?, dim, 0..dims[dim])?;
        let bits = self.bitcast(self.convert(self.reshape(bits, &ty.dims)?, word)?, ty.dtype)?;
        Ok([self.bitcast(self.interleave(&next[..given.count()], &[1], 0)?, given.dtype)?, bits])
    }

    /// Numbers uniform in `a..b`, or normal with mean `a` and deviation `b`. They depend only on `seed`.
    pub fn rng(
        &self,
        distribution: RngDistribution,
        a: Value,
        b: Value,
        dims: &[usize],
        seed: u64,
    ) -> Result<Value> {
        let (ty, normal) = (self.ty(a), distribution == RngDistribution::Normal);
        let valid =
            ty.rank() == 0 && ty == self.ty(b) && (ty.dtype.is_float() || !normal && !ty.dtype.is_complex());
        ensure!(valid, "rng: {ty} and {} are not parameters of {}", self.ty(b), distribution.name());
        let state = self.constant(Tensor::from_slice(&[2], &[seed, 0])?);
        let [_, bits] =
            self.rng_bit_generator(RngAlgorithm::ThreeFry, state, &Type::new(DType::U64, dims))?;
        let formula = Formula::new(self);
        let (bits, a, b) = (formula.of(bits), formula.of(a), formula.of(b));
        let Some(format) = ty.dtype.float_format() else {
            let (a, b) = (a.convert(DType::U64), b.convert(DType::U64));
            return a.eq(b).select(a, a + bits % (b - a)).convert(ty.dtype).finish();
        };
        let float = a.by_precision(DType::F32, DType::F64);
        let digits = if normal { a.by_precision(23, 52) } else { format.mantissa_bits.max(1) };
        let (steps, step) = ((bits >> (64 - digits)).convert(float), 0.5f64.powi(digits as i32));
        let (low, high) = (a.convert(float), b.convert(float));
        if normal {
            let standard = SQRT_2 * special::erf_inv((steps + 0.5) * (2.0 * step) - 1.0);
            return (low + high * standard).convert(ty.dtype).finish();
        }
        // Rounding can reach the excluded end.
        let uniform = (low + (high - low) * (steps * step)).convert(ty.dtype);
        uniform.eq(b).select(a, uniform).finish()
    }

    /// Joins scalars or tensors of shape `dims`, taking one slice along `dim` from each in turn.
    fn interleave(&self, parts: &[Expr], dims: &[usize], dim: usize) -> Result<Value> {
        let (mut column, mut joined) = (Dims::from(dims), Dims::from(dims));
        column.insert(dim + 1, 1);
        joined[dim] *= parts.len();
        let columns = parts.iter().map(|part| self.reshape(part.finish()?, &column));
        self.reshape(self.concatenate(&columns.collect::<Result<Vec<_>>>()?, dim + 1)?, &joined)
    }
}

/// The first even dimension, or else the first of the largest.
fn dim_to_halve(dims: &[usize]) -> usize {
    let even = dims.iter().position(|size| size % 2 == 0);
    even.or_else(|| (0..dims.len()).rev().max_by_key(|&d| dims[d])).unwrap_or(0)
}

/// The lower and the upper word.
fn split(x: Expr) -> [Expr; 2] {
    [x.convert(DType::U32), (x >> 32).convert(DType::U32)]
}

fn threefry<'a>(key: [Expr<'a>; 2], counter: [Expr<'a>; 2]) -> [Expr<'a>; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    (1..=5).fold([counter[0] + key[0], counter[1] + key[1]], |state, step: usize| {
        let [x, y] = ROTATIONS[(step - 1) % 2].iter().fold(state, |[x, y], &rotation| {
            let sum = x + y;
            [sum, sum ^ (y << rotation | y >> (32 - rotation))]
        });
        [x + keys[step % 3], y + (keys[(step + 1) % 3] + step)]
    })
}

fn philox<'a>(key: [Expr<'a>; 2], counter: [Expr<'a>; 4]) -> [Expr<'a>; 4] {
    (0..10u64).fold(counter, |[x, y, z, w], round| {
        let [x_low, x_high] = split(x.convert(DType::U64) * 0xD251_1F53u64);
        let [z_low, z_high] = split(z.convert(DType::U64) * 0xCD9E_8D57u64);
        let keys = [key[0] + round * 0x9E37_79B9, key[1] + round * 0xBB67_AE85];
        [z_high ^ y ^ keys[0], z_low, x_high ^ w ^ keys[1], x_low]
    })
}
