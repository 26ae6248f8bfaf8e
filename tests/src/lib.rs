//! End-to-end and property tests of xlift.
