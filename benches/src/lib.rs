//! Criterion benchmarks of xlift.
