//! Ahead-of-time compilation: a program becomes a library for C, C++ or Rust that needs only libc.
//!
//! The code comes from the same pipeline as an [`Executable`](crate::Executable)'s, so on one instruction set
//! the two give the same bits.

mod cargo;
mod class;
mod header;
mod interface;
mod tfcompile;

use std::path::Path;

use itertools::Itertools;
use xlift_codegen::kir::Unit;
use xlift_codegen::{Isa, Object, entry};
use xlift_hlo::{Error, Result};
use xlift_passes::plan::HostSite;

pub use self::cargo::Build;
use self::interface::Interface;
pub use self::interface::identifier;
pub use self::tfcompile::Tfcompile;
use crate::{Options, WholeModule, files, pipeline};

/// The kinds of file that hold compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Object,
    Archive,
    Shared,
}

impl Format {
    /// The format that a file's name ends in: `.o`, `.a` or `.so`.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "o" => Some(Self::Object),
            "a" => Some(Self::Archive),
            "so" => Some(Self::Shared),
            _ => None,
        }
    }
}

/// A program compiled for the machine of [`Options::isa`], or else for this one short of AVX-512.
pub struct Library {
    object: Object,
    interface: Interface,
}

impl Library {
    /// `name` begins the name of each exported function, and has to be a C identifier.
    pub fn compile(program: &WholeModule, name: &str, options: &Options) -> Result<Self> {
        interface::check_identifier(name)?;
        let isa = options.isa.clone().map_or_else(|| Isa::named(None, None), Ok)?;
        let func = pipeline::unshard(&program.module, options)?;
        let plan = pipeline::plan(
            &func,
            &[],
            &isa.target(),
            xlift_passes::plan::Packing::Arena,
            options,
            &mut |_, _| {},
        )?;
        let routines: Vec<_> = plan.host_calls.iter().map(descriptor).try_collect()?;
        let unit = Unit::new();
        let library = entry::Library { name, variables: &program.variables, routines: &routines };
        let exports = entry::emit(&plan, &library, &unit)?;
        Ok(Self {
            object: Object::compile(unit, &isa, exports)?,
            interface: Interface::new(name, program, &plan, &isa),
        })
    }

    /// The routines, such as `fft`, for which the library has to be linked with `libxlift_library.a`.
    pub fn runtime_routines(&self) -> &[&'static str] {
        &self.interface.routines
    }

    pub fn bytes(&self, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Object => self.object.relocatable(),
            Format::Archive => self.object.archive(),
            Format::Shared => self.object.shared(),
        }
    }

    /// The text of a header for C99 and C++.
    pub fn header(&self) -> String {
        header::header(&self.interface, "")
    }

    /// Writes a `.o`, `.a` or `.so` file, and the header beside it. If either fails, neither changes.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let format = Format::of(path).ok_or_else(|| {
            Error::new("cannot tell what kind of library this is")
                .in_file(path)
                .help("end its name in .o, .a or .so")
        })?;
        let (code, header) = (self.bytes(format)?, self.header());
        files::write_together([(path, [&code[..]]), (&path.with_extension("h"), [header.as_bytes()])])
    }
}

fn descriptor(site: &HostSite) -> Result<Vec<u8>> {
    let descriptor = crate::library::describe(&site.call, &site.operands).ok_or_else(|| {
        Error::new("the program calls back to its host, which a compiled library cannot do")
            .at(&site.origin)
            .help("remove the callback or debug print before exporting it")
    })?;
    Ok(bytemuck::bytes_of(&descriptor).to_vec())
}
