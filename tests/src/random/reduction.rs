//! Steps that combine many elements: reductions, sorts and contractions.

use xlift_hlo::{
    Binary, ConvDims, ConvLayout, DType, Dims, Direction, DotDims, Op, Region, Scalar, Specials, Type,
    WindowDim,
};

use super::{Accuracy, Facts, Generator, Item, pick};

/// How many times each element of the largest tensor may be visited by one op.
const VISITS: usize = 40;

impl Facts {
    /// Of `count` elements combined in any order.
    pub(super) fn reduced(self, op: Binary, count: usize, dtype: DType) -> Option<Self> {
        match op {
            _ if !dtype.real().is_float() => Some(Self::ANY),
            Binary::Add => self.sum(count, dtype),
            Binary::Max | Binary::Min if dtype.is_float() && self.error().is_finite() => {
                Some(self.computed())
            }
            _ => None,
        }
    }
}

impl Generator<'_> {
    pub(super) fn reduce(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let dim = self.below(ty.rank());
        if x.facts.is_comparable() && !ty.dtype.is_complex() && self.chance(0.15) {
            let value = self.b.argmax(x.value, dim, self.choose(&[DType::I32, DType::I64])).ok()?;
            return Some(Item { value, facts: Facts::integers(ty.dims[dim] as f64) });
        }
        let dims = if self.chance(0.5) { [dim][..].into() } else { self.subset(ty.rank(), 0.5) };
        let count = dims.iter().map(|&d| ty.dims.get(d)).product::<Option<usize>>()?;
        self.fold(x, count, count == 0, |combiner| Op::Reduce { dims, combiner })
    }

    /// Combines a value with a reduction of itself, as softmax and layer norm do.
    pub(super) fn normalize(&mut self, x: Item) -> Option<Item> {
        let (ty, last) = (self.ty(x), self.ty(x).rank().checked_sub(1)?);
        let dim = if self.chance(0.7) { last } else { self.below(last) };
        let op = |combiner| Op::Reduce { dims: [dim][..].into(), combiner };
        let total = self.fold(x, ty.dims[dim], ty.dims[dim] == 0, op)?;
        let mapping = (0..=last).filter(|&d| d != dim).collect();
        let spread = self.add(Op::Broadcast { dims: ty.dims, mapping }, &[total], total.facts)?;
        let op = self.choose(&[Binary::Sub, Binary::Mul, Binary::Div]);
        self.combine(op, x, spread)
    }

    pub(super) fn reduce_window(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let mut window = self.window(&ty, true)?;
        if let (Some(&size @ 1..200), true) = (ty.dims.last(), self.chance(0.2)) {
            // This is how JAX writes a cumulative sum.
            let (low, high) = self.choose(&[(size as i64 - 1, 0), (0, size as i64 - 1)]);
            window.fill(WindowDim::UNIT);
            window[ty.rank() - 1] = WindowDim { size, low, high, ..WindowDim::UNIT };
        }
        let count = window.iter().map(|w| w.size).product();
        self.fold(x, count, true, |combiner| Op::ReduceWindow { window, combiner })
    }

    pub(super) fn scan(&mut self, x: Item) -> Option<Item> {
        let (dim, reverse) = (self.below(self.ty(x).rank()), self.chance(0.3));
        self.fold(x, *self.ty(x).dims.get(dim)?, false, |combiner| Op::Scan { dim, reverse, combiner })
    }

    /// Applies a reducing op that combines `count` elements. `bare` says that it may combine none.
    fn fold(&mut self, x: Item, count: usize, bare: bool, op: impl FnOnce(Region) -> Op) -> Option<Item> {
        use Binary::*;
        let (b, dtype) = (self.b, self.ty(x).dtype);
        let binary = self.choose(&[Add, Add, Add, Add, Max, Max, Min, Mul, And, Or, Xor]);
        let x = if binary == Add && dtype.real().is_float() { self.tame(x)? } else { x };
        let mut facts = x.facts.reduced(binary, count, dtype)?;
        if bare && binary != Add {
            facts = facts.or(Facts::ANY)?;
        }
        let mut start = Item { value: b.scalar(dtype, binary.identity(dtype)?), facts };
        // These may take their start any number of times.
        if matches!(binary, Max | Min | And | Or) && self.chance(0.3) {
            start = self.fresh(&Type::scalar(dtype));
            facts = facts.or(start.facts)?;
        }
        let combiner = if binary == Add && dtype.is_integer() && self.chance(0.2) {
            // `(1 + x)(1 + y) - 1` is associative, but no single op.
            b.region(vec![Type::scalar(dtype); 2], |b, v| {
                Ok([b.add(b.add(v[0], v[1])?, b.mul(v[0], v[1])?)?])
            })
        } else {
            b.combiner(binary, dtype)
        };
        self.add(op(combiner.ok()?), &[x, start], facts)
    }

    /// Reduces, scans or pools keys and a payload together.
    pub(super) fn fold_pair(&mut self, x: Item) -> Option<Item> {
        let (b, ty) = (self.b, self.ty(x));
        let dtype = self.choose(&[DType::I8, DType::I32, DType::U32, DType::I64]);
        let (y, dim) = (self.operand(&ty.with_dtype(dtype))?, self.below(ty.rank()));
        let facts =
            x.facts.reduced(Binary::Max, 0, ty.dtype)?.or(Facts::ANY).filter(|_| x.facts.is_comparable())?;
        // A payload that goes with the largest key needs keys that have an order.
        let linked = x.facts.finite && self.chance(0.5);
        let combiner = b.region([ty.dtype, dtype, ty.dtype, dtype].map(Type::scalar), |b, v| {
            let tied = b.select(b.eq(v[0], v[2])?, b.max(v[1], v[3])?, v[3])?;
            Ok([
                b.max(v[0], v[2])?,
                if linked { b.select(b.gt(v[0], v[2])?, v[1], tied)? } else { b.add(v[1], v[3])? },
            ])
        });
        let combiner = combiner.ok()?;
        let op = match self.below(4) {
            0 => Op::Scan { dim, reverse: self.chance(0.5), combiner },
            1 => Op::ReduceWindow { window: self.window(&ty, true)?, combiner },
            _ => Op::Reduce { dims: self.subset(ty.rank(), 0.5), combiner },
        };
        let start = |op: Binary, dtype| Some(b.scalar(dtype, op.identity(dtype)?));
        let starts =
            [start(Binary::Max, ty.dtype)?, start(if linked { Binary::Max } else { Binary::Add }, dtype)?];
        let results = b.push(op, &[x.value, y.value, starts[0], starts[1]]).ok()?;
        let keys = Item { value: results[0], facts: facts.for_type(ty.dtype) };
        if self.fits(keys) && self.chance(0.5) {
            self.items.push(keys);
        }
        Some(Item { value: results[1], facts: Facts::ANY.for_type(dtype) })
    }

    /// Contractions with what usually follows them, so that they get epilogues and share tiles.
    pub(super) fn layer(&mut self, mut x: Item) -> Option<Item> {
        for _ in 0..self.choose(&[1, 2, 2, 3]) {
            x = if self.chance(0.7) { self.dot(x) } else { self.convolve(x) }?;
            for _ in 0..self.below(4) {
                x = Some(x).filter(|&x| self.fits(x))?;
                let steps =
                    [Self::binary, Self::binary, Self::unary, Self::convert, Self::normalize, Self::reshape];
                x = self.choose(&steps)(self, x).unwrap_or(x);
            }
            x = Some(x).filter(|&x| self.fits(x))?;
        }
        Some(x)
    }

    pub(super) fn select_and_scatter(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let window = self.window(&ty, false).filter(|_| x.facts.is_comparable() && x.facts.finite)?;
        let counts: Dims = window.iter().zip(&ty.dims).map(|(w, &size)| w.positions(size)).collect();
        let source = self.operand(&ty.with_dims(&counts))?;
        let facts = source.facts.sum(window.iter().map(|w| w.size).product(), ty.dtype)?;
        let direction = self.choose(&[Direction::Ge, Direction::Ge, Direction::Le, Direction::Gt]);
        let select = self.comparator(&[x], direction, false)?;
        let (zero, combiner) = (self.b.scalar(ty.dtype, 0), self.b.combiner(Binary::Add, ty.dtype).ok()?);
        self.add(
            Op::SelectAndScatter { window, select, combiner },
            &[x, source, Item { value: zero, facts }],
            facts,
        )
    }

    pub(super) fn sort(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let total = ty.dtype.is_float() && x.facts.accuracy == Accuracy::Bits && self.chance(0.7);
        let mut operands = vec![(total || x.facts.is_comparable() && x.facts.finite).then_some(x)?];
        for _ in 0..self.below(3) {
            let dtype = self.dtype();
            operands.push(self.operand(&ty.with_dtype(dtype))?);
        }
        let (dim, direction) = (self.below(ty.rank()), self.choose(&[Direction::Lt, Direction::Gt]));
        let op = Op::Sort { dim, less: self.comparator(&operands, direction, total)? };
        let sorted =
            self.b.push(op, &operands.iter().map(|operand| operand.value).collect::<Vec<_>>()).ok()?;
        let kept = self.below(operands.len());
        self.items.extend(operands.iter().zip(sorted).skip(kept).map(|(old, value)| Item { value, ..*old }));
        self.items.pop()
    }

    pub(super) fn top_k(&mut self, x: Item) -> Option<Item> {
        let size = *self.ty(x).dims.last().filter(|_| x.facts.accuracy == Accuracy::Bits)?;
        let most = self.choose(&[4, 20, size]);
        let results = self.b.push(Op::TopK(self.size(most).min(size)), &[x.value]).ok()?;
        self.items.push(Item { value: results[1], facts: Facts::integers(size as f64) });
        Some(Item { value: results[0], ..x })
    }

    pub(super) fn dot(&mut self, x: Item) -> Option<Item> {
        let (ty, order) = (self.ty(x), self.order(self.ty(x).rank()));
        let contracted = self.choose(&[0, 1, 1, 1, 1, 1, 2]).min(ty.rank());
        let batches = self.choose(&[0, 0, 0, 1, 1, 2]).min(ty.rank() - contracted);
        let (batch, contracting) = (&order[..batches], &order[ty.rank() - contracted..]);
        let depth: usize = pick(&ty.dims, contracting).iter().product();
        let mut sizes = pick(&ty.dims, &[batch, contracting].concat());
        let rows = ty.count() / depth.max(1);
        let mut room = (self.recipe.elements / rows.max(sizes.iter().product()).max(1))
            .min(VISITS * self.recipe.elements / ty.count().max(1));
        for _ in 0..self.choose(&[0, 1, 1, 1, 1, 2]) {
            sizes.push(self.size(room));
            room /= sizes[sizes.len() - 1].max(1);
        }
        let places = self.order(sizes.len());
        let mut dims = DotDims {
            lhs_batch: batch.into(),
            lhs_contracting: contracting.into(),
            rhs_batch: places[..batches].into(),
            rhs_contracting: places[batches..batches + contracted].into(),
        };
        let (mut operands, dtype, facts) = self.factors(x, &placed(&sizes, &places), depth)?;
        if self.chance(0.3) {
            operands.reverse();
            std::mem::swap(&mut dims.lhs_batch, &mut dims.rhs_batch);
            std::mem::swap(&mut dims.lhs_contracting, &mut dims.rhs_contracting);
        }
        self.add(Op::Dot { dims: dims.into(), dtype }, &operands, facts)
    }

    pub(super) fn convolve(&mut self, x: Item) -> Option<Item> {
        let ty = Some(self.ty(x)).filter(|ty| (2..=5).contains(&ty.rank()) && ty.count() > 0)?;
        let [input, kernel, output] = [(); 3].map(|()| {
            let order = self.order(ty.rank());
            ConvLayout {
                batch: order[0],
                feature: order[ty.rank() - 1],
                spatial: order[1..ty.rank() - 1].into(),
            }
        });
        let window = self.window(&ty.with_dims(&pick(&ty.dims, &input.spatial)), true)?;
        let divisors = |n: usize| (1..=n).filter(|&d| n.is_multiple_of(d)).collect::<Vec<_>>();
        let (batch, features) = (ty.dims[input.batch], ty.dims[input.feature]);
        let (feature_groups, batch_groups) = match self.below(8) {
            0 => (features, 1),
            1 => (self.choose(&divisors(features)), 1),
            2 => (1, self.choose(&divisors(batch))),
            _ => (1, 1),
        };
        let (groups, taps) =
            (feature_groups * batch_groups, window.iter().map(|w| w.size).product::<usize>());
        let room = (VISITS / taps).max(1) * self.recipe.elements / ty.count();
        let outputs = groups * self.size(room.min(if groups > 1 { 3 } else { 80 }));
        let sizes = [outputs, features / feature_groups].into_iter().chain(window.iter().map(|w| w.size));
        let places = [&[kernel.batch, kernel.feature], &kernel.spatial[..]].concat();
        let kernel_dims = placed(&sizes.collect::<Dims>(), &places);
        let (operands, dtype, facts) = self.factors(x, &kernel_dims, taps * features / feature_groups)?;
        // Whether padding times infinity is NaN is left open.
        let dims = Box::new(ConvDims { input, kernel, output, window, feature_groups, batch_groups });
        self.add(Op::Convolution { dims, dtype }, &operands, facts).filter(|_| operands[1].facts.finite)
    }

    /// The operands of a contraction that sums `depth` products, its result type, and its facts.
    fn factors(&mut self, x: Item, dims: &[usize], depth: usize) -> Option<([Item; 2], DType, Facts)> {
        let own = self.ty(x).dtype;
        let wider = match own.real().float_format() {
            Some(format) if format.specials == Specials::PowersOfTwo => return None,
            Some(_) if own.bits() < 32 => DType::F32,
            None if own.is_integer() && own.bits() < 32 => DType::I32,
            _ => own,
        };
        let dtype = self.choose(&[own, wider, wider]);
        let other = Some(Type::new(own, dims)).filter(|ty| ty.count() <= 2 * self.recipe.elements)?;
        let mut operands = [x, self.operand(&other)?];
        if !dtype.real().is_float() {
            return Some((operands, dtype, Facts::ANY));
        }
        operands = [self.tame(operands[0])?, self.tame(operands[1])?];
        Some((operands, dtype, operands[0].facts.product(operands[1].facts, dtype)?.sum(depth, dtype)?))
    }

    fn window(&mut self, ty: &Type, dilated: bool) -> Option<Vec<WindowDim>> {
        let mut window = vec![WindowDim::UNIT; ty.rank()];
        let (ends, steps): (&[i64], &[usize]) =
            if dilated { (&[-1, 0, 0, 0, 1, 1, 2], &[1, 1, 1, 1, 1, 2, 3]) } else { (&[0, 0, 1], &[1]) };
        for d in self.subset(ty.rank(), 0.7) {
            window[d] = WindowDim {
                size: self.choose(&[1, 2, 2, 3, 3, 3, 5]).min(ty.dims[d] + 1),
                stride: self.choose(&[1, 1, 1, 2, 2, 3]),
                low: self.choose(ends),
                high: self.choose(ends),
                base_dilation: self.choose(steps),
                dilation: self.choose(steps),
            };
        }
        let padded: i128 =
            window.iter().zip(&ty.dims).map(|(w, &size)| w.padding().apply(size).abs()).product();
        let taps: usize = window.iter().map(|w| w.size).product();
        (taps <= VISITS && padded <= 3 * self.recipe.elements as i128).then_some(window)
    }

    /// Compares the first operand's elements.
    fn comparator(&self, operands: &[Item], direction: Direction, total: bool) -> Option<Region> {
        let scalars = operands.iter().flat_map(|&x| [self.ty(x).dtype; 2]).map(Type::scalar);
        self.b.region(scalars, |b, args| Ok([b.map(Scalar::Compare { direction, total }, &args[..2])?])).ok()
    }

    /// As often the usual order of dimensions as any other.
    fn order(&mut self, rank: usize) -> Dims {
        if self.chance(0.5) { self.permutation(rank) } else { (0..rank).collect() }
    }
}

/// The dimensions in which size `k` is at `places[k]`.
fn placed(sizes: &[usize], places: &[usize]) -> Dims {
    let mut dims = Dims::from(sizes);
    places.iter().zip(sizes).for_each(|(&place, &size)| dims[place] = size);
    dims
}
