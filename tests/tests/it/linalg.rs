//! JAX's LAPACK calls as compiled code, on batches.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use xlift::{Executable, Options};
use xlift_hlo::{Builder, DType, DotDims, Factorization, Result, Routine, Tensor, Type, Value, Values};

const N: usize = 4;

fn lapack(b: &Builder, name: &str, options: &[(&str, u8)], operands: &[Value]) -> Result<Values> {
    let attribute = |name: &str| options.iter().find(|option| option.0 == name).map(|option| option.1.into());
    Ok(b.linalg_call(&format!("lapack_d{name}_ffi"), &attribute, "", operands)?.expect("the routine exists"))
}

fn product(b: &Builder, factors: &[Value]) -> Result<Value> {
    let dims = DotDims { lhs_batch: [0][..].into(), rhs_batch: [0][..].into(), ..DotDims::contracting(2, 1) };
    factors[1..].iter().try_fold(factors[0], |product, &factor| b.dot(product, factor, dims.clone()))
}

fn transposed(b: &Builder, a: Value) -> Result<Value> {
    b.transpose(a, &[0, 2, 1])
}

fn scale_columns(b: &Builder, a: Value, scales: Value) -> Result<Value> {
    b.mul(a, b.broadcast(scales, &b.dims(a), &[0, 2])?)
}

/// Three matrices, which are positive definite once they are made symmetric.
fn matrices() -> Tensor {
    let entry = |i: usize| {
        (i * i % 7) as f64 / 4.0 - 0.5 + if (i % (N * N)).is_multiple_of(N + 1) { 4.0 } else { 0.0 }
    };
    Tensor::from_fn(Type::new(DType::F64, &[3, N, N]), entry)
}

fn compile<R: AsRef<[Value]>>(build: impl FnOnce(&Builder, Value) -> Result<R>) -> Executable {
    let func = Builder::new().region([matrices().ty().clone()], |b, args| build(b, args[0])).unwrap();
    Executable::compile_func(&func, &Options::default()).unwrap()
}

#[track_caller]
fn check_equal(sides: impl FnOnce(&Builder, Value) -> Result<[Value; 2]>) {
    let sides = compile(sides).run(&[matrices()]).unwrap();
    let close =
        sides[0].numbers().zip(sides[1].numbers()).all(|(x, y)| (x.to_f64() - y.to_f64()).abs() < 1e-12);
    assert!(close && sides[0].ty() == sides[1].ty(), "{sides:#?}");
}

#[test]
fn factors_multiply_back() {
    check_equal(|b, a| {
        let svd = lapack(b, "gesdd", &[("mode", b'S')], &[a])?;
        Ok([product(b, &[scale_columns(b, svd[2], svd[1])?, svd[3]])?, a])
    });
    check_equal(|b, a| {
        let schur = lapack(b, "gees", &[], &[a])?;
        Ok([product(b, &[schur[1], schur[0], transposed(b, schur[1])?])?, a])
    });
    check_equal(|b, a| {
        let symmetric = b.add(a, transposed(b, a)?)?;
        let eigh = lapack(b, "syevd", &[("uplo", b'U')], &[symmetric])?;
        Ok([product(b, &[symmetric, eigh[0]])?, scale_columns(b, eigh[0], eigh[1])?])
    });
    check_equal(|b, a| {
        let qr = lapack(b, "geqrf", &[], &[a])?;
        let r = lapack(b, "ormqr", &[("left", 1), ("transpose", 1)], &[qr[0], qr[1], a])?[0];
        let is_upper = b.le(b.iota(b.ty(a), 1)?, b.iota(b.ty(a), 2)?)?;
        Ok([r, b.select(is_upper, qr[0], b.scalar_like(a, 0))?])
    });
}

#[test]
fn systems_are_solved() {
    check_equal(|b, a| {
        let symmetric = b.add(a, transposed(b, a)?)?;
        let factor = lapack(b, "potrf", &[("uplo", b'L')], &[symmetric])?[0];
        let solve = |x, how| Ok(lapack(b, "trsm", &[("side", b'L'), ("trans_x", how)], &[factor, x])?[0]);
        let x: Result<Value> = solve(solve(a, b'N')?, b'T');
        Ok([product(b, &[symmetric, x?])?, a])
    });
    check_equal(|b, a| {
        let (zeros, twos) =
            (b.full(&b.ty(a).with_dims(&[3, N]), 0)?, b.full(&b.ty(a).with_dims(&[3, N]), 2)?);
        let x = lapack(b, "gtsv", &[], &[zeros, twos, zeros, a])?[3];
        Ok([b.add(x, x)?, a])
    });
}

#[test]
fn small_factorizations_in_a_loop_do_not_allocate() {
    let allocations = |trips: i32| {
        let executable = compile(|b, a| {
            let more = |b: &Builder, state: &[Value]| b.lt(state[0], b.scalar(DType::I32, trips));
            b.while_loop(&[b.scalar(DType::I32, 0), a, a], more, |b, state| {
                use Factorization::*;
                let mut sum = b.cholesky(b.add(state[1], transposed(b, state[1])?)?, true)?;
                for (factorization, k) in [(Lu, 0), (Qr, 0), (Eigh, 0), (FullSvd, 1)] {
                    sum = b.add(sum, b.host(Routine::Factor(factorization), &state[1..2])?[k])?;
                }
                let next = b.add(state[2], b.mul(sum, b.scalar_like(sum, 0.01))?)?;
                Ok([b.add(state[0], b.scalar(DType::I32, 1))?, next, state[2]])
            })
        });
        let args = [matrices()];
        executable.run(&args).unwrap();
        let before = ALLOCATIONS.get();
        executable.run(&args).unwrap();
        ALLOCATIONS.get() - before
    };
    assert_eq!(allocations(200), allocations(20));
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `System` allocated it.
        unsafe { System.dealloc(pointer, layout) }
    }
}
