//! An XLA-style compiler for CPUs: runs StableHLO programs and TensorFlow graphs as native code.
