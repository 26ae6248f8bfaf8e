//! Sharding propagation and SPMD partitioning for xlift.
