//! Kernels, the pieces of a program that each become one native function.

use xlift_hlo::{Func, NodeId, Op, Value};

use crate::contraction::{self, Contraction};
use crate::nest::Nest;
use crate::ordering::{self, Scan, Sort};
use crate::{Target, Uses};

/// What to compute, apart from where the operands are. Equal kernels are compiled once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Nest(Nest),
    Contraction(Box<Contraction>),
    Sort(Box<Sort>),
    Scan(Box<Scan>),
}

impl Kernel {
    /// A name for profiles.
    pub fn name(&self) -> String {
        match self {
            Self::Nest(nest) => nest.name(),
            Self::Contraction(contraction) => contraction.name(),
            Self::Sort(sort) => sort.name(),
            Self::Scan(_) => "scan".into(),
        }
    }

    pub fn work(&self) -> Work {
        match self {
            Self::Nest(nest) => nest.work(),
            Self::Contraction(contraction) => contraction.work(),
            Self::Sort(sort) => sort.work(),
            Self::Scan(scan) => scan.work(),
        }
    }

    /// The same kernel with `rows` equal units. `None` if it cannot divide its work so, or would be slow.
    pub(crate) fn by_rows(&self, rows: usize, target: &Target) -> Option<Self> {
        match self {
            Self::Nest(nest) => nest.by_rows(rows).map(Self::Nest),
            Self::Contraction(contraction) => {
                Some(Self::Contraction(contraction.by_rows(rows, target)?.into()))
            }
            Self::Sort(sort) => Some(Self::Sort(sort.by_rows(rows)?.into())),
            Self::Scan(scan) => Some(Self::Scan(scan.by_rows(rows)?.into())),
        }
    }

    /// For a kernel from [`Self::by_rows`], whether unit `r` writes the `r`th equal piece of each output.
    pub(crate) fn writes_rows(&self) -> bool {
        if let Self::Contraction(contraction) = self { contraction.writes_rows() } else { true }
    }

    /// For a claimed kernel from [`Self::by_rows`], `n` if unit `r` reads only the bytes `r * n..(r + 1) * n`
    /// of an input.
    pub(crate) fn row_bytes(&self, input: usize) -> Option<usize> {
        match self {
            Self::Nest(_) => None,
            Self::Contraction(contraction) => contraction.row_bytes(input),
            Self::Sort(sort) => sort.row_bytes(input),
            Self::Scan(scan) => scan.row_bytes(input),
        }
    }
}

/// How a kernel divides among threads, and what it costs.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Independent pieces. The kernel is called on disjoint ranges that cover `0..units`.
    pub units: usize,
    /// Every range starts at a multiple of this.
    pub granule: usize,
    /// A rough time for all units on one core.
    pub cycles: f64,
    pub flops: f64,
    /// The bytes of scratch memory that each worker needs.
    pub scratch: usize,
}

/// A pointer that a kernel reads through: `offset` bytes into a dense row-major value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input {
    pub value: Value,
    pub offset: usize,
}

/// A specialized kernel's offer to compute some nodes of a function.
pub struct Claim {
    pub kernel: Kernel,
    pub inputs: Vec<Input>,
    /// Written dense and row-major, to memory that no input shares.
    pub outputs: Vec<Value>,
    /// The nodes that need no kernel of their own. The kernel runs in the place of the last.
    pub absorbed: Vec<NodeId>,
}

impl Claim {
    /// `taken` marks the nodes that earlier claims absorbed. A node that no one claims goes into a loop nest.
    pub(crate) fn find(
        func: &Func,
        node: NodeId,
        uses: &Uses,
        taken: &[bool],
        target: &Target,
    ) -> Option<Self> {
        match func.nodes()[node].op {
            Op::Dot { .. } | Op::Convolution { .. } => contraction::claim(func, node, uses, taken, target),
            Op::Sort { .. } | Op::TopK(_) => Some(ordering::claim_sort(func, node, uses, taken, target)),
            Op::Scan { .. } => Some(ordering::claim_scan(func, node, target)),
            _ => None,
        }
    }
}
