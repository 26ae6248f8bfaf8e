//! A `.so` file: the linked image, after the tables that the loader reads. Addresses equal file offsets.

use std::ops::Range;

use object::elf;
use object::write::elf::{FileHeader, ProgramHeader, Rel, SectionHeader, Sym, Writer};
use xlift_hlo::Result;

use super::{Object, malformed};
use crate::lower::link::Layout;

const RELA_BYTES: u64 = 24;
const SYMBOL_BYTES: u64 = 24;
const DYNAMIC_BYTES: u64 = 16;

impl Object {
    /// The bytes of a `.so` file.
    pub fn shared(&self) -> Result<Vec<u8>> {
        let (machine, page, [import_kind, address_kind]) = match self.cpu.is_x86() {
            true => (elf::EM_X86_64, 1 << 12, [elf::R_X86_64_GLOB_DAT, elf::R_X86_64_RELATIVE]),
            false => (elf::EM_AARCH64, 1 << 16, [elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_RELATIVE]),
        };
        let layout = Layout::new(&self.compiled, &self.contents, page as usize);
        let exports = self.exports.iter().map(|(name, entry)| (*entry, name.as_str()));
        let symbols: Vec<_> = self.imports().chain(exports).collect();
        let symbol_count = symbols.len() as u32 + 1;

        let mut bytes = Vec::new();
        let mut file = Writer::new(object::Endianness::Little, true, &mut bytes);
        file.reserve_file_header();
        file.reserve_program_headers(5);
        file.reserve_null_section_index();
        file.reserve_hash_section_index();
        let symbol_section = file.reserve_dynsym_section_index();
        file.reserve_dynstr_section_index();
        let section_names =
            [".rela.dyn", ".text", ".rodata", ".got"].map(|name| file.add_section_name(name.as_bytes()));
        let [_, text_section, _, _] = [(); 4].map(|()| file.reserve_section_index());
        file.reserve_dynamic_section_index();
        file.reserve_shstrtab_section_index();
        file.reserve_null_dynamic_symbol_index();
        let names: Vec<_> =
            symbols.iter().map(|(_, name)| file.add_dynamic_string(name.as_bytes())).collect();
        symbols.iter().for_each(|_| _ = file.reserve_dynamic_symbol_index());
        // The math library brings the C library with it.
        let needed = self.imports().next().map(|_| file.add_dynamic_string(b"libm.so.6"));

        let hash = file.reserve_hash(1, symbol_count);
        let (symbol_table, strings) = (file.reserve_dynsym(), file.reserve_dynstr().map_err(malformed)?);
        let rela = file.reserve_relocations(layout.table.len(), true);
        let image = file.reserve(layout.len() as u64, page);
        let address = |offset: usize| image + offset as u64;
        let (data, table) = (address(layout.data_start), address(layout.table_start));
        let rela_bytes = layout.table.len() as u64 * RELA_BYTES;
        let entries = [
            (elf::DT_HASH, hash),
            (elf::DT_SYMTAB, symbol_table),
            (elf::DT_SYMENT, SYMBOL_BYTES),
            (elf::DT_STRTAB, strings),
            (elf::DT_STRSZ, file.dynstr_len().into()),
            (elf::DT_RELA, rela),
            (elf::DT_RELASZ, rela_bytes),
            (elf::DT_RELAENT, RELA_BYTES),
            (elf::DT_NULL, 0),
        ];
        let entry_count = entries.len() + usize::from(needed.is_some());
        let dynamic = file.reserve_dynamic(entry_count);
        let end = dynamic + entry_count as u64 * DYNAMIC_BYTES;
        file.reserve_shstrtab().map_err(malformed)?;
        file.reserve_section_headers();

        let (os_abi, e_type) = (self.os_abi(), elf::ET_DYN);
        let header = FileHeader {
            os_abi,
            abi_version: 0,
            e_type,
            e_machine: machine,
            e_entry: 0,
            e_flags: Default::default(),
        };
        file.write_file_header(&header).map_err(malformed)?;
        file.write_align_program_headers();
        let writable = elf::PF_R | elf::PF_W;
        file.write_program_header(&segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, 0..data, page));
        file.write_program_header(&segment(elf::PT_LOAD, elf::PF_R, data..table, page));
        file.write_program_header(&segment(elf::PT_LOAD, writable, table..end, page));
        file.write_program_header(&segment(elf::PT_DYNAMIC, writable, dynamic..end, 8));
        file.write_program_header(&segment(elf::PT_GNU_STACK, writable, 0..0, 16));
        // With one bucket, every name is in the same chain.
        file.write_hash(1, symbol_count, |index| (index > 0).then_some(0));
        file.write_null_dynamic_symbol();
        for (&(item, _), &name) in symbols.iter().zip(&names) {
            file.write_dynamic_symbol(&Sym {
                st_name: file.dynamic_string_offset(Some(name)),
                section: layout.offset(item).map(|_| text_section.0),
                st_info: elf::STB_GLOBAL | elf::STT_FUNC,
                st_other: elf::STV_DEFAULT.into(),
                st_shndx: elf::SHN_UNDEF,
                st_value: layout.offset(item).map_or(0, address),
                st_size: self.compiled.bytes(item).map_or(0, <[u8]>::len) as u64,
            });
        }
        file.write_dynstr();
        file.write_align_relocation();
        for (place, item) in (table..).step_by(8).zip(&layout.table) {
            let (symbol, r_type, addend) = match layout.offset(*item) {
                Some(offset) if self.resolvers.contains(item) => {
                    (0, elf::R_X86_64_IRELATIVE, address(offset))
                }
                Some(offset) => (0, address_kind, address(offset)),
                None => (1 + symbols.iter().take_while(|(import, _)| import != item).count(), import_kind, 0),
            };
            file.write_relocation(
                true,
                &Rel { r_offset: place, r_sym: symbol as u32, r_type, r_addend: addend as i64 },
            );
        }
        file.pad_until(dynamic);
        needed
            .into_iter()
            .try_for_each(|name| file.write_dynamic_string(elf::DT_NEEDED, name))
            .map_err(malformed)?;
        entries.into_iter().try_for_each(|(tag, value)| file.write_dynamic(tag, value)).map_err(malformed)?;
        file.write_shstrtab();

        let [rela_name, text_name, data_name, table_name] =
            section_names.map(|name| file.section_name_offset(Some(name)));
        file.write_null_section_header();
        file.write_hash_section_header(hash);
        file.write_dynsym_section_header(symbol_table, 1);
        file.write_dynstr_section_header(strings);
        file.write_section_header(&SectionHeader {
            sh_type: elf::SHT_RELA,
            sh_link: symbol_section.0,
            sh_entsize: RELA_BYTES,
            ..section(rela_name, Default::default(), rela..rela + rela_bytes)
        });
        file.write_section_header(&section(text_name, elf::SHF_EXECINSTR, image..data));
        file.write_section_header(&section(data_name, Default::default(), data..table));
        file.write_section_header(&section(table_name, elf::SHF_WRITE, table..dynamic));
        file.write_dynamic_section_header(dynamic);
        file.write_shstrtab_section_header();
        layout.write(&self.compiled, &mut bytes[image as usize..])?;
        Ok(bytes)
    }
}

fn segment(
    p_type: elf::ProgramType,
    p_flags: elf::ProgramFlags,
    range: Range<u64>,
    p_align: u64,
) -> ProgramHeader {
    let (start, size) = (range.start, range.end - range.start);
    ProgramHeader {
        p_type,
        p_flags,
        p_offset: start,
        p_vaddr: start,
        p_paddr: start,
        p_filesz: size,
        p_memsz: size,
        p_align,
    }
}

fn section(sh_name: u32, flags: elf::SectionFlags, range: Range<u64>) -> SectionHeader {
    SectionHeader {
        sh_name,
        sh_type: elf::SHT_PROGBITS,
        sh_flags: elf::SHF_ALLOC | flags,
        sh_addr: range.start,
        sh_offset: range.start,
        sh_size: range.end - range.start,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 8,
        sh_entsize: 0,
    }
}
