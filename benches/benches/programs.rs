//! Times compiling each workload, running it, and running it in several shards.

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use xlift::{Executable, Options};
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

criterion_group!(benches, programs);
criterion_main!(benches);
