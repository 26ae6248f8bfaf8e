//! Loops, branches and calls, whose bodies are random programs too.

use xlift_hlo::{Builder, DType, Op, Region, Tensor, Type, Value};

use super::program::prune;
use super::{Facts, Generator, Item};

const MAX_DEPTH: usize = 2;

impl Generator<'_> {
    /// A counted loop over some changing values, which may trade places, and one that stays.
    pub(super) fn repeat(&mut self, x: Item) -> Option<Item> {
        let (b, trips) = (self.b, self.choose(&[0, 1, 2, 3, 3, 9, 10]));
        let mut changing = self.companions(x)?;
        changing.retain(|item| item.facts.is_exact());
        let first = *changing.first()?;
        let (fixed, limit) = (self.recent(), self.input(Tensor::scalar(DType::I32, trips)));
        let counter = Item { value: b.scalar(DType::I32, 0), facts: Facts::integers(10.0) };
        let unknown = |item: &Item| Item { facts: Facts::ANY.for_type(b.dtype(item.value)), ..*item };
        let state: Vec<_> = [counter, limit, fixed].into_iter().chain(changing.iter().map(unknown)).collect();

        let body = self.body(&state, |inner, params| {
            let mut next =
                vec![inner.b.add(params[0], inner.b.scalar(DType::I32, 1)).ok()?, params[1], params[2]];
            for (&old, &param) in changing.iter().zip(&params[3..]) {
                // Updating the state in place is what loops mostly do.
                if inner.chance(0.4) {
                    let update =
                        inner.choose(&[Generator::update_slice, Generator::update_slice, Generator::scatter]);
                    let updated = update(inner, Item { value: param, ..unknown(&old) });
                    inner.items.extend(updated);
                }
                next.push(inner.latest(&b.ty(old.value))?);
            }
            Some(next)
        })?;
        let cond = b.region(body.param_types().cloned(), |b, state| Ok([b.lt(state[0], state[1])?])).ok()?;
        let results = b.push(Op::While { cond, body }, &values(&state)).ok()?;
        self.items.extend(results[4..].iter().zip(&state[4..]).map(|(&value, old)| Item { value, ..*old }));
        Some(Item { value: results[3], ..unknown(&first) })
    }

    pub(super) fn branch(&mut self, x: Item) -> Option<Item> {
        let (args, ty, count) = (self.companions(x)?, self.ty(x), 1 + self.below(3));
        let branches = (0..count).map(|_| self.body(&args, |inner, _| Some(vec![inner.latest(&ty)?])));
        let mut branches = branches.collect::<Option<Vec<_>>>()?;
        if count == 1 {
            return self.add(Op::Call(branches.pop()?), &args, Facts::ANY);
        }
        let index = Tensor::scalar(DType::I32, self.below(5) as i32 - 1);
        let index = self.input(index);
        self.add(Op::Case(branches), &[&[index], &args[..]].concat(), Facts::ANY)
    }

    /// `x`, and up to two more values of its type.
    fn companions(&mut self, x: Item) -> Option<Vec<Item>> {
        let mut items = vec![(self.depth < MAX_DEPTH).then_some(x)?];
        for _ in 0..self.below(3) {
            items.push(self.operand(&self.ty(x))?);
        }
        Some(items)
    }

    fn body(
        &mut self,
        params: &[Item],
        results: impl FnOnce(&mut Generator, &[Value]) -> Option<Vec<Value>>,
    ) -> Option<Region> {
        let (b, steps) = (Builder::new(), 1 + self.below(self.recipe.steps / 2));
        let items: Vec<_> = params.iter().map(|&old| Item { value: b.param(self.ty(old)), ..old }).collect();
        let params = values(&items);
        let mut inner = Generator {
            b: &b,
            rng: self.rng,
            recipe: self.recipe,
            items,
            args: Vec::new(),
            depth: self.depth + 1,
        };
        inner.grow(steps);
        let results = results(&mut inner, &params)?;
        Some(prune(&b.finish(&results), &results, &params).0.into())
    }

    /// Takes a recent exact value, and gives it this type.
    fn latest(&mut self, ty: &Type) -> Option<Value> {
        let exact_type = self.chance(0.5);
        let fits = |&item: &Item| item.facts.is_exact() && (!exact_type || self.ty(item) == *ty);
        let item = self.items.remove(self.items.iter().rposition(fits)?);
        self.items.insert(0, item);
        let item = if self.ty(item).dims == ty.dims { item } else { self.refit(item, &ty.dims)? };
        self.b.convert(item.value, ty.dtype).ok()
    }
}

fn values(items: &[Item]) -> Vec<Value> {
    items.iter().map(|item| item.value).collect()
}
