//! Times compiling each workload, running it, and running it in several shards.

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use xlift::{Executable, Operation, Options, Tensor};
use xlift_benches::{Workload, workloads};

fn programs(criterion: &mut Criterion) {
    for Workload { name, module, args } in workloads().unwrap() {
        let compile =
            |shards| Executable::compile(&module, &Options { shards, ..Options::default() }).unwrap();
        let mut group = criterion.benchmark_group(name);
        group.bench_function("compile", |bencher| bencher.iter(|| compile(None)));
        for shards in [1, 2, 4, 8] {
            let code = compile(Some(shards));
            group.bench_function(BenchmarkId::new("run/shards", shards), |bencher| {
                bencher.iter(|| code.run(&args).unwrap());
            });
        }
    }
}

/// The fixed cost of running one TensorFlow op.
fn eager(criterion: &mut Criterion) {
    let product = Operation::new("MatMul", 2, [], &Options::default()).unwrap();
    let matrix = Tensor::from_slice(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
    let inputs = [matrix.clone(), matrix];
    criterion.bench_function("eager/matmul_2x2", |bencher| bencher.iter(|| product.run(&inputs).unwrap()));
}

criterion_group!(benches, programs, eager);
criterion_main!(benches);
