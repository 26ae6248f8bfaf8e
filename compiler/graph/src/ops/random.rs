//! Random numbers. They come from Philox in the order that TensorFlow's CPU kernels use, so the stateless ops,
//! and the stateful ones that have a seed, draw the same bits.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Result, Tensor, Type, Value, ensure};

use super::indexing::{after_swaps, take};
use super::reduction::scan;
use super::searching::count_below;
use super::shape::{pick, stack};
use super::{Access, Named, OpDef, many, one};
use crate::Node;
use crate::lower::Call;
use crate::variables::hidden_name;

pub(super) const OPS: &[OpDef] = &[
    one("RandomUniform StatelessRandomUniform StatelessRandomUniformV2", |c| sample(c, uniform)),
    one("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2", |c| sample(c, normal)),
    one("TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2", |c| {
        sample(c, truncated_normal)
    }),
    one("StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2", |c| sample(c, integers)),
    one("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", bounded_integers),
    one("Multinomial StatelessMultinomial", categorical),
    one("RandomShuffle StatelessShuffle", shuffle),
    one("StatelessRandomGammaV2 StatelessRandomGammaV3", gamma),
    many("StatelessRandomGetKeyCounter", Named("key counter"), key_and_counter),
    many("StatelessRandomGetKeyCounterAlg", Named("key counter alg"), key_and_counter),
    one("StatelessRandomGetAlg", |c| Ok(c.scalar(DType::I32, PHILOX))),
    one("RngReadAndSkip", |c| {
        let name = c.variable(0)?;
        let state = c.read(name)?;
        let word = |i| c.bitcast(pick(c, state, 0, i)?, DType::U64);
        let skipped = c.formula([c.convert(c.arg(2)?, DType::U64)?], |[count]| count * RESERVED)?;
        let next = Stream { low: word(0)?, high: word(1)?, key: word(2)? }.skip(c, skipped)?;
        c.write(name, c.bitcast(stack(c, &[next.low, next.high, next.key], 0)?, c.dtype(state))?);
        Ok(state)
    })
    .with(Access::Update),
];

/// Whether a node gives other numbers each time that it runs.
pub(crate) fn draws_anew(node: &Node) -> bool {
    let is_listed = || OPS.iter().any(|op| op.names.split_whitespace().contains(&*node.op));
    !node.op.starts_with("Stateless") && is_listed()
}

const PHILOX: i64 = 1;
const AUTOMATIC: i64 = 3;

/// How far a stateful op moves its counter for each number that it gives.
const RESERVED: u64 = 256;

/// A key and the two halves of a counter, all `U64`.
#[derive(Clone, Copy)]
struct Stream {
    key: Value,
    low: Value,
    high: Value,
}

fn halves(c: &Call<'_>, x: Value) -> Result<[Value; 2]> {
    Ok([c.convert(x, DType::U32)?, c.formula([x], |[x]| (x >> 32).convert(DType::U32))?])
}

fn joined(c: &Call<'_>, low: Value, high: Value) -> Result<Value> {
    c.formula([low, high], |[low, high]| low.convert(DType::U64) | high.convert(DType::U64) << 32)
}

impl Stream {
    /// The stream of this node. A stateful op moves on by `blocks`. A stateless one has, from input `seed` on,
    /// a seed, or a key, a counter and an algorithm.
    fn of(c: &Call<'_>, seed: usize, blocks: u64) -> Result<Self> {
        if draws_anew(c.node) {
            return Self::stateful(c, blocks);
        } else if c.inputs.len() < seed + 3 || &*c.node.op == "StatelessRandomUniformInt" {
            return Self::scrambled(c, c.arg(seed)?);
        }
        ensure!([PHILOX, AUTOMATIC].contains(&c.int(seed + 2)?), "only the Philox algorithm is supported");
        let word = |input, i| c.convert(pick(c, c.arg(input)?, 0, i)?, DType::U64);
        Ok(Self { key: word(seed, 0)?, low: word(seed + 1, 0)?, high: word(seed + 1, 1)? })
    }

    fn scrambled(c: &Call<'_>, seed: Value) -> Result<Self> {
        ensure!(c.dims(seed)[..] == [2], "the seed must be two integers, not {}", c.ty(seed));
        let word = |i| c.convert(c.convert(pick(c, seed, 0, i)?, DType::I64)?, DType::U64);
        let key = c.scalar(DType::U64, 0x0246_1e29_3ec8_f720_u64);
        let [w, x, y, z] = Self { key, low: word(0)?, high: word(1)? }.block(c)?;
        Ok(Self { key: joined(c, w, x)?, low: c.scalar(DType::U64, 0), high: joined(c, y, z)? })
    }

    /// The state is a variable of the node's own.
    fn stateful(c: &Call<'_>, blocks: u64) -> Result<Self> {
        let seeds = [c.attr_or("seed", 0_i64)?, c.attr_or("seed2", 0_i64)?];
        let name = hidden_name(format_args!("{}{seeds:?}", c.node.name));
        c.environment().variables.initialize(&name, || {
            let [key, high] = seeds
                .map(|seed| if seeds == [0, 0] { RandomState::new().hash_one(seed) } else { seed as u64 });
            Tensor::from_fn(Type::new(DType::U64, &[3]), |i| [key, 0, high][i])
        });
        let state = c.read(&name)?;
        let stream =
            Self { key: pick(c, state, 0, 0)?, low: pick(c, state, 0, 1)?, high: pick(c, state, 0, 2)? };
        let next = stream.skip(c, c.scalar(DType::U64, blocks))?;
        c.write(&name, stack(c, &[next.key, next.low, next.high], 0)?);
        Ok(stream)
    }

    fn skip(self, c: &Call<'_>, blocks: Value) -> Result<Self> {
        let low = c.add(self.low, blocks)?;
        let high =
            c.formula([self.high, low, self.low], |[high, new, old]| high + new.lt(old).convert(DType::U64))?;
        Ok(Self { low, high, ..self })
    }

    fn block(self, c: &Call<'_>) -> Result<[Value; 4]> {
        let ([w, x], [y, z]) = (halves(c, self.low)?, halves(c, self.high)?);
        c.philox4x32(halves(c, self.key)?, [w, x, y, z])
    }

    /// The four words of the block at each of these distances from the counter.
    fn words(self, c: &Call<'_>, offsets: Value) -> Result<[Value; 4]> {
        self.skip(c, offsets)?.block(c)
    }
}

fn key_and_counter(c: &Call<'_>) -> Result<Vec<Value>> {
    let Stream { key, low, high } = Stream::scrambled(c, c.arg(0)?)?;
    Ok(vec![stack(c, &[key], 0)?, stack(c, &[low, high], 0)?, c.scalar(DType::I32, PHILOX)])
}

/// Takes a stream, a type and a number of blocks, and gives a row of numbers for each block.
type Distribution = fn(&Call<'_>, Stream, DType, usize) -> Result<Value>;

fn draw(c: &Call<'_>, stream: Stream, ty: &Type, distribution: Distribution) -> Result<Value> {
    let per_block = if ty.dtype.bits() == 64 { 2 } else { 4 };
    let blocks = ty.count().div_ceil(per_block);
    let numbers = c.reshape(distribution(c, stream, ty.dtype, blocks)?, &[blocks * per_block])?;
    c.reshape(c.slice_dim(numbers, 0, 0..ty.count())?, &ty.dims)
}

fn sample(c: &Call<'_>, distribution: Distribution) -> Result<Value> {
    let default = if c.node.op.contains("FullInt") { DType::U64 } else { DType::F32 };
    let ty = Type::new(c.attr_or("dtype", default)?, &c.sizes(0)?);
    draw(c, Stream::of(c, 1, ty.count() as u64 * RESERVED)?, &ty, distribution)
}

fn first_blocks(c: &Call<'_>, stream: Stream, blocks: usize) -> Result<[Value; 4]> {
    stream.words(c, c.positions(DType::U64, &[blocks], 0)?)
}

fn integers(c: &Call<'_>, stream: Stream, dtype: DType, blocks: usize) -> Result<Value> {
    let [w, x, y, z] = first_blocks(c, stream, blocks)?;
    let words = if dtype.bits() == 64 { vec![joined(c, w, x)?, joined(c, y, z)?] } else { vec![w, x, y, z] };
    c.bitcast(stack(c, &words, 1)?, dtype)
}

/// Numbers in `0..1`, made by filling the mantissa of a number in `1..2`.
fn fractions(c: &Call<'_>, [w, x, y, z]: [Value; 4], dtype: DType) -> Result<Vec<Value>> {
    let (Some(format), Some(word)) = (dtype.float_format(), DType::integer(false, dtype.bits())) else {
        xlift_hlo::bail!("cannot draw fractions of type {dtype}")
    };
    let words = if word == DType::U64 { vec![joined(c, x, w)?, joined(c, z, y)?] } else { vec![w, x, y, z] };
    let mask = (1_u64 << format.mantissa_bits) - 1;
    let fraction = |bits| {
        c.formula([bits], |[bits]| (bits.convert(word) & mask | format.encode(1.0)).bitcast(dtype) - 1)
    };
    words.into_iter().map(fraction).collect()
}

fn uniform(c: &Call<'_>, stream: Stream, dtype: DType, blocks: usize) -> Result<Value> {
    stack(c, &fractions(c, first_blocks(c, stream, blocks)?, dtype)?, 1)
}

/// The Box-Muller transform, in `f32` or `f64`. The numbers of one block lie along a new last dimension.
fn gaussians(c: &Call<'_>, words: [Value; 4], dtype: DType) -> Result<Value> {
    let mut numbers = Vec::new();
    for (u, v) in
        fractions(c, words, if dtype == DType::F64 { dtype } else { DType::F32 })?.into_iter().tuples()
    {
        let radius = c.formula([u], |[u]| (u.max(1e-7).log() * -2).sqrt())?;
        let angle = c.formula([v], |[v]| (v.convert(DType::F64) * TAU).convert(v.dtype()))?;
        numbers.extend([c.mul(c.sin(angle)?, radius)?, c.mul(c.cos(angle)?, radius)?]);
    }
    stack(c, &numbers, c.rank(words[0]))
}

fn normal(c: &Call<'_>, stream: Stream, dtype: DType, blocks: usize) -> Result<Value> {
    c.convert(gaussians(c, first_blocks(c, stream, blocks)?, dtype)?, dtype)
}

/// Each group of outputs takes the first of its own candidates that lie within two deviations.
fn truncated_normal(c: &Call<'_>, stream: Stream, dtype: DType, groups: usize) -> Result<Value> {
    // Too few of this many are in range less than once in 10^14 groups.
    const CANDIDATES: usize = 16;
    let wanted = if dtype == DType::F64 { 2 } else { 4 };
    let grid = [groups, CANDIDATES / wanted];
    let places = [c.positions(DType::U64, &grid, 0)?, c.positions(DType::U64, &grid, 1)?];
    let offsets = c.formula(places, |[group, i]| group * (wanted as u64 * RESERVED / 4) + i)?;
    let candidates = c.reshape(gaussians(c, stream.words(c, offsets)?, dtype)?, &[groups, CANDIDATES])?;
    let accepted = c.formula([candidates], |[x]| x.abs().lt(2))?;
    let ranks = c.only_where(accepted, scan(c, Binary::Add, c.convert(accepted, DType::I32)?, 1, false)?)?;
    let nth = |n: usize| c.sum(c.only_where(c.formula([ranks], |[rank]| rank.eq(n))?, candidates)?, &[1]);
    c.convert(stack(c, &(1..=wanted).map(nth).collect::<Result<Vec<_>>>()?, 1)?, dtype)
}

fn bounded_integers(c: &Call<'_>) -> Result<Value> {
    let last = c.inputs.len().max(3) - 1;
    let (low, high) = (c.arg(last - 1)?, c.arg(last)?);
    let word = if c.dtype(low).bits() == 64 { DType::U64 } else { DType::U32 };
    let ty = Type::new(word, &c.sizes(0)?);
    if ty.count() > 0 {
        c.require(c.lt(low, high)?, "minval must be less than maxval")?;
    }
    let bits = draw(c, Stream::of(c, 1, ty.count() as u64 * RESERVED)?, &ty, integers)?;
    c.formula([bits, low, high], |[bits, low, high]| {
        low + (bits % (high - low).bitcast(word)).bitcast(low.dtype())
    })
}

/// Looks a uniform number up in each row's running total of probabilities.
fn categorical(c: &Call<'_>) -> Result<Value> {
    let (logits, samples) = (c.convert(c.arg(0)?, DType::F64)?, c.size(1)?);
    let [rows, _] = c.shape(logits)?;
    let logits = c.formula([logits], |[x]| x.is_finite().select(x, x.constant(f64::NEG_INFINITY)))?;
    let weights = c.exp(c.sub(logits, c.along(c.reduce(Binary::Max, logits, &[1])?, 0, logits)?)?)?;
    let totals = scan(c, Binary::Add, weights, 1, false)?;
    let ty = Type::new(DType::F64, &[rows, samples]);
    ty.check_limits()?;
    let fractions =
        draw(c, Stream::of(c, 2, (2 * rows * samples.next_multiple_of(4)) as u64 * RESERVED)?, &ty, uniform)?;
    let targets = c.mul(fractions, c.along(c.sum(weights, &[1])?, 0, fractions)?)?;
    c.convert(count_below(c, totals, targets, true)?, c.attr_or("output_dtype", DType::I64)?)
}

/// Fisher and Yates's shuffle of the rows.
fn shuffle(c: &Call<'_>) -> Result<Value> {
    let x = c.arg(0)?;
    let Some(&rows @ 2..) = c.dims(x).first() else { return Ok(x) };
    let stream = Stream::of(c, 1, (rows as u64 - 1).div_ceil(4))?;
    let bits = draw(c, stream, &Type::new(DType::U32, &[rows]), integers)?;
    let places = c.positions(DType::I64, &[rows], 0)?;
    let distances = c.formula([bits, places], |[bits, i]| bits.convert(DType::I64) % (-i + rows))?;
    take(c, x, after_swaps(c, distances)?, 0, 0)
}

/// Marsaglia and Tsang's rejection method. Every element has a stream of its own, and all try again together
/// until each has accepted a candidate.
fn gamma(c: &Call<'_>) -> Result<Value> {
    let (dims, given) = (c.sizes(0)?, c.arg(c.inputs.len().max(3) - 1)?);
    let alpha = c.broadcast_to(c.convert(given, DType::F64)?, &dims)?;
    let (count, alphas) = (c.ty(alpha).count(), c.ty(given).count().max(1));
    let places = c.reshape(c.positions(DType::U64, &[count], 0)?, &dims)?;
    let offsets = c.formula([places], |[i]| (i % alphas * (count / alphas) + i / alphas) * RESERVED)?;
    let start = Stream::of(c, 1, 0)?.skip(c, offsets)?;
    // A block gives two numbers. The second is used first, and the other is kept: NaN means that none is.
    let none = c.full(&c.ty(alpha), f64::NAN)?;
    let state =
        [start.key, start.low, start.high, alpha, none, none, none, c.formula([alpha], |[a]| a.gt(0))?];

    let any_active =
        |c: &Call<'_>, [.., active]: [Value; 8]| c.reduce(Binary::Or, active, &(0..dims.len()).collect_vec());
    let [.., samples, _] = c.repeat(state, any_active, try_gamma)?;
    c.convert(samples, c.dtype(given))
}

/// One more candidate for each element that is still active.
fn try_gamma(c: &Call<'_>, state: [Value; 8]) -> Result<[Value; 8]> {
    let [key, low, high, a, mut spare_normal, mut spare_uniform, sample, active] = state;
    let (mut stream, rank) = (Stream { key, low, high }, c.rank(a));
    let mut next = |spare: &mut Value, is_normal: bool, wanted: Value| {
        let words = stream.block(c)?;
        let pair = if is_normal {
            gaussians(c, words, DType::F64)?
        } else {
            stack(c, &fractions(c, words, DType::F64)?, rank)?
        };
        let (old, refills) =
            (*spare, c.formula([wanted, *spare], |[wanted, spare]| wanted & spare.is_nan())?);
        let kept = c.formula([wanted, old], |[wanted, old]| wanted.select(f64::NAN, old))?;
        *spare = c.select(refills, pick(c, pair, rank, 0)?, kept)?;
        stream = stream.skip(c, c.convert(refills, DType::U64)?)?;
        c.select(refills, pick(c, pair, rank, 1)?, old)
    };
    let d = c.formula([a], |[a]| a.lt(1).select(a + 2.0 / 3.0, a - 1.0 / 3.0))?;
    let x = next(&mut spare_normal, true, c.formula([active, a], |[active, a]| active & a.ne(1))?)?;
    let root = c.formula([x, d], |[x, d]| 1.0 / 3.0 / d.sqrt() * x + 1)?;
    let tries = c.formula([active, a, root], |[active, a, root]| active & (a.eq(1) | root.gt(0)))?;
    let (u, v) = (next(&mut spare_uniform, false, tries)?, c.formula([root], |[root]| root * root * root)?);
    let accepts = c.formula([tries, a, x, u, v, d], |[tries, a, x, u, v, d]| {
        tries & (a.eq(1) | u.log().lt(x * x * 0.5 + d * (1.0 - v + v.log())) | a.is_infinite())
    })?;
    let boost = next(&mut spare_uniform, false, c.formula([accepts, a], |[accepts, a]| accepts & a.lt(1))?)?;
    let sample =
        c.formula([accepts, a, u, v, d, boost, sample], |[accepts, a, u, v, d, boost, sample]| {
            accepts.select(
                a.eq(1).select(-(-u).log1p(), a.lt(1).select(d * v * boost.pow(1.0 / a), d * v)),
                sample,
            )
        })?;
    let active = c.formula([active, accepts], |[active, accepts]| active & !accepts)?;
    Ok([key, stream.low, stream.high, a, spare_normal, spare_uniform, sample, active])
}
