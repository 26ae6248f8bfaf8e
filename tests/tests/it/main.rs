//! End-to-end and property tests.

mod random;
