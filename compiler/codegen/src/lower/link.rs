//! Lays out compiled code as one image, and resolves the references within it.

use cranelift_codegen::binemit::Reloc as RelocKind;
use rustc_hash::FxHashMap;
use xlift_hlo::{Result, bail, ensure};

use super::{Code, Compilation, Compiled, Referent, Reloc, Tensors};
use crate::kir::Data;

/// The offset of everything in an image: functions, then data, then a table of addresses.
pub struct Layout {
    offsets: FxHashMap<Referent, usize>,
    /// What the table holds the address of, in order.
    pub table: Vec<Referent>,
    entries: FxHashMap<Referent, usize>,
    pub table_start: usize,
}

impl Compiled {
    pub(super) fn code(&self) -> impl Iterator<Item = (Referent, &Code)> {
        self.functions.iter().enumerate().filter_map(|(index, function)| match function {
            Compilation::Code(code) => Some((Referent::Func(index), code)),
            Compilation::Import(_) => None,
        })
    }

    /// The data that an image holds.
    pub(super) fn embedded(&self, tensors: Tensors) -> impl Iterator<Item = (Referent, &[u8])> {
        self.data.iter().enumerate().filter_map(move |(index, data)| match data {
            Data::Table(bytes) => Some((Referent::Data(index), &**bytes)),
            Data::Tensor(tensor) => {
                (tensors == Tensors::Embedded).then(|| (Referent::Data(index), &**tensor.bytes()))
            }
        })
    }

    /// The C name of a function that is defined elsewhere.
    pub(super) fn import(&self, referent: Referent) -> Option<&str> {
        match referent {
            Referent::Libm(name) => Some(name),
            Referent::Func(index) if let Compilation::Import(name) = &self.functions[index] => Some(name),
            _ => None,
        }
    }
}

impl Layout {
    /// The table starts at a multiple of `table_align`.
    pub fn new(compiled: &Compiled, tensors: Tensors, table_align: usize) -> Self {
        let mut end = 0;
        let mut offsets = FxHashMap::default();
        let code = compiled.code().map(|(function, code)| (function, code.bytes.as_slice()));
        for (referent, bytes) in code.chain(compiled.embedded(tensors)) {
            offsets.insert(referent, end);
            end = (end + bytes.len()).next_multiple_of(Code::ALIGN);
        }
        let table_start = end.next_multiple_of(table_align);
        let (mut table, mut entries) = (Vec::new(), FxHashMap::default());
        for reloc in compiled.code().flat_map(|(_, code)| &code.relocs).filter(|reloc| reloc.uses_table()) {
            entries.entry(reloc.target).or_insert_with(|| {
                table.push(reloc.target);
                table_start + 8 * (table.len() - 1)
            });
        }
        Self { offsets, table, entries, table_start }
    }

    pub fn len(&self) -> usize {
        self.table_start + 8 * self.table.len()
    }

    /// Where something is, if the image holds it.
    pub fn offset(&self, referent: Referent) -> Option<usize> {
        self.offsets.get(&referent).copied()
    }

    /// Writes all but the table. The image has to be loaded at the start of a page.
    pub fn write(&self, compiled: &Compiled, tensors: Tensors, image: &mut [u8]) -> Result<()> {
        for (referent, bytes) in compiled.embedded(tensors) {
            image[self.offsets[&referent]..][..bytes.len()].copy_from_slice(bytes);
        }
        for (function, code) in compiled.code() {
            let start = self.offsets[&function];
            image[start..][..code.bytes.len()].copy_from_slice(&code.bytes);
            for reloc in &code.relocs {
                let target = if reloc.uses_table() { &self.entries } else { &self.offsets }[&reloc.target];
                let place = start + reloc.offset;
                let word = image[place..].first_chunk_mut().expect("a reference lies within its function");
                *word = reloc.patch(u32::from_le_bytes(*word), place as i64, target as i64)?.to_le_bytes();
            }
        }
        Ok(())
    }
}

impl Reloc {
    fn uses_table(&self) -> bool {
        use RelocKind::*;
        matches!(self.kind, X86GOTPCRel4 | Aarch64AdrGotPage21 | Aarch64Ld64GotLo12Nc)
    }

    /// The word at `place`, made to refer to `target`.
    fn patch(&self, word: u32, place: i64, target: i64) -> Result<u32> {
        use RelocKind::*;
        let target = target + self.addend;
        let field = |number: i64, bits: u32| -> Result<u32> {
            ensure!(matches!(number >> (bits - 1), -1 | 0), "the code and its constants exceed 2 GiB");
            Ok(number as u32 & (u32::MAX >> (32 - bits)))
        };
        Ok(match self.kind {
            X86PCRel4 | X86CallPCRel4 | X86GOTPCRel4 => field(target - place, 32)?,
            Arm64Call => word | field((target - place) >> 2, 26)?,
            Aarch64AdrGotPage21 | Aarch64AdrPrelPgHi21 => {
                let pages = field((target >> 12) - (place >> 12), 21)?;
                word | (pages & 3) << 29 | (pages >> 2) << 5
            }
            Aarch64AddAbsLo12Nc => word | (target as u32 & 0xfff) << 10,
            Aarch64Ld64GotLo12Nc => word | (target as u32 & 0xfff) >> 3 << 10,
            other => bail!("cannot resolve a reference of kind {other}"),
        })
    }
}
