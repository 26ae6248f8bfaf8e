//! Reads MLIR text and bytecode, and imports StableHLO, CHLO and Shardy into xlift's IR.
