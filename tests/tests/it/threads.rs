//! Many threads that compile and run at once.
//!
//! Set `XLIFT_LOAD_SECONDS` and run this test alone, to keep it up for longer and check that memory stays flat.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use xlift::graph::Graph;
use xlift::{DType, Executable, Function, Options, Program, Request, Session, Tensor};

const THREADS: usize = 16;
/// More than any cache holds, so that code is dropped while other threads run theirs.
const SHAPES: usize = 90;
/// Enough for each call to fork.
const COLUMNS: usize = 700;

const SUMS_OF_SQUARES: &str = "
func.func @main(%x: tensor<?x700xi32>) -> tensor<?xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %squares = stablehlo.multiply %x, %x : tensor<?x700xi32>
  %sums = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<?x700xi32>, tensor<i32>) -> tensor<?xi32>
  return %sums : tensor<?xi32>
}";

/// The same as a graph, which also counts its calls in the variable `calls`.
fn counting_function(options: &Options) -> (Session, Function) {
    let mut g = Graph::default();
    let x = g.placeholder("x", DType::I32, &[-1, -1]);
    let (one, calls) =
        (g.constant("one", Tensor::scalar(DType::I32, 1)), g.add("calls", "VarHandleOp", &[], []));
    let (squares, count) =
        (g.add("squares", "Square", &[x], []), g.add("count", "AssignAddVariableOp", &[calls, one], []));
    let sums = g.add("sums", "Sum", &[squares, one], []);
    g.nodes[sums.node].controls.push(count.node);
    let session = Session::new(g.into(), options).unwrap();
    session.assign("calls", Tensor::scalar(DType::I32, 0));
    let function = session.function(&Request::default()).unwrap();
    (session, function)
}

/// An argument and its result.
fn case(rows: usize) -> ([Tensor; 1], [Tensor; 1]) {
    let x: Vec<i32> = (0..rows * COLUMNS).map(|i| (i * rows % 101) as i32).collect();
    let sums: Vec<i32> = x.chunks(COLUMNS).map(|row| row.iter().map(|x| x * x).sum()).collect();
    ([Tensor::from_slice(&[rows, COLUMNS], &x).unwrap()], [Tensor::from_slice(&[rows], &sums).unwrap()])
}

fn resident_pages() -> usize {
    std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn sixteen_threads_call_and_compile_at_once() {
    let seconds = std::env::var("XLIFT_LOAD_SECONDS").ok().map(|seconds| seconds.parse().unwrap());
    let length = Duration::from_secs(seconds.unwrap_or(1));
    let options = Options { threads: Some(3), ..Options::default() };
    let cases: Vec<_> = (100..100 + SHAPES).map(case).collect();
    let program = Program::from_stablehlo("sums", SUMS_OF_SQUARES, &options).unwrap();
    let compile = |arg: &Tensor, shards| {
        let whole = program.module(&[arg.ty().clone()]).unwrap();
        Executable::compile(&whole.module, &Options { shards: Some(shards), ..options.clone() }).unwrap()
    };
    let (shared_args, shared_expected) = &cases[0];
    let shared = compile(&shared_args[0], 1);
    let (session, function) = counting_function(&options);

    let (rounds, start) = (AtomicUsize::new(0), Instant::now());
    let work = || {
        loop {
            let round = rounds.fetch_add(1, Relaxed);
            // Two threads at a time meet each new shape.
            let (args, expected) = &cases[round / 2 % SHAPES];
            assert!(shared.run(shared_args).unwrap() == shared_expected);
            assert!(program.call(args).unwrap() == expected);
            assert!(function.run(args).unwrap() == expected);
            assert!(compile(&args[0], 1 + round % 3).run(args).unwrap() == expected);
            assert!(counting_function(&options).1.run(args).unwrap() == expected);
            if start.elapsed() > length {
                break;
            }
        }
    };
    let sample = |_| {
        std::thread::sleep(length / 10);
        resident_pages()
    };
    let resident: Vec<_> = std::thread::scope(|scope| {
        (0..THREADS).for_each(|_| drop(scope.spawn(work)));
        (0..10).map(sample).collect()
    });

    let rounds = rounds.into_inner();
    assert_eq!(session.variables()[0].1, Tensor::scalar(DType::I32, rounds));
    println!("{rounds} rounds, and resident pages after each tenth of the time: {resident:?}");
    if seconds.is_some() {
        let [early, late] = [&resident[..5], &resident[5..]].map(|half| half.iter().max().unwrap());
        assert!(*late <= early + early / 10, "memory grew");
    }
}
