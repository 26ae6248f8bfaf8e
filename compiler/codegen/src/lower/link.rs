//! Lays out compiled code as one image, and resolves the references within it.

use cranelift_codegen::binemit::Reloc as RelocKind;
use rustc_hash::FxHashMap;
use xlift_hlo::{Result, bail, ensure};

use super::{Code, Compilation, Compiled, Referent, Reloc};
use crate::kir::Data;

/// The offset of everything in an image: functions, then data, then a table of addresses.
pub struct Layout {
    offsets: FxHashMap<Referent, usize>,
    /// What the table holds the address of, in order.
    pub table: Vec<Referent>,
    entries: FxHashMap<Referent, usize>,
    pub data_start: usize,
    pub table_start: usize,
}

impl Compiled {
    pub(super) fn code(&self, referent: Referent) -> Option<&Code> {
        match referent {
            Referent::Func(index) if let Compilation::Code(code) = &self.functions[index] => Some(code),
            _ => None,
        }
    }

    /// The bytes of anything but an import.
    pub(super) fn bytes(&self, referent: Referent) -> Option<&[u8]> {
        let Referent::Data(index) = referent else { return Some(&self.code(referent)?.bytes) };
        Some(match &self.data[index] {
            Data::Table(bytes) => bytes,
            Data::Tensor(tensor) => tensor.bytes(),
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
    /// Places `contents`, other than imports. The data and the table start at multiples of `section_align`.
    pub fn new(compiled: &Compiled, contents: &[Referent], section_align: usize) -> Self {
        let mut end = 0;
        let mut offsets = FxHashMap::default();
        let [data_start, table_start] = [true, false].map(|is_code| {
            for &item in contents.iter().filter(|&&item| compiled.code(item).is_some() == is_code) {
                if let Some(bytes) = compiled.bytes(item) {
                    offsets.insert(item, end);
                    end = (end + bytes.len()).next_multiple_of(Code::ALIGN);
                }
            }
            end = end.next_multiple_of(section_align);
            end
        });
        let (mut table, mut entries) = (Vec::new(), FxHashMap::default());
        let relocs = contents.iter().filter_map(|&item| compiled.code(item)).flat_map(|code| &code.relocs);
        for reloc in relocs.filter(|reloc| reloc.uses_table()) {
            entries.entry(reloc.target).or_insert_with(|| {
                table.push(reloc.target);
                table_start + 8 * (table.len() - 1)
            });
        }
        Self { offsets, table, entries, data_start, table_start }
    }

    pub fn len(&self) -> usize {
        self.table_start + 8 * self.table.len()
    }

    /// Where something is, if the image holds it.
    pub fn offset(&self, referent: Referent) -> Option<usize> {
        self.offsets.get(&referent).copied()
    }

    /// Writes all but the table. The image has to be loaded at the start of a page.
    pub fn write(&self, compiled: &Compiled, image: &mut [u8]) -> Result<()> {
        for (&item, &start) in &self.offsets {
            let bytes = compiled.bytes(item).unwrap_or_default();
            image[start..][..bytes.len()].copy_from_slice(bytes);
            for reloc in compiled.code(item).into_iter().flat_map(|code| &code.relocs) {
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
