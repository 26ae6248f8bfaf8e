//! End-to-end and property tests.

mod hostile;
mod lanes;
mod linalg;
mod plans;
mod random;
mod regressions;
mod sharded;
mod threads;
