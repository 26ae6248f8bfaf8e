//! Seeded random programs, each with arguments and a bound on how far each result may be from the
//! evaluator's.
//!
//! The generator tracks [`Facts`] about every value, and applies an op only where its result is then
//! still determined within a known bound. Most float data is small dyadic numbers, so that even sums
//! and products must be exact, in whatever order they are computed.

mod arithmetic;
mod control;
mod facts;
mod layout;
mod program;
mod reduction;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use xlift_hlo::{Builder, DType, Dims, Number, Op, Tensor, Type, Value};

pub use facts::Accuracy;
use facts::Facts;
pub use program::{Program, Runner};

/// The size of a random program.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The most ops, not counting those that adapt their operands.
    pub steps: usize,
    /// The most elements in a tensor.
    pub elements: usize,
    /// Whether most inputs have short elements and a short last dimension.
    pub favours_pixels: bool,
}

impl Recipe {
    /// Odd shapes, where all is edges and vector tails.
    pub const SMALL: Self = Self { steps: 16, elements: 400, favours_pixels: false };
    /// Whole vectors and register tiles.
    pub const MEDIUM: Self = Self { steps: 10, elements: 8_000, ..Self::SMALL };
    /// Enough work to be blocked for caches and split over threads.
    pub const LARGE: Self = Self { steps: 7, elements: 200_000, ..Self::SMALL };
    /// Narrow lanes, and loads and stores that are interleaved.
    pub const PIXELS: Self = Self { steps: 6, elements: 4_000, favours_pixels: true };
}

pub fn random_program(seed: u64, recipe: &Recipe) -> Program {
    let (b, mut rng) = (Builder::new(), SmallRng::seed_from_u64(seed));
    let steps = rng.random_range(1..=recipe.steps);
    let mut generator =
        Generator { b: &b, rng: &mut rng, recipe, items: Vec::new(), args: Vec::new(), depth: 0 };
    generator.grow(steps);
    let Generator { items, args, .. } = generator;
    // Every value that nothing uses is a result, and so are a few others.
    let is_used = |value| b.func().nodes().iter().any(|node| node.operands.contains(&value));
    let mut results: Vec<_> = items.iter().map(|item| item.value).collect();
    results.retain(|&value| !is_used(value) || rng.random_bool(0.08));
    let accuracies = items.iter().map(|item| (item.value, item.facts.accuracy)).collect();
    Program { func: b.finish(&results), args, accuracies }.keeping(&results, None)
}

#[derive(Clone, Copy)]
struct Item {
    value: Value,
    facts: Facts,
}

struct Generator<'a> {
    b: &'a Builder,
    rng: &'a mut SmallRng,
    recipe: &'a Recipe,
    /// The values that later ops may use.
    items: Vec<Item>,
    args: Vec<Tensor>,
    /// How many regions enclose this function. Only the outermost one can gain parameters.
    depth: usize,
}

/// Applies an op to an item, or gives up if the op does not suit it.
type Step<'a> = fn(&mut Generator<'a>, Item) -> Option<Item>;

impl<'a> Generator<'a> {
    fn grow(&mut self, steps: usize) {
        let table: [(u32, Step<'a>); _] = [
            (8, Self::unary),
            (18, Self::binary),
            (6, Self::select),
            (7, Self::convert),
            (3, Self::bitcast),
            (6, Self::reshape),
            (7, Self::transpose),
            (5, Self::broadcast),
            (5, Self::slice),
            (2, Self::reverse),
            (4, Self::pad),
            (4, Self::concatenate),
            (3, Self::dynamic_slice),
            (4, Self::update_slice),
            (3, Self::gather),
            (3, Self::scatter),
            (9, Self::reduce),
            (4, Self::normalize),
            (3, Self::reduce_window),
            (2, Self::scan),
            (2, Self::select_and_scatter),
            (3, Self::sort),
            (2, Self::top_k),
            (8, Self::dot),
            (4, Self::convolve),
            (3, Self::layer),
            (3, Self::fold_pair),
            (4, Self::repeat),
            (2, Self::branch),
            (1, Self::barrier),
        ];
        let mut done = 0;
        for _ in 0..20 * steps {
            let x = self.recent();
            let step = table.choose_weighted(self.rng, |entry| entry.0).expect("the weights are positive").1;
            if let Some(result) = step(self, x).filter(|&result| self.fits(result)) {
                self.items.push(result);
                done += 1;
            }
            if done == steps {
                break;
            }
        }
    }

    fn recent(&mut self) -> Item {
        if self.items.is_empty() || self.chance(0.04) {
            let ty = Type::new(self.dtype(), &self.dims());
            return self.fresh(&ty);
        }
        // All that follows from an empty tensor is trivial, so such a chain is mostly left behind.
        let is_empty = self.ty(self.items[self.items.len() - 1]).count() == 0;
        let back =
            if self.chance(if is_empty { 0.2 } else { 0.7 }) { 0 } else { self.below(self.items.len()) };
        self.items[self.items.len() - 1 - back]
    }

    /// A second operand: an earlier value, adapted if need be, or a new one.
    fn operand(&mut self, ty: &Type) -> Option<Item> {
        let earlier = |this: &mut Self, fits: &dyn Fn(&Type) -> bool| {
            let fitting: Vec<_> = this.items.iter().copied().filter(|item| fits(&this.ty(*item))).collect();
            fitting.choose(this.rng).copied()
        };
        let found = match self.below(8) {
            0..3 => earlier(self, &|other| other == ty),
            3 => earlier(self, &|other| other.dtype == ty.dtype).and_then(|x| self.refit(x, &ty.dims)),
            4 | 5 => {
                let kept = self.subset(ty.rank(), 0.5);
                let x = self.fresh(&ty.with_dims(&pick(&ty.dims, &kept)));
                Some(Item { value: self.b.broadcast(x.value, &ty.dims, &kept).ok()?, ..x })
            }
            _ => None,
        };
        found.or_else(|| Some(self.fresh(ty)))
    }

    /// A parameter, a constant or an iota.
    fn fresh(&mut self, ty: &Type) -> Item {
        if ty.rank() > 0 && ty.dtype.bits() >= 16 && self.chance(0.05) {
            let dim = self.below(ty.rank());
            if ty.dims[dim] <= 256 {
                let value = self.b.iota(ty.clone(), dim).expect("the dimension exists");
                return Item { value, facts: Facts::integers(ty.dims[dim] as f64) };
            }
        }
        let flavour = self.below(10);
        let tensor = Tensor::from_bits(ty.clone(), |_| {
            let real = ty.dtype.real();
            let parts = (0..ty.dtype.bits()).step_by(real.bits() as usize);
            parts.fold(0, |bits, shift| bits | element(self.rng, real, flavour).to_bits(real) << shift)
        });
        let splat = ty.count() > 0 && self.chance(0.06);
        self.input(if splat { Tensor::from_bits(ty.clone(), |_| tensor.bits(0)) } else { tensor })
    }

    fn input(&mut self, tensor: Tensor) -> Item {
        let facts = Facts::of(&tensor);
        if self.depth > 0 || self.chance(if tensor.splat().is_some() { 0.6 } else { 0.15 }) {
            return Item { value: self.b.constant(tensor), facts };
        }
        let value = self.b.param(tensor.ty().clone());
        self.args.push(tensor);
        Item { value, facts }
    }

    /// Adds an op with one result, unless its operands do not suit it.
    fn add(&mut self, op: Op, operands: &[Item], facts: Facts) -> Option<Item> {
        let operands: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let value = self.b.op(op, &operands).ok()?;
        Some(Item { value, facts: facts.for_type(self.b.dtype(value)) })
    }

    /// An empty dimension counts as 1, or the others could grow without bound.
    fn fits(&self, item: Item) -> bool {
        self.ty(item).dims.iter().map(|&size| size.max(1)).product::<usize>() <= self.recipe.elements
    }

    fn ty(&self, item: Item) -> Type {
        self.b.ty(item.value)
    }

    fn dtype(&mut self) -> DType {
        use DType::*;
        if self.recipe.favours_pixels && self.chance(0.7) {
            return self.choose(&[Bool, I8, U8, U8, I16, U16, BF16, C64]);
        }
        let common = [F32, F32, F32, F32, F32, I32, I32, F64, I64, BF16, F16, I8, U8, U32, Bool];
        if self.chance(0.75) { self.choose(&common) } else { self.choose(DType::ALL) }
    }

    fn dims(&mut self) -> Dims {
        if self.recipe.favours_pixels {
            return [self.choose(&[1, 1, 3]), 16 + self.below(150), self.choose(&[1, 2, 2, 3, 3, 4, 6])][..]
                .into();
        }
        let rank = self.choose(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6, 8]);
        let mut room = self.recipe.elements / self.choose(&[1, 2, 4]);
        let mut dims = Dims::new();
        for left in (1..=rank).rev() {
            dims.push(self.size((room as f64).powf((1.5 / f64::from(left)).min(1.0)) as usize));
            room /= dims[dims.len() - 1].max(1);
        }
        dims.shuffle(self.rng);
        dims
    }

    /// Often near a power of two, and now and then 0.
    fn size(&mut self, most: usize) -> usize {
        let size = match self.below(100) {
            0 => 0,
            1..10 => 1,
            10..45 => {
                (1usize << self.rng.random_range(1..=most.max(2).ilog2())) + self.choose(&[0, 1, 1, 1, 2]) - 1
            }
            _ => 1 + self.below(most),
        };
        size.min(most.max(1))
    }

    /// 0 if `bound` is.
    fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound.max(1))
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn subset(&mut self, rank: usize, probability: f64) -> Dims {
        (0..rank).filter(|_| self.chance(probability)).collect()
    }

    fn permutation(&mut self, rank: usize) -> Dims {
        let mut permutation: Dims = (0..rank).collect();
        permutation.shuffle(self.rng);
        permutation
    }
}

/// The elements of one tensor share a `flavour`, from 0 to 9.
fn element(rng: &mut SmallRng, dtype: DType, flavour: usize) -> Number {
    const SPECIAL: [f64; 7] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -1.0];
    let rare = rng.random_bool(0.1);
    let Some(format) = dtype.float_format() else {
        let (min, max) = dtype.integer_range();
        return Number::Int(match flavour {
            _ if dtype == DType::Bool => rng.random_bool(0.1 + 0.09 * flavour as f64).into(),
            0..5 => rng.random_range(min.max(-9)..=max.min(9)),
            _ if rare => *[min, max, 0, -1, 1, dtype.bits().into()].choose(rng).expect("there are options"),
            _ => rng.random_range(min..=max),
        });
    };
    Number::Float(match flavour {
        0..4 => rng.random_range(-3..=3).into(),
        6 | 9 if rare => SPECIAL[rng.random_range(0..SPECIAL.len())],
        4..7 => f64::from(rng.random_range(-16..=16)) / 8.0,
        7 | 8 => rng.random_range(-2.0..2.0),
        _ => {
            format.decode(rng.random_range(0..=format.max_finite_bits()))
                * if rng.random() { 1.0 } else { -1.0 }
        }
    })
}

fn pick(values: &[usize], places: &[usize]) -> Dims {
    places.iter().map(|&place| values[place]).collect()
}
