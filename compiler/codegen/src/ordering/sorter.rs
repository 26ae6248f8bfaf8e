//! What all sorting methods share: reading elements, turning them into keys and writing them in order.

use xlift_hlo::DType;
use xlift_passes::ordering::{Operand, Order, Sort};

use crate::element;
use crate::kernel::KernelCall;
use crate::kir::{Builder, Elem, Value};

pub struct Sorter<'a> {
    pub b: &'a Builder,
    pub sort: &'a Sort,
    pub scratch: Value,
    columns: Vec<Column>,
}

/// An operand, and its addresses.
struct Column {
    dtype: DType,
    input: Option<Value>,
    output: Option<Value>,
}

impl<'a> Sorter<'a> {
    pub fn new(sort: &'a Sort, call: &KernelCall, b: &'a Builder) -> Self {
        let (inputs, outputs) = call.pointers.split_at(sort.operands.iter().filter(|x| x.is_input).count());
        let (mut inputs, mut outputs) = (inputs.iter().copied(), outputs.iter().copied());
        let column = |operand: &Operand| Column {
            dtype: operand.dtype,
            input: operand.is_input.then(|| inputs.next()).flatten(),
            output: operand.is_output.then(|| outputs.next()).flatten(),
        };
        Self { b, sort, scratch: call.scratch, columns: sort.operands.iter().map(column).collect() }
    }

    /// The index of a line's first element in the inputs.
    pub fn start_of(&self, line: Value) -> Value {
        self.start_in(line, self.sort.lines.length)
    }

    /// Each operand's elements at `lanes` consecutive positions of a line.
    pub fn read_along(&self, line: Value, position: Value, lanes: usize) -> Vec<Value> {
        let (b, inner) = (self.b, self.sort.lines.inner);
        let (start, steps) = (self.start_of(line), b.iota(Elem::I64.x(lanes)));
        if inner > 1 && lanes > 1 {
            return self.gather(
                b.index(start, position, inner),
                b.mul(b.iota(self.offset_elem().x(lanes)), inner),
                b.add(steps, position),
            );
        }
        self.load(b.index(start, position, inner), b.add(steps, position))
    }

    /// Each operand's consecutive elements from `index` on, which are at `positions` in their lines.
    pub fn load(&self, index: Value, positions: Value) -> Vec<Value> {
        let (b, lanes) = (self.b, positions.lanes());
        self.read(positions, |dtype, input| {
            element::load(b, dtype, b.index(input, index, dtype.bytes()), lanes, lanes)
        })
    }

    /// Each operand's elements at the indices `base + offsets`, which are at `positions` in their lines.
    pub fn gather(&self, base: Value, offsets: Value, positions: Value) -> Vec<Value> {
        let b = self.b;
        self.read(b.splat(positions, offsets.lanes()), |dtype, input| {
            element::gather(b, dtype, b.index(input, base, dtype.bytes()), b.mul(offsets, dtype.bytes()))
        })
    }

    /// An integer type that holds any offset into an operand, in bytes.
    pub fn offset_elem(&self) -> Elem {
        if self.sort.lines.count() * self.sort.lines.length < 1 << 28 { Elem::I32 } else { Elem::I64 }
    }

    /// What [`Self::precedes`] compares. Keys become signed 32-bit words that ascend, the first mattering most.
    pub fn ranks(&self, elements: Vec<Value>) -> Vec<Value> {
        let Order::Keys(keys) = &self.sort.order else { return elements };
        let b = self.b;
        let values = element::apply_func(b, &keys.func, &elements);
        let mut words = Vec::new();
        for ((value, ty), &descending) in
            values.into_iter().zip(keys.func.result_types()).zip(&keys.descending)
        {
            let key = match element::order_key(b, ty.dtype, value) {
                // A short key differs only in its low bits, which are all that a radix sort looks at.
                key if ty.dtype == DType::BF16 => b.xor(b.ushr(key, 16), 1 << 15),
                key if ty.dtype.is_signed() && ty.dtype.is_integer() && ty.dtype.bits() < 32 => {
                    b.add(key, 1 << (ty.dtype.bits() - 1))
                }
                key => key,
            };
            let key = if descending { b.not(key) } else { key };
            if key.elem() == Elem::I64 {
                words.push(b.convert(b.ushr(key, 32), Elem::I32));
                words.push(b.xor(b.convert(key, Elem::I32), i32::MIN));
            } else {
                words.push(key);
            }
        }
        words
    }

    /// Whether the element with ranks `x` goes before that with `y`. Where they tie, `tie` decides, or else no.
    pub fn precedes(&self, x: &[Value], y: &[Value], tie: Option<Value>) -> Value {
        let b = self.b;
        let Order::Comparator(less) = &self.sort.order else {
            return x.iter().zip(y).rfold(tie.unwrap_or(b.constant(Elem::I32.x(1), 0)), |later, (&x, &y)| {
                b.or(b.lt(x, y), b.and(b.eq(x, y), later))
            });
        };
        let less = |x: &[Value], y: &[Value]| {
            element::apply_func(b, less, &x.iter().zip(y).flat_map(|(&x, &y)| [x, y]).collect::<Vec<_>>())[0]
        };
        let before = less(x, y);
        // A comparator such as `<=` says that equal elements go before each other.
        tie.map_or(before, |tie| b.select(b.xor(before, less(y, x)), before, tie))
    }

    /// Visits, in order, the positions in `from..to` whose ranks precede `bound(state)`, and all of those in a
    /// chunk that starts before `unfiltered`. `visit` takes and gives the state.
    pub fn each_candidate(
        &self,
        [from, to, unfiltered]: [Value; 3],
        state: &[Value],
        ranks_at: impl Fn(Value) -> Vec<Value>,
        bound: impl Fn(&[Value]) -> Vec<Value>,
        visit: impl Fn(Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let b = self.b;
        b.for_(from, to, Sort::CHUNK, state, |i, state| {
            // The last chunk overlaps the one before it.
            let is_whole = b.as_int(b.urem(b.sub(to, from), Sort::CHUNK)) == Some(0);
            let start = if is_whole { i } else { b.min(i, b.sub(to, Sort::CHUNK)) };
            let hits = self.precedes(&ranks_at(start), &bound(state), None);
            let forced = b.lt(i, unfiltered);
            let visit_hits = || {
                let hits = b.or(b.mask_bits(hits), b.and(forced, (1i64 << Sort::CHUNK) - 1));
                let start = [&[b.ushr(hits, b.sub(i, start))], state].concat();
                let step = |state: &[Value]| {
                    let others = b.and(state[0], b.sub(state[0], 1));
                    [vec![others], visit(b.add(i, b.ctz(state[0])), &state[1..])].concat()
                };
                b.while_(&start, |state| state[0], step).split_off(1)
            };
            b.if_(b.or(b.any(hits), forced), visit_hits, || state.to_vec())
        })
    }

    /// Fills a line of each output. `position_at` says which element goes to each place. If it gives a vector,
    /// that many lines are filled, which have to be adjacent in memory.
    pub fn write_line(&self, line: Value, position_at: impl FnOnce(Value) -> Value) {
        let (b, inner) = (self.b, self.sort.lines.inner);
        let (from, to) = (self.start_of(line), self.start_in(line, self.sort.keep));
        b.each(0, self.sort.keep, 1, |place| {
            let position = position_at(place);
            let offset = b.mul_add(position, inner, b.iota(position.ty()));
            for &Column { dtype, input, output } in &self.columns {
                let (raw, bytes) = (element::storage(dtype), dtype.bytes());
                let (dtype, value) = match input {
                    Some(input) => {
                        (raw, element::gather(b, raw, b.index(input, from, bytes), b.mul(offset, bytes)))
                    }
                    None => (dtype, self.position_as(dtype, position)),
                };
                if let Some(output) = output {
                    let address = b.index(b.index(output, to, bytes), place, inner * bytes);
                    element::store(b, dtype, address, value, value.lanes());
                }
            }
        });
    }

    /// Loads a position that is stored in 32 bits.
    pub fn load_position(&self, address: Value) -> Value {
        self.b.convert_unsigned(self.b.load(Elem::I32.x(1), address), Elem::I64)
    }

    fn position_as(&self, dtype: DType, position: Value) -> Value {
        element::convert(
            self.b,
            if position.elem() == Elem::I64 { DType::I64 } else { DType::I32 },
            dtype,
            position,
        )
    }

    fn start_in(&self, line: Value, length: usize) -> Value {
        let (b, inner) = (self.b, self.sort.lines.inner);
        b.add(b.mul(b.udiv(line, inner), length * inner), b.urem(line, inner))
    }

    fn read(&self, positions: Value, load: impl Fn(DType, Value) -> Value) -> Vec<Value> {
        let read = |column: &Column| match column.input {
            Some(input) => load(column.dtype, input),
            None => self.position_as(column.dtype, positions),
        };
        self.columns.iter().map(read).collect()
    }
}
