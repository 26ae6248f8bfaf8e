//! Times a 2048³ product on one core and on all, and reports it as a share of the multiply-add peak.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use xlift::bench::peak_gflops;
use xlift::hlo::{Builder, DotDims};
use xlift::{DType, Executable, Options, Tensor, Type};

const SIZE: usize = 2048;
const FLOPS: u64 = 2 * (SIZE as u64).pow(3);

fn square_product(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("square_product");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(FLOPS));
    for dtype in [DType::F32, DType::F64] {
        let matrix = Tensor::from_fn(Type::new(dtype, &[SIZE; 2]), |i| (i as f64).sin());
        let b = Builder::new();
        let [lhs, rhs] = [(); 2].map(|()| b.param(matrix.ty().clone()));
        let product = b.dot(lhs, rhs, DotDims::contracting(1, 0)).unwrap();
        let (module, args) = (b.finish(&[product]).into(), [matrix.clone(), matrix]);
        for (cores, threads) in [("one core", Some(1)), ("all cores", None)] {
            let options = Options { threads, ..Options::default() };
            let code = Executable::compile(&module, &options).unwrap();
            let mut times: Vec<Duration> = Vec::new();
            group.bench_function(BenchmarkId::new(dtype.name(), cores), |bencher| {
                bencher.iter(|| {
                    let start = Instant::now();
                    code.run(&args).unwrap();
                    times.push(start.elapsed());
                });
            });
            times.sort_unstable();
            // A filter may have left this one out.
            if let Some(median) = times.get(times.len() / 2) {
                let rate = FLOPS as f64 / median.as_secs_f64() / 1e9;
                let peak = peak_gflops(&options).unwrap() * 4.0 / dtype.bytes() as f64;
                println!("{dtype}, {cores}: {rate:.1} of {peak:.1} GFLOP/s, {:.0}%", 100.0 * rate / peak);
            }
        }
    }
}

criterion_group!(benches, square_product);
criterion_main!(benches);
