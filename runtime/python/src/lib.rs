//! The Python module of xlift.
