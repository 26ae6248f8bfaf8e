//! The tensor IR of xlift: types, ops, builder, verifier, printer and evaluator.
