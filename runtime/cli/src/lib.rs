//! The xlift command.
