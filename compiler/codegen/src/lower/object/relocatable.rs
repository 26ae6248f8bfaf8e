//! A `.o` file. Only the exports are global, so any number of them link into one program.

use cranelift_codegen::binemit::Reloc as RelocKind;
use object::write::{self, Relocation, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, FileFlags, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};
use rustc_hash::FxHashMap;
use xlift_hlo::{Result, bail};

use super::{Object, malformed};
use crate::lower::Code;

impl Object {
    /// The bytes of a `.o` file.
    pub fn relocatable(&self) -> Result<Vec<u8>> {
        let architecture = if self.cpu.is_x86() { Architecture::X86_64 } else { Architecture::Aarch64 };
        let mut file = write::Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
        file.flags = FileFlags::Elf { os_abi: self.os_abi(), abi_version: 0, e_flags: Default::default() };
        let [text, data] =
            [StandardSection::Text, StandardSection::ReadOnlyData].map(|kind| file.section_id(kind));
        // Without this note, linkers make the stack executable.
        file.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);

        let mut symbols = FxHashMap::default();
        for (number, &item) in self.contents.iter().enumerate() {
            let export =
                self.exports.iter().find(|&&(_, entry)| entry == item).map(|(name, _)| name.as_str());
            let (global, code) = (export.or(self.compiled.import(item)), self.compiled.code(item));
            let local = || code.map_or_else(|| format!("data.{number}"), |code| code.name.replace(' ', "."));
            let st_info = elf::STB_LOCAL | elf::STT_GNU_IFUNC;
            let symbol = file.add_symbol(Symbol {
                name: global.map_or_else(local, String::from).into(),
                value: 0,
                size: 0,
                kind: if code.is_some() || global.is_some() { SymbolKind::Text } else { SymbolKind::Data },
                scope: if global.is_some() { SymbolScope::Dynamic } else { SymbolScope::Compilation },
                weak: false,
                section: SymbolSection::Undefined,
                flags: if self.resolvers.contains(&item) {
                    SymbolFlags::Elf { st_info, st_other: elf::STV_DEFAULT.into() }
                } else {
                    SymbolFlags::None
                },
            });
            if let Some(bytes) = self.compiled.bytes(item) {
                file.add_symbol_data(
                    symbol,
                    if code.is_some() { text } else { data },
                    bytes,
                    Code::ALIGN as u64,
                );
            }
            symbols.insert(item, symbol);
        }
        for &item in &self.contents {
            for reloc in self.compiled.code(item).into_iter().flat_map(|code| &code.relocs) {
                let relocation = Relocation {
                    offset: file.symbol(symbols[&item]).value + reloc.offset as u64,
                    symbol: symbols[&reloc.target],
                    addend: reloc.addend,
                    flags: RelocationFlags::Elf { r_type: elf_type(reloc.kind)? },
                };
                file.add_relocation(text, relocation).map_err(malformed)?;
            }
        }
        file.write().map_err(malformed)
    }
}

fn elf_type(kind: RelocKind) -> Result<elf::RelocationType> {
    Ok(match kind {
        RelocKind::X86PCRel4 | RelocKind::X86CallPCRel4 => elf::R_X86_64_PC32,
        RelocKind::X86GOTPCRel4 => elf::R_X86_64_GOTPCREL,
        RelocKind::Arm64Call => elf::R_AARCH64_CALL26,
        RelocKind::Aarch64AdrGotPage21 => elf::R_AARCH64_ADR_GOT_PAGE,
        RelocKind::Aarch64Ld64GotLo12Nc => elf::R_AARCH64_LD64_GOT_LO12_NC,
        RelocKind::Aarch64AdrPrelPgHi21 => elf::R_AARCH64_ADR_PREL_PG_HI21,
        RelocKind::Aarch64AddAbsLo12Nc => elf::R_AARCH64_ADD_ABS_LO12_NC,
        other => bail!("cannot write a reference of kind {other}"),
    })
}
