//! Where the builder puts instructions, and which it leaves out.

use super::{Builder, Elem, Mem, Op, Ty, Value};

/// Checks how many regions are open around each instruction that `body` lists.
fn check_depths(expected: &[usize], body: impl FnOnce(&Builder, &[Value], &mut Vec<Value>)) {
    let mut watched = Vec::new();
    let function = Builder::function("test", &[Ty::I64; 2], None, |b, params| body(b, params, &mut watched));
    let depth = |value: &Value| {
        let before =
            || function.order.iter().take_while(|&other| other != value).map(|&other| function.op(other));
        before().filter(|op| matches!(op, Op::Begin(_))).count()
            - before().filter(|op| matches!(op, Op::End(_))).count()
    };
    assert_eq!(watched.iter().map(depth).collect::<Vec<_>>(), expected, "{function}");
}

#[test]
fn pure_work_leaves_the_loops_that_it_does_not_depend_on() {
    check_depths(&[0, 1, 2, 3], |b, p, watched| {
        b.each(0, p[0], 1, |i| {
            b.each(0, p[1], 1, |j| {
                watched.extend([b.mul(p[0], p[1]), b.mul(i, p[1]), b.mul(i, j)]);
                b.when(j, || watched.push(b.xor(i, j)));
            });
        });
    });
}

#[test]
fn what_may_trap_stays_behind_its_conditions() {
    let invariant = Mem::new(Ty::F32).invariant();
    check_depths(&[1, 0, 0, 1, 2, 1], |b, p, watched| {
        b.each(0, p[0], 1, |i| {
            watched.extend([
                b.div(p[1], p[0]),
                b.div(p[1], 3),
                b.load(invariant, p[1]),
                b.load(Ty::F32, p[1]),
            ]);
            b.when(i, || watched.push(b.load(invariant, p[0])));
            b.when(p[1], || b.ret(None));
            watched.push(b.load(invariant, p[0]));
        });
    });
}

#[test]
fn equal_expressions_are_one_value() {
    Builder::function("test", &[Ty::I64, Ty::I64, Ty::F32], None, |b, p| {
        assert_eq!(b.index(p[0], b.add(p[1], 3), 4), b.add(b.add(p[0], b.shl(p[1], 2)), 12));
        assert_eq!(b.sub(b.add(p[0], 5), b.add(p[0], 2)), b.i64(3));
        assert_eq!(b.extract(b.splat(p[2], 8), 5), p[2]);
        assert_eq!(b.bitcast(b.bitcast(p[2], Elem::I32), Elem::F32), p[2]);
        // These differ for -0.0, and for NaN and infinity.
        assert_ne!(b.add(p[2], 0.0), p[2]);
        assert_eq!(b.as_bits(b.mul(p[2], 0.0)), None);
    });
}
