//! Loops, branches and calls, with more live values than there are registers.

use itertools::Itertools;
use xlift_hlo::Tensor;

use super::arithmetic::binary;
use super::{Random, for_each_isa};
use crate::kir::{BinaryOp, Builder, Elem, Ty, Unit, Value};
use crate::{Isa, Jit};

/// A statement of a random program over variables that each hold a scalar and a vector.
#[derive(Debug)]
enum Statement {
    Assign {
        to: usize,
        op: BinaryOp,
        from: [usize; 2],
    },
    AddConstant {
        to: usize,
        constant: u64,
    },
    Swap(usize, usize),
    /// Adds the scalar to the vector, and then the vector's last lane to another scalar.
    Mix {
        from: usize,
        to: usize,
    },
    Divide {
        to: usize,
        by: usize,
    },
    /// Passes a variable through memory.
    Exchange(usize),
    For {
        trips: usize,
        index_to: usize,
        body: Vec<Statement>,
    },
    While {
        trips: usize,
        body: Vec<Statement>,
    },
    If {
        less: [usize; 2],
        branches: [Vec<Statement>; 2],
    },
}

const LANES: usize = 4;

fn draw(random: &mut Random, variables: usize, depth: usize) -> Vec<Statement> {
    use BinaryOp::*;
    let statement = |random: &mut Random| {
        let [a, b, c] = [(); 3].map(|()| random.below(variables));
        match random.below(if depth == 0 { 12 } else { 17 }) {
            0..=6 => {
                Statement::Assign { to: a, op: random.pick(&[Add, Add, Sub, Xor, Mul, Max]), from: [b, c] }
            }
            7 => Statement::AddConstant { to: a, constant: random.lane(Elem::I64) },
            8 => Statement::Swap(a, b),
            9 => Statement::Mix { from: a, to: b },
            10 => Statement::Divide { to: a, by: b },
            11 => Statement::Exchange(a),
            12 | 13 => Statement::For { trips: a, index_to: b, body: draw(random, variables, depth - 1) },
            14 => Statement::While { trips: a, body: draw(random, variables, depth - 1) },
            _ => {
                Statement::If { less: [a, b], branches: [(); 2].map(|()| draw(random, variables, depth - 1)) }
            }
        }
    };
    (0..random.below(12)).map(|_| statement(random)).collect()
}

/// Lane 0 is the scalar. The last variable is the one in memory.
fn interpret(program: &[Statement], state: &mut [[u64; LANES + 1]]) {
    for statement in program {
        match *statement {
            Statement::Assign { to, op, from: [a, b] } => {
                state[to] = std::array::from_fn(|i| binary(op, Elem::I64, state[a][i], state[b][i]));
            }
            Statement::AddConstant { to, constant } => {
                state[to] = state[to].map(|x| x.wrapping_add(constant))
            }
            Statement::Swap(a, b) => state.swap(a, b),
            Statement::Mix { from, to } => {
                let scalar = state[from][0];
                state[from][1..].iter_mut().for_each(|lane| *lane = lane.wrapping_add(scalar));
                state[to][0] = state[to][0].wrapping_add(state[from][LANES]);
            }
            Statement::Divide { to, by } => state[to][0] ^= state[to][0] / (state[by][0] & 255 | 1),
            Statement::Exchange(a) => state.swap(a, state.len() - 1),
            Statement::For { trips, index_to, ref body } => {
                for index in 0..state[trips][0] & 3 {
                    state[index_to][0] ^= index;
                    interpret(body, state);
                }
            }
            Statement::While { trips, ref body } => {
                (0..state[trips][0] & 3).for_each(|_| interpret(body, state))
            }
            Statement::If { less: [a, b], ref branches } => {
                interpret(&branches[usize::from(state[a][0] >= state[b][0])], state);
            }
        }
    }
}

/// `state` holds the scalar and then the vector of each variable.
fn emit(b: &Builder, program: &[Statement], state: &[Value], memory: Value) -> Vec<Value> {
    let mut v = state.to_vec();
    for statement in program {
        // Only variables that change are carried, so that the others live through a region.
        let region = |v: &mut Vec<Value>, bodies: &[&[Statement]], also: Option<usize>, build: &Region| {
            let mut written = also.into_iter().collect_vec();
            bodies.iter().for_each(|body| writes(body, &mut written));
            let slots = written.iter().sorted().dedup().flat_map(|&i| [2 * i, 2 * i + 1]).collect_vec();
            let outer = v.clone();
            let run = |which: usize, carried: &[Value], index: Option<Value>| {
                let mut inner = outer.clone();
                slots.iter().zip(carried).for_each(|(&slot, &value)| inner[slot] = value);
                also.zip(index)
                    .into_iter()
                    .for_each(|(to, index)| inner[2 * to] = b.xor(inner[2 * to], index));
                let after = emit(b, bodies[which], &inner, memory);
                slots.iter().map(|&slot| after[slot]).collect_vec()
            };
            let results = build(&outer, &slots.iter().map(|&slot| outer[slot]).collect_vec(), &run);
            slots.iter().zip(results).for_each(|(&slot, value)| v[slot] = value);
        };
        match *statement {
            Statement::Assign { to, op, from: [x, y] } => {
                (0..2).for_each(|i| v[2 * to + i] = b.binary(op, v[2 * x + i], v[2 * y + i]));
            }
            Statement::AddConstant { to, constant } => {
                (0..2).for_each(|i| v[2 * to + i] = b.add(v[2 * to + i], constant))
            }
            Statement::Swap(x, y) => (0..2).for_each(|i| v.swap(2 * x + i, 2 * y + i)),
            Statement::Mix { from, to } => {
                v[2 * from + 1] = b.add(v[2 * from + 1], v[2 * from]);
                v[2 * to] = b.add(v[2 * to], b.extract(v[2 * from + 1], LANES - 1));
            }
            Statement::Divide { to, by } => {
                v[2 * to] = b.xor(v[2 * to], b.udiv(v[2 * to], b.or(b.and(v[2 * by], 255), 1)));
            }
            Statement::Exchange(x) => (0..2).for_each(|i| {
                let (address, old) = (b.index(memory, i, 8), v[2 * x + i]);
                v[2 * x + i] = b.load(old.ty(), address);
                b.store(address, old);
            }),
            Statement::For { trips, index_to, ref body } => {
                region(&mut v, &[body], Some(index_to), &|v, init, run| {
                    b.for_(0, b.and(v[2 * trips], 3), 1, init, |index, carried| run(0, carried, Some(index)))
                })
            }
            Statement::While { trips, ref body } => region(&mut v, &[body], None, &|v, init, run| {
                let init = [&[b.and(v[2 * trips], 3)], init].concat();
                b.while_(&init, |c| b.gt(c[0], 0), |c| [vec![b.sub(c[0], 1)], run(0, &c[1..], None)].concat())
                    .split_off(1)
            }),
            Statement::If { less: [x, y], branches: [ref yes, ref no] } => {
                region(&mut v, &[yes, no], None, &|v, init, run| {
                    b.if_(b.ult(v[2 * x], v[2 * y]), || run(0, init, None), || run(1, init, None))
                })
            }
        }
    }
    v
}

type Body<'a> = dyn Fn(usize, &[Value], Option<Value>) -> Vec<Value> + 'a;
type Region<'a> = dyn Fn(&[Value], &[Value], &Body) -> Vec<Value> + 'a;

fn writes(program: &[Statement], written: &mut Vec<usize>) {
    for statement in program {
        match statement {
            Statement::Assign { to, .. }
            | Statement::AddConstant { to, .. }
            | Statement::Divide { to, .. }
            | Statement::Exchange(to) => written.push(*to),
            Statement::Swap(a, b) | Statement::Mix { from: a, to: b } => written.extend([a, b]),
            Statement::For { index_to, body, .. } => {
                written.push(*index_to);
                writes(body, written);
            }
            Statement::While { body, .. } => writes(body, written),
            Statement::If { branches, .. } => branches.iter().for_each(|branch| writes(branch, written)),
        }
    }
}

#[test]
fn random_programs_under_register_pressure() {
    const STRIDE: usize = 8 * (LANES + 1);
    for seed in 0..120 {
        let mut random = Random(seed);
        let variables = random.pick(&[3, 8, 13, 16, 30]);
        let program = draw(&mut random, variables, 3);
        let start = (0..=variables).map(|_| [(); LANES + 1].map(|()| random.next())).collect_vec();
        let mut expected = start.clone();
        interpret(&program, &mut expected);
        let body = |b: &Builder, p: &[Value]| {
            let address = |slot: usize| b.add(p[0], slot / 2 * STRIDE + slot % 2 * 8);
            let load = |slot: usize| b.load(Elem::I64.x([1, LANES][slot % 2]), address(slot));
            let state =
                emit(b, &program, &(0..2 * variables).map(load).collect_vec(), address(2 * variables));
            state.iter().enumerate().for_each(|(slot, &value)| b.store(address(slot), value));
        };
        for_each_isa(1, body, |isa, call| {
            let mut state = start.clone();
            call(&[state.as_mut_ptr() as usize]);
            assert!(state == expected, "seed {seed} on {isa:?}: {program:?}");
        });
    }
}

#[test]
fn stack_arguments_large_frames_and_early_returns() {
    let body = |b: &Builder, p: &[Value]| {
        let slot = b.stack_slot(40_000);
        b.each(0, 5000, 1, |i| b.store(b.index(slot, i, 8), b.mul(i, p[11])));
        b.each(0, 5000, 1, |i| {
            let stored = b.load(Ty::I64, b.index(slot, i, 8));
            b.prefetch(stored);
            b.when(b.gt(stored, p[0]), || b.ret(Some(p.iter().fold(i, |sum, &x| b.add(b.mul(sum, 2), x)))));
        });
    };
    for_each_isa(12, body, |isa, call| {
        let mut args = [1000, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
        assert_eq!(call(&args) as usize, args.iter().fold(91, |sum, x| sum * 2 + x), "{isa:?}");
        args[0] = 1 << 40;
        assert_eq!(call(&args), 0, "{isa:?}");
    });
}

#[test]
fn calls_data_and_imports() {
    for isa in Isa::all_on_host() {
        let unit = Unit::new();
        let table = unit.data(&2.5f64.to_le_bytes());
        let tensor = unit.tensor(Tensor::from_slice(&[2], &[0.0f64, 4.0]).unwrap());
        let scale = |b: &Builder, p: &[Value]| {
            let [x, y] =
                [b.address(table), b.add(b.address(tensor), 8)].map(|address| b.load(Ty::F64, address));
            b.ret(Some(b.add(b.mul(p[1], b.mul(x, y)), b.convert(p[0], Elem::F64))));
        };
        let leaf = unit.function_once("key", "scale", &[Ty::I32, Ty::F64], Some(Ty::F64), scale);
        assert_eq!(leaf, unit.function_once("key", "scale", &[], None, |_, _| unreachable!()));
        let main = unit.function("main", &[Ty::I64], Some(Ty::I64), |b, p| {
            let one = b.constant(Ty::I32, 1);
            let once = b.call(leaf, &[one, b.convert(p[0], Elem::F64)]).unwrap();
            let twice = b.call_indirect(b.address(leaf), &[one, once], Some(Ty::F64)).unwrap();
            let rest =
                b.call(unit.import("fmod", Some(Ty::F64)), &[twice, b.constant(Ty::F64, 300)]).unwrap();
            b.ret(Some(b.convert(rest, Elem::I64)));
        });
        let jit = Jit::compile(unit, &isa).unwrap();
        // SAFETY: the function reads only its own data.
        assert_eq!(unsafe { jit.call(main, &[7]) }, 711 % 300, "{isa:?}");
    }
}
