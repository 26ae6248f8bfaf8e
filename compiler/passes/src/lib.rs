//! Simplification, fusion, schedules and the memory plan of xlift.
