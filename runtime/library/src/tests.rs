//! Each routine, in each type, must give factors that multiply back to its operand.

use std::f64::consts::TAU;

use bytemuck::cast_slice;
use num_complex::{Complex32, Complex64};

use super::*;
use crate::element::Element;

/// Rows of numbers. A vector is one row.
type Dense = Vec<Vec<Complex64>>;

/// Sizes on both sides of the panel and block widths.
const SHAPES: [(usize, usize); 6] = [(1, 1), (3, 3), (5, 2), (2, 6), (70, 41), (37, 67)];

fn build(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Complex64) -> Dense {
    (0..rows).map(|i| (0..columns).map(|j| entry(i, j)).collect()).collect()
}

fn scattered<T: Element>(rows: usize, columns: usize) -> Dense {
    let part = |k: usize| ((k * k * 7919 + k * 31 + 5) % 2039) as f64 / 1024.0 - 1.0;
    build(rows, columns, |i, j| T::narrow(Complex64::new(part(i * 97 + j), part(j * 89 + i + 9))).widen())
}

fn times(a: &Dense, b: &Dense) -> Dense {
    build(a.len(), b[0].len(), |i, j| (0..b.len()).map(|k| a[i][k] * b[k][j]).sum())
}

fn adjoint(a: &Dense) -> Dense {
    build(a[0].len(), a.len(), |i, j| a[j][i].conj())
}

fn diagonal(values: &[Complex64]) -> Dense {
    build(values.len(), values.len(), |i, j| values[i] * f64::from(i == j))
}

fn upper(a: &Dense, rows: usize) -> Dense {
    build(rows, a[0].len(), |i, j| a[i][j] * f64::from(i <= j))
}

#[track_caller]
fn assert_close<T: Element>(actual: &Dense, expected: &Dense) {
    let size = expected.concat().iter().fold(1.0, |size, x| x.norm().max(size));
    let tolerance = size * if size_of::<T::Part>() == 4 { 2e-5 } else { 1e-12 };
    assert_eq!(actual.concat().len(), expected.concat().len());
    for (a, e) in actual.concat().into_iter().zip(expected.concat()) {
        assert!((a - e).norm() <= tolerance, "{a}, not {e}, in {}", std::any::type_name::<T>());
    }
}

fn encode<T: Element>(a: &Dense) -> Vec<u8> {
    cast_slice(&a.concat().into_iter().map(T::narrow).collect::<Vec<_>>()).to_vec()
}

fn decode<T: Element>(bytes: &[u8], columns: usize) -> Dense {
    let numbers: Vec<_> = bytemuck::pod_collect_to_vec::<u8, T>(bytes).into_iter().map(T::widen).collect();
    numbers.chunks(columns).map(<[_]>::to_vec).collect()
}

/// Calls a routine without threads and with them, which reuses its workspace, and returns results of these sizes in bytes.
fn call<T: Element, const N: usize>(
    (routine, triangle): (Routine, Triangle),
    dims: [usize; 3],
    operands: &[Vec<u8>],
    sizes: [usize; N],
) -> [Vec<u8>; N] {
    let dtype = [[DType::C64, DType::C128], [DType::F32, DType::F64]][usize::from(T::IS_REAL)]
        [size_of::<T::Part>() / 8];
    let prepared = Prepared::new(Descriptor {
        routine,
        dtype,
        triangle,
        operands: 0,
        batch: 1,
        dims,
        bytes: [0; MAX_BUFFERS],
    });
    let mut memory = workspace::Buffer::default();
    let lengths: [usize; 2 * MAX_BUFFERS] = std::array::from_fn(|k| match k.checked_sub(MAX_BUFFERS) {
        None => operands.get(k).map_or(0, Vec::len),
        Some(k) => sizes.get(k).copied().unwrap_or(0),
    });
    let mut buffers = memory.split::<u8, _>(lengths);
    buffers.iter_mut().zip(operands).for_each(|(buffer, operand)| buffer.copy_from_slice(operand));
    let [inputs, results] = buffers.as_chunks_mut::<MAX_BUFFERS>().0 else { unreachable!() };
    let backwards: Threads = &|count, task| (0..count).rev().for_each(|part| task(part..part + 1));
    let [alone, shared] = [None, Some(backwards)].map(|threads| {
        prepared.run(1, &inputs.each_ref().map(|input| &**input), results, threads);
        std::array::from_fn(|k| results[k].to_vec())
    });
    assert_eq!(alone, shared);
    shared
}

fn factor<T: Element, const N: usize>(
    routine: Routine,
    a: &Dense,
    more: &[Vec<u8>],
    sizes: [usize; N],
) -> [Vec<u8>; N] {
    let operands = [&[encode::<T>(a)], more].concat();
    call::<T, N>((routine, Triangle::default()), [1, a.len(), a[0].len()], &operands, sizes)
}

macro_rules! for_each_type {
    ($($test:ident: $check:ident,)+) => {
        $(#[test]
        fn $test() {
            for (m, n) in SHAPES {
                [$check::<f32>, $check::<f64>, $check::<Complex32>, $check::<Complex64>]
                    .iter()
                    .for_each(|check| check(m, n));
            }
        })+
    };
}

for_each_type! {
    lu_factors_even_a_singular_matrix: lu,
    reflectors_multiply_back: qr,
    hessenberg_forms_are_similar: hessenberg,
    cholesky_reads_one_triangle_or_fails: cholesky,
    triangular_systems_are_solved_in_every_form: triangular,
    tridiagonal_systems_are_solved: tridiagonal,
    eigenvectors_are_scaled_by_their_matrix: eigen,
    singular_vectors_multiply_back: svd,
    schur_forms_are_similar_and_triangular: schur,
}

fn lu<T: Element>(m: usize, n: usize) {
    let (mut a, k) = (scattered::<T>(m, n), m.min(n));
    a.iter_mut().for_each(|row| row[n / 2] = Complex64::ZERO);
    let [packed, swaps] = factor::<T, _>(Routine::Lu, &a, &[], [m * n * size_of::<T>(), 4 * k]);
    let packed = decode::<T>(&packed, n);
    let lower = build(m, k, |i, j| if i > j { packed[i][j] } else { f64::from(i == j).into() });
    let swaps = bytemuck::pod_collect_to_vec::<u8, i32>(&swaps);
    swaps.iter().enumerate().for_each(|(i, &row)| a.swap(i, row as usize - 1));
    assert_close::<T>(&times(&lower, &upper(&packed, k)), &a);
}

/// Multiplies the factors of a QR factorization.
fn restore<T: Element>(packed: &Dense, scales: Vec<u8>) -> Dense {
    let m = packed.len();
    let square = build(m, m, |i, j| packed[i].get(j).copied().unwrap_or_default());
    let [q] = factor::<T, _>(Routine::HouseholderProduct, &square, &[scales], [m * m * size_of::<T>()]);
    let q = decode::<T>(&q, m);
    assert_close::<T>(&times(&adjoint(&q), &q), &diagonal(&vec![Complex64::ONE; m]));
    times(&q, &upper(packed, m))
}

fn qr<T: Element>(m: usize, n: usize) {
    let (a, size) = (scattered::<T>(m, n), size_of::<T>());
    let [packed, scales] = factor::<T, _>(Routine::Qr, &a, &[], [m * n * size, m.min(n) * size]);
    assert_close::<T>(&restore::<T>(&decode::<T>(&packed, n), scales), &a);
    pivoted_qr::<T>(&a);
}

fn pivoted_qr<T: Element>(a: &Dense) {
    let (m, n, size) = (a.len(), a[0].len(), size_of::<T>());
    let [packed, order, scales] =
        factor::<T, _>(Routine::PivotedQr, a, &[vec![0; 4 * n]], [m * n * size, 4 * n, m.min(n) * size]);
    let (packed, order) = (decode::<T>(&packed, n), bytemuck::pod_collect_to_vec::<u8, i32>(&order));
    assert_close::<T>(&restore::<T>(&packed, scales), &build(m, n, |i, j| a[i][order[j] as usize - 1]));
    assert!(packed.iter().zip(0..n).is_sorted_by_key(|(row, i)| -row[i].norm()));
}

#[test]
fn a_reflector_of_subnormal_numbers_keeps_lengths() {
    let a = build(5, 1, |i, _| (f64::from(f32::from_bits(1)) * (i + 1) as f64).into());
    let [packed, scales] = factor::<f32, _>(Routine::Qr, &a, &[], [20, 4]);
    let [q] = factor::<f32, _>(Routine::HouseholderProduct, &decode::<f32>(&packed, 1), &[scales], [20]);
    assert_close::<f32>(
        &decode::<f32>(&q, 1),
        &build(5, 1, |i, _| (-((i + 1) as f64) / 55f64.sqrt()).into()),
    );
}

fn hessenberg<T: Element>(n: usize, _: usize) {
    let (a, size) = (scattered::<T>(n, n), size_of::<T>());
    let [packed, scales] = factor::<T, _>(Routine::Hessenberg, &a, &[], [n * n * size, (n - 1) * size]);
    let packed = decode::<T>(&packed, n);
    // One column further right, behind a reflector that does nothing, they are those of a QR factorization.
    let shifted = build(n, n, |i, j| if j == 0 { Complex64::ZERO } else { packed[i][j - 1] });
    let scales = [vec![0; size], scales].concat();
    let [q] = factor::<T, _>(Routine::HouseholderProduct, &shifted, &[scales], [n * n * size]);
    let (q, h) = (decode::<T>(&q, n), build(n, n, |i, j| packed[i][j] * f64::from(i <= j + 1)));
    assert_close::<T>(&times(&times(&q, &h), &adjoint(&q)), &a);
}

fn cholesky<T: Element>(n: usize, _: usize) {
    let root = scattered::<T>(n, n + 3);
    let a = times(&root, &adjoint(&root));
    for lower in [false, true] {
        let run = |sign: f64| {
            let given =
                build(n, n, |i, j| if i == j || (i > j) == lower { a[i][j] * sign } else { 99f64.into() });
            let routine = (Routine::Cholesky, Triangle { lower, ..Triangle::default() });
            decode::<T>(
                &call::<T, _>(routine, [1, n, n], &[encode::<T>(&given)], [n * n * size_of::<T>()])[0],
                n,
            )
        };
        let l = if lower { run(1.0) } else { adjoint(&run(1.0)) };
        assert_close::<T>(&times(&l, &adjoint(&l)), &a);
        assert!(run(-1.0).concat().iter().all(|x| x.is_nan()));
    }
}

fn triangular<T: Element>(m: usize, n: usize) {
    for form in 0..32 {
        let [left, lower, unit_diagonal, transpose, conjugate] =
            [0, 1, 2, 3, 4].map(|bit| form >> bit & 1 == 1);
        let (k, b) = (if left { m } else { n }, scattered::<T>(m, n));
        let noise = scattered::<T>(k, k);
        let a = build(k, k, |i, j| noise[i][j] / 8.0 + f64::from(i == j) * 2.0);
        let routine = if left { Routine::SolveLeft } else { Routine::SolveRight };
        let routine = (routine, Triangle { lower, unit_diagonal, transpose, conjugate });
        let [x] =
            call::<T, _>(routine, [1, m, n], &[encode::<T>(&a), encode::<T>(&b)], [m * n * size_of::<T>()]);
        let used = build(k, k, |i, j| match if transpose { (j, i) } else { (i, j) } {
            _ if i == j && unit_diagonal => Complex64::ONE,
            (i, j) if i != j && (i > j) != lower => Complex64::ZERO,
            (i, j) if conjugate => a[i][j].conj(),
            (i, j) => a[i][j],
        });
        let x = decode::<T>(&x, n);
        assert_close::<T>(&if left { times(&used, &x) } else { times(&x, &used) }, &b);
    }
}

fn tridiagonal<T: Element>(m: usize, n: usize) {
    let (bands, x) = (scattered::<T>(3, m), scattered::<T>(m, n));
    let a = build(m, m, |i, j| if i.abs_diff(j) <= 1 { bands[j + 1 - i][i] } else { Complex64::ZERO });
    let b = times(&a, &x);
    let operands: Vec<_> =
        bands.into_iter().map(|band| vec![band]).chain([b.clone()]).map(|x| encode::<T>(&x)).collect();
    let [x] = call::<T, _>(
        (Routine::TridiagonalSolve, Triangle::default()),
        [1, m, n],
        &operands,
        [m * n * size_of::<T>()],
    );
    assert_close::<T>(&times(&a, &decode::<T>(&x, n)), &b);
}

fn eigen<T: Element>(n: usize, _: usize) {
    let (a, pair) = (scattered::<T>(n, n), size_of::<T::Pair>());
    let results = factor::<T, _>(Routine::Eig, &a, &[], [n * pair, n * n * pair, n * n * pair]);
    let [values, left, right] = results.map(|result| decode::<T::Pair>(&result, n));
    assert_close::<T>(&times(&a, &right), &times(&right, &diagonal(&values[0])));
    assert_close::<T>(&times(&adjoint(&left), &a), &times(&diagonal(&values[0]), &adjoint(&left)));
    assert_close::<T>(
        &build(1, n, |_, j| right.iter().map(|row| row[j] * row[j].conj()).sum()),
        &build(1, n, |_, _| Complex64::ONE),
    );
    hermitian::<T>(n);
}

#[test]
fn large_hermitian_matrices_are_divided_and_conquered() {
    hermitian::<f64>(97);
    hermitian::<Complex64>(97);
}

fn hermitian<T: Element>(n: usize) {
    let (a, pair) = (scattered::<T>(n, n), size_of::<T::Pair>());
    let hermitian = build(n, n, |i, j| {
        if i == j {
            a[i][i].re.into()
        } else if i > j {
            a[i][j]
        } else {
            a[j][i].conj()
        }
    });
    let [vectors, values] = factor::<T, _>(Routine::Eigh, &a, &[], [n * n * size_of::<T>(), n * pair / 2]);
    let (vectors, values) = (decode::<T>(&vectors, n), decode::<T::Part>(&values, n).concat());
    assert_close::<T>(&times(&times(&vectors, &diagonal(&values)), &adjoint(&vectors)), &hermitian);
    assert!(values.is_sorted_by_key(|value| value.re));
}

fn schur<T: Element>(n: usize, _: usize) {
    let noise = scattered::<T>(n, n);
    let hessenberg = build(n, n, |i, j| noise[i][j] * f64::from(i <= j + 1));
    // The usual shifts make no progress on a cyclic permutation.
    for a in [hessenberg, build(n, n, |i, j| f64::from(i == (j + 1) % n).into())] {
        let [t, z] =
            factor::<T, _>(Routine::Schur, &a, &[], [n * n * size_of::<T>(); 2]).map(|x| decode::<T>(&x, n));
        assert_close::<T>(&times(&times(&z, &t), &adjoint(&z)), &a);
        for (i, j) in
            (0..n).flat_map(|i| (0..i).map(move |j| (i, j))).filter(|&(i, j)| t[i][j] != Complex64::ZERO)
        {
            assert!(T::IS_REAL && i == j + 1 && t[i][i] == t[j][j] && (t[i][j] * t[j][i]).re < 0.0);
        }
    }
}

fn svd<T: Element>(m: usize, n: usize) {
    let (mut a, k, size) = (scattered::<T>(m, n), m.min(n), size_of::<T>());
    for (left, right) in [(k, k), (m, n)] {
        let [s, u, v] = factor::<T, _>(
            Routine::Svd,
            &a,
            &[],
            [k * size_of::<T::Part>(), m * left * size, right * n * size],
        );
        assert_close::<T>(&vec![singular_values::<T>(&a)], &decode::<T::Part>(&s, k));
        let s = decode::<T::Part>(&s, k).concat();
        let middle = build(left, right, |i, j| if i == j { s[i] } else { Complex64::ZERO });
        let (u, v) = (decode::<T>(&u, left), decode::<T>(&v, n));
        assert_close::<T>(&times(&times(&u, &middle), &v), &a);
        assert_close::<T>(&times(&adjoint(&u), &u), &diagonal(&vec![Complex64::ONE; left]));
        assert_close::<T>(&times(&v, &adjoint(&v)), &diagonal(&vec![Complex64::ONE; right]));
    }
    a[0][0] = f64::INFINITY.into();
    assert!(singular_values::<T>(&a).iter().all(|x| x.is_nan()));
}

fn singular_values<T: Element>(a: &Dense) -> Vec<Complex64> {
    let k = a.len().min(a[0].len());
    let [s] = factor::<T, _>(Routine::Svd, a, &[], [k * size_of::<T::Part>()]);
    decode::<T::Part>(&s, k).concat()
}

#[test]
fn singular_values_are_found_past_zeros_on_the_diagonal() {
    let n = 9;
    for zero in 0..n {
        let a = build(n, n, |i, j| f64::from(i == j + 1 || i == j && i != zero).into());
        // The matrix falls into two oblong ones, whose values are those of a path's incidence matrix.
        let path = |len: usize| (1..=len).map(move |i| 2.0 * (TAU / 4.0 * i as f64 / (len + 1) as f64).cos());
        let mut expected: Vec<_> = path(zero).chain(path(n - 1 - zero)).chain([0.0]).collect();
        expected.sort_by(|x, y| y.total_cmp(x));
        assert_close::<f64>(&vec![singular_values::<f64>(&a)], &build(1, n, |_, j| expected[j].into()));
    }
}

#[test]
fn pivots_are_chosen_well_after_the_columns_have_cancelled() {
    let (shared, own) = (scattered::<f64>(21, 1), scattered::<f64>(21, 11));
    let a = build(21, 11, |i, j| shared[i][0] + own[i][j] * 1e-7 * 0.5f64.powi(j as i32 * 7 % 11));
    pivoted_qr::<f64>(&a);
}

#[test]
fn equal_singular_values_are_found() {
    for n in 2..12 {
        let noise = scattered::<f64>(n, n);
        let skew = build(n, n, |i, j| noise[i][j] - noise[j][i]);
        for pair in singular_values::<f64>(&skew).as_chunks::<2>().0 {
            assert_close::<f64>(&vec![vec![pair[0]]], &vec![vec![pair[1]]]);
        }
    }
}

#[test]
fn a_shuffled_triangle_has_its_diagonal_as_eigenvalues() {
    let (n, place) = (80, |i: usize| i * 37 % 80);
    // Its vectors span more than single precision's range.
    let entry = |i: usize, j: usize| if i == j { 1.0 + i as f64 / 1024.0 } else { f64::from(i > j) };
    let a = build(n, n, |i, j| entry(place(i), place(j)).into());
    let results = factor::<f32, _>(Routine::Eig, &a, &[], [8 * n, 8 * n * n, 8 * n * n]);
    let [mut values, _, right] = results.map(|result| decode::<Complex32>(&result, n));
    assert_close::<f32>(&times(&a, &right), &times(&right, &diagonal(&values[0])));
    values[0].sort_by(|x, y| x.re.total_cmp(&y.re));
    assert_eq!(values, build(1, n, |_, j| entry(j, j).into()));
}

#[test]
fn long_jordan_blocks_have_eigenvectors() {
    fn check<T: Element>(value: Complex64) {
        // A dense block comes first, so that the matrix is not triangular already.
        let (n, pair, dense) = (50, size_of::<T::Pair>(), scattered::<T>(6, 6));
        let a = build(n, n, |i, j| match (i, j) {
            (..6, ..6) => dense[i][j],
            _ if i == j => value,
            _ => f64::from(j == i + 1).into(),
        });
        let results = factor::<T, _>(Routine::Eig, &a, &[], [n * pair, n * n * pair, n * n * pair]);
        let [values, left, right] = results.map(|result| decode::<T::Pair>(&result, n));
        assert!([&left, &right].iter().all(|vectors| vectors.concat().iter().all(|x| x.is_finite())));
        assert_close::<T>(&times(&a, &right), &times(&right, &diagonal(&values[0])));
        assert_close::<T>(&times(&adjoint(&left), &a), &times(&diagonal(&values[0]), &adjoint(&left)));
    }
    check::<f32>(2.0.into());
    check::<f64>(0.0.into());
    check::<Complex64>(Complex64::new(1.0, -3.0));
}

#[test]
fn eigenvalues_do_not_depend_on_the_units_of_the_rows() {
    // Similar to the adjacency matrix of a path, on both sides of the size at which precision changes.
    for n in [10, 80] {
        let unit = |i: usize| 1e5f64.powi(i as i32 % 4);
        let a = build(n, n, |i, j| (f64::from(i.abs_diff(j) == 1) * unit(i) / unit(j)).into());
        let [values] = factor::<f32, _>(Routine::Eig, &a, &[], [8 * n]);
        let mut values = decode::<Complex32>(&values, n);
        values[0].sort_by(|x, y| y.re.total_cmp(&x.re));
        let expected = |_, j| (2.0 * (TAU / 2.0 * (j + 1) as f64 / (n + 1) as f64).cos()).into();
        assert_close::<f32>(&values, &build(1, n, expected));
    }
}

#[test]
fn transforms_agree_with_the_definition_and_invert() {
    for dims @ [planes, height, width] in
        [[1, 1, 1], [1, 1, 2], [1, 2, 4], [1, 1, 7], [1, 3, 38], [1, 1, 40], [2, 3, 5]]
    {
        let (rows, half) = (planes * height, width / 2 + 1);
        let signal = scattered::<f64>(rows, width);
        let spectrum = build(rows, width, |k, l| {
            let turns = |i: usize, j: usize| {
                let fraction = |product: usize, len: usize| product as f64 / len as f64;
                fraction(i / height * (k / height), planes) + fraction(i * k, height) + fraction(j * l, width)
            };
            build(rows, width, |i, j| signal[i][j] * Complex64::cis(-TAU * turns(i, j))).concat().iter().sum()
        });
        let halved = build(rows, half, |i, j| spectrum[i][j]);
        let run = |routine, operand, size| {
            call::<f64, 1>((routine, Triangle::default()), dims, &[operand], [rows * size])[0].clone()
        };
        let complex =
            |routine, operand, columns| decode::<Complex64>(&run(routine, operand, 16 * columns), columns);
        assert_close::<f64>(&complex(Routine::Fft, encode::<Complex64>(&signal), width), &spectrum);
        assert_close::<f64>(&complex(Routine::InverseFft, encode::<Complex64>(&spectrum), width), &signal);
        assert_close::<f64>(&complex(Routine::RealFft, encode::<f64>(&signal), half), &halved);
        let restored = run(Routine::InverseRealFft, encode::<Complex64>(&halved), 8 * width);
        assert_close::<f64>(&decode::<f64>(&restored, width), &signal);
    }
}
