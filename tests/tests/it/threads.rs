//! Many threads that compile and run at once.

use xlift::{Executable, Options};
use xlift_hlo::{Binary, Builder, DType, Func, Tensor, Type, evaluate};

/// Enough work on integers to fork, in a group of kernels.
fn program(rows: usize) -> (Func, [Tensor; 1]) {
    let (b, ty) = (Builder::new(), Type::new(DType::I32, &[rows, 700]));
    let x = b.param(ty.clone());
    let sums = b.reduce(Binary::Add, b.mul(x, x).unwrap(), &[1]).unwrap();
    let result = b.sub(x, b.broadcast(sums, &ty.dims, &[0]).unwrap()).unwrap();
    (b.finish(&[result]), [Tensor::from_fn(ty, |i| i * rows % 101)])
}

#[test]
fn sixteen_threads_share_an_executable_while_compiling_their_own() {
    let options = Options { threads: Some(3), ..Options::default() };
    let (func, args) = program(150);
    let (shared, expected) =
        (Executable::compile_func(&func, &options).unwrap(), evaluate(&func, &args).unwrap());
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let (shared, args, expected, options) = (&shared, &args, &expected, &options);
            scope.spawn(move || {
                let (func, own_args) = program(100 + thread);
                let own_expected = evaluate(&func, &own_args).unwrap();
                for _ in 0..5 {
                    let own = Executable::compile_func(&func, options).unwrap();
                    for _ in 0..10 {
                        assert!(own.run(&own_args).unwrap() == own_expected);
                        assert!(shared.run(args).unwrap() == *expected);
                    }
                }
            });
        }
    });
}
