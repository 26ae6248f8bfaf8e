//! Reads, clusters and lowers TensorFlow graphs for xlift.
