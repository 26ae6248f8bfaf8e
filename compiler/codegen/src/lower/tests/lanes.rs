//! Operations that move data between lanes.

use itertools::{Itertools, iproduct};

use super::{LANES, NARROW, Random, all_types, check_any};
use crate::kir::{Elem, Ty, Value};

fn vector_types() -> impl Iterator<Item = Ty> {
    all_types().filter(|ty| ty.is_vector())
}

#[test]
fn shuffles() {
    let mut random = Random(3);
    let floats = iproduct!(vector_types().filter(|ty| ty.elem.is_float()), [4, 8, 16]);
    for (ty, lanes) in floats.chain([(NARROW[0], 32), (NARROW[2], 16)]) {
        let n = ty.lanes();
        let regular: [&dyn Fn(usize) -> usize; 12] = [
            &|i| i,
            &|i| i + n / 2,
            &|i| i + 1,
            &|i| 2 * n - 1 - i % n,
            &|i| i ^ 1,
            &|i| i ^ (n / 2),
            &|i| 2 * i,
            &|i| 2 * i + 1,
            &|i| i / 2 + i % 2 * n,
            &|i| n / 2 + i / 2 + i % 2 * n,
            &|i| i + i % 2 * n,
            &|_| n - 1,
        ];
        let mut patterns = regular.map(|index| (0..lanes).map(|i| index(i) % (2 * n)).collect_vec()).to_vec();
        patterns.extend(
            [2, 4, n, 2 * n, 2 * n].map(|limit| (0..lanes).map(|_| random.below(limit)).collect_vec()),
        );
        for pattern in patterns {
            let expected = |x: &[Vec<u64>], i: usize| Some(x[pattern[i] / n][pattern[i] % n]);
            check_any(
                &pattern,
                (&[ty, ty], ty.with_lanes(lanes)),
                |b, x| b.shuffle(x[0], x[1], &pattern),
                expected,
            );
        }
    }
}

#[test]
fn vectors_interleave_and_come_apart_again() {
    for (ty, ways) in
        iproduct!([Elem::F32.x(8), Elem::F32.x(16), Elem::F64.x(4), NARROW[0], NARROW[2]], 2..=5)
    {
        let (n, last) = (ty.lanes(), ways - 1);
        let types = (&vec![ty; ways][..], ty);
        let together = |x: &[Vec<u64>], i: usize| Some(x[(last * n + i) % ways][(last * n + i) / ways]);
        check_any("interleave", types, |b, x| b.interleave(x, 1)[last], together);
        let second = (0..n).map(|lane| ((lane * ways + 1) / n, (lane * ways + 1) % n)).collect_vec();
        let picks = |x: &[Value]| second.iter().map(|&(source, lane)| (x[source], lane)).collect_vec();
        check_any("pick", types, |b, x| b.pick(&picks(x)), |x, i| Some(x[second[i].0][second[i].1]));
    }
}

#[test]
fn transposes() {
    for ty in vector_types().filter(|ty| ty.lanes() <= 8) {
        let (n, square) = (ty.lanes(), ty.with_lanes(ty.lanes() * ty.lanes()));
        let body = |b: &crate::kir::Builder, x: &[Value]| {
            let rows = b.transpose(&(0..n).map(|row| b.slice(x[0], row * n, n)).collect_vec());
            rows.into_iter().tree_reduce(|low, high| b.concat(low, high)).unwrap()
        };
        check_any("transpose", (&[square], square), body, |x, i| Some(x[0][i % n * n + i / n]));
    }
}

#[test]
fn lanes_go_in_and_out() {
    for ty in vector_types() {
        let n = ty.lanes();
        let rotated = |x: &[Vec<u64>], i: usize| Some(x[0][(i + 1) % n]);
        check_any(
            "build",
            (&[ty], ty),
            |b, x| b.build(&(0..n).map(|i| b.extract(x[0], (i + 1) % n)).collect_vec()),
            rotated,
        );
        check_any("splat", (&[ty.scalar()], ty), |b, x| b.splat(x[0], n), |x, _| Some(x[0][0]));
        check_any("splat", (&[ty], ty), |b, x| b.splat(b.extract(x[0], n - 1), n), |x, _| Some(x[0][n - 1]));
        let parity = |x: &[Vec<u64>], _| x[0].iter().copied().reduce(|a, b| a ^ b);
        check_any("fold", (&[ty], ty.scalar()), |b, x| b.fold_lanes(x[0], |p, q| b.xor(p, q)), parity);
    }
}

#[test]
fn permutes() {
    for (table, lanes) in iproduct!(vector_types(), LANES) {
        let result = table.with_lanes(lanes);
        let expected = |x: &[Vec<u64>], i: usize| Some(x[0][x[1][i] as usize % table.lanes()]);
        check_any("permute", (&[table, result.int()], result), |b, x| b.permute(x[0], x[1]), expected);
    }
}

#[test]
fn masks_reduce() {
    for (elem, lanes) in iproduct!([Elem::I32, Elem::I64], [1, 4, 8, 64]) {
        let types = (&[elem.x(lanes)][..], Ty::I64);
        let bits = |x: &[Vec<u64>]| x[0].iter().rev().fold(0, |bits, &lane| bits << 1 | u64::from(lane == 1));
        check_any("bits", types, |b, x| b.mask_bits(b.eq(x[0], 1)), |x, _| Some(bits(x)));
        check_any("any", types, |b, x| b.mask_bits(b.any(b.eq(x[0], 1))), |x, _| Some((bits(x) != 0).into()));
        check_any("all", types, |b, x| b.mask_bits(b.all(b.ne(x[0], 1))), |x, _| Some((bits(x) == 0).into()));
    }
}
