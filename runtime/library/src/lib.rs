//! The FFTs and matrix factorizations that code compiled by xlift calls.
