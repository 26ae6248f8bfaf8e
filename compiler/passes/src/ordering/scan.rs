//! Splits running totals into independent pieces.

use xlift_hlo::{Binary, Builder, DType, Func, NodeId, Op, Region};

use super::Lines;
use crate::{Claim, Input, Kernel, Target, Work};

/// Its inputs are the tensors and then their starting values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub lines: Lines,
    pub reverse: bool,
    /// The types in memory. The combiner's may be wider.
    pub dtypes: Vec<DType>,
    pub combiner: Region,
    /// The number of 32-bit lanes in a register.
    pub lanes: usize,
    /// A band is this many adjacent lines, which advance together. The last band also takes those left over.
    pub band: usize,
    pub bands_per_unit: usize,
}

/// A float sum of more terms than this is kept in f64, or its later terms would round away.
const LONG_SUM: usize = 1 << 15;

impl Scan {
    /// The number of bands for each outer index.
    pub fn bands(&self) -> usize {
        self.lines.inner / self.band
    }

    /// The room for one operand's totals in the widest band.
    pub fn totals_bytes(&self) -> usize {
        8 * (2 * self.band + self.lanes)
    }

    pub fn work(&self) -> Work {
        let operations = (self.lines.elements() * self.combiner.nodes().len().max(1)) as f64;
        Work {
            units: self.lines.outer * self.bands() / self.bands_per_unit,
            granule: 1,
            cycles: operations,
            flops: operations,
            scratch: self.dtypes.len() * self.totals_bytes(),
        }
    }

    pub fn by_rows(&self, rows: usize) -> Option<Self> {
        let bands_per_unit = self.lines.outer / rows * self.bands();
        self.lines.outer.is_multiple_of(rows).then(|| Self { bands_per_unit, ..self.clone() })
    }

    pub fn row_bytes(&self, input: usize) -> Option<usize> {
        let elements = self.bands_per_unit / self.bands() * self.lines.length * self.lines.inner;
        Some(elements * self.dtypes.get(input)?.bytes())
    }
}

pub(crate) fn claim(func: &Func, id: NodeId, target: &Target) -> Claim {
    let node = &func.nodes()[id];
    let Op::Scan { dim, reverse, combiner } = &node.op else { unreachable!("the node is a scan") };
    let lines = Lines::along(func.dims(node.results[0]), *dim);
    let dtypes: Vec<DType> = node.results.iter().map(|&result| func.ty(result).dtype).collect();
    let is_long_sum =
        lines.length > LONG_SUM && dtypes[0].is_float() && combiner.as_binary() == Some(Binary::Add);
    let combiner = if is_long_sum {
        Builder::new().combiner(Binary::Add, DType::F64).expect("floats add")
    } else {
        combiner.clone()
    };
    // Long runs of memory stream best, but a tensor with few outer indices needs several bands to share out.
    let band = (lines.inner * lines.outer / 4).next_multiple_of(64).clamp(128, 1024).min(lines.inner);
    let lanes = target.vector_bytes / 4;
    let scan = Scan { lines, reverse: *reverse, dtypes, combiner, lanes, band, bands_per_unit: 1 };
    Claim {
        kernel: Kernel::Scan(Box::new(scan)),
        inputs: node.operands.iter().map(|&value| Input { value, offset: 0 }).collect(),
        outputs: node.results.to_vec(),
        absorbed: vec![id],
    }
}
