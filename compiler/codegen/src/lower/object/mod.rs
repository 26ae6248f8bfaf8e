//! Compiled code as ELF files: an object, a static library or a shared library. No linker is needed.
//!
//! A file holds what its exports reach, in the order in which they reach it. So its bytes do not depend on
//! which thread happened to build which function first.

mod archive;
mod guard;
mod relocatable;
mod shared;

use rustc_hash::FxHashSet;
use target_lexicon::{BinaryFormat, Environment};
use xlift_hlo::{Error, Result, ensure};

use super::{Compilation, Compiled, Cpu, Isa, Referent, Tensors};
use crate::kir::{FuncId, Unit};

/// References within a file are 32-bit displacements.
const MAX_BYTES: usize = (1 << 31) - (1 << 24);

/// A function that a file offers under a C name.
pub struct Export {
    pub name: String,
    pub function: FuncId,
    /// The `int` that it returns at once on a CPU that lacks the code's instructions. With `None` it must be
    /// a leaf, and is compiled to run on every CPU of the architecture.
    pub if_unsupported: Option<i32>,
}

/// The code and data of a unit, for any machine.
pub struct Object {
    compiled: Compiled,
    cpu: Cpu,
    contents: Vec<Referent>,
    exports: Vec<(String, Referent)>,
    /// The functions that the loader calls, once, for the address that stands for them.
    resolvers: Vec<Referent>,
}

impl Object {
    pub fn compile(unit: Unit, isa: &Isa, exports: Vec<Export>) -> Result<Self> {
        let triple = isa.triple();
        if triple.binary_format != BinaryFormat::Elf {
            return Err(Error::new(format!("cannot write the object format of {triple}"))
                .help("choose a target that uses ELF, such as x86_64-linux-gnu or aarch64-linux-gnu"));
        }
        let baseline = Isa::new(triple.clone(), Cpu::baseline(triple)?)?;
        let is_portable = |index| {
            exports.iter().any(|export| export.function.index() == index && export.if_unsupported.is_none())
        };
        let isa_of = |index| if is_portable(index) { &baseline } else { isa };
        let mut compiled = super::compile(unit, &isa_of, Tensors::Embedded)?;

        // Asking the CPU takes tens of microseconds in a virtual machine, so it is left to the GNU loader.
        let has_resolvers = matches!(triple.environment, Environment::Gnu | Environment::Unknown)
            && triple.operating_system == target_lexicon::OperatingSystem::Linux;
        let mut resolvers = Vec::new();
        let mut add = |code| {
            compiled.functions.push(Compilation::Code(code));
            Referent::Func(compiled.functions.len() - 1)
        };
        let entry = |Export { name, function, if_unsupported }| {
            let body = Referent::Func(function.index());
            let Some(status) = if_unsupported.filter(|_| isa.cpu() != baseline.cpu()) else {
                return (name, body);
            };
            let resolver = add(guard::resolver(isa.cpu(), body, status));
            resolvers.extend(has_resolvers.then_some(resolver));
            (name, add(guard::entry(resolver, has_resolvers)))
        };
        let exports: Vec<_> = exports.into_iter().map(entry).collect();
        let contents = reachable(&compiled, exports.iter().map(|&(_, entry)| entry).collect());
        let bytes: usize =
            contents.iter().filter_map(|&item| compiled.bytes(item)).map(|bytes| bytes.len() + 64).sum();
        ensure!(
            bytes <= MAX_BYTES,
            "the code and its constants take {bytes} bytes, and a file holds under 2 GiB"
        );
        Ok(Self { compiled, cpu: isa.cpu(), contents, exports, resolvers })
    }

    /// The C functions that the code calls, and the referents that stand for them.
    fn imports(&self) -> impl Iterator<Item = (Referent, &str)> {
        self.contents.iter().filter_map(|&item| Some((item, self.compiled.import(item)?)))
    }

    fn os_abi(&self) -> object::elf::OsAbi {
        if self.resolvers.is_empty() { object::elf::ELFOSABI_NONE } else { object::elf::ELFOSABI_GNU }
    }
}

fn reachable(compiled: &Compiled, mut found: Vec<Referent>) -> Vec<Referent> {
    let mut seen: FxHashSet<_> = found.iter().copied().collect();
    let mut next = 0;
    while let Some(&item) = found.get(next) {
        let targets = compiled.code(item).into_iter().flat_map(|code| &code.relocs).map(|reloc| reloc.target);
        found.extend(targets.filter(|&target| seen.insert(target)));
        next += 1;
    }
    found
}

fn malformed(error: object::write::Error) -> Error {
    Error::new(format!("cannot lay out the file: {error}"))
}
