//! Compiled code in this process.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::LazyLock;

use itertools::Itertools;
use memmap2::{Mmap, MmapOptions};
use xlift_hlo::{Error, Result, ensure};

use super::link::Layout;
use super::{Compiled, Isa, Referent, Tensors};
use crate::kir::{Data, FuncId, Unit};

/// The functions of a unit, in one mapping that is freed on drop.
pub struct Jit {
    image: Mmap,
    layout: Layout,
    /// The code reads tensors where they are.
    _data: Vec<Data>,
}

impl Jit {
    pub fn compile(unit: Unit, isa: &Isa) -> Result<Self> {
        ensure!(isa.runs_here(), "this machine cannot run code for {} on {}", isa.cpu(), isa.triple());
        let compiled = super::compile(unit, &|_| isa, Tensors::InPlace)?;
        let tables =
            compiled.data.iter().positions(|data| matches!(data, Data::Table(_))).map(Referent::Data);
        let layout = Layout::new(&compiled, &functions(&compiled).chain(tables).collect_vec(), 8);
        let refused = |error| Error::new(format!("cannot map memory for code: {error}"));
        let mut image = MmapOptions::new().len(layout.len().max(1)).populate().map_anon().map_err(refused)?;
        layout.write(&compiled, &mut image)?;
        let base = image.as_ptr() as usize;
        for (entry, &referent) in image[layout.table_start..].chunks_mut(8).zip(&layout.table) {
            let address = match layout.offset(referent) {
                Some(offset) => base + offset,
                None => outside_address(&compiled, referent)?,
            };
            entry.copy_from_slice(&address.to_le_bytes());
        }
        // The kernel makes instruction caches coherent when it first maps a page as executable.
        let image = image.make_exec().map_err(refused)?;
        describe(&compiled, &layout, &image)
            .map_err(|error| Error::new(format!("cannot write to /tmp: {error}")))?;
        Ok(Self { image, layout, _data: compiled.data })
    }

    /// The entry of a function, which has the C calling convention and lives as long as `self`.
    pub fn address(&self, function: FuncId) -> *const u8 {
        let offset = self.layout.offset(Referent::Func(function.index()));
        self.image[offset.expect("the function has a body")..].as_ptr()
    }

    /// Calls a function of at most 12 `I64` parameters. The result means nothing if it returns none.
    ///
    /// # Safety
    /// The function must be of this unit, and safe to run on these arguments.
    pub unsafe fn call(&self, function: FuncId, args: &[usize]) -> i64 {
        type Word = usize;
        type Entry =
            extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> i64;
        let mut padded = [0; 12];
        padded[..args.len()].copy_from_slice(args);
        let [a, b, c, d, e, f, g, h, i, j, k, l] = padded;
        // SAFETY: the address is that of a C function, and the C conventions let it ignore extra arguments.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(self.address(function)) };
        entry(a, b, c, d, e, f, g, h, i, j, k, l)
    }
}

fn functions(compiled: &Compiled) -> impl Iterator<Item = Referent> {
    (0..compiled.functions.len()).map(Referent::Func)
}

/// The address of a tensor or of a C function.
fn outside_address(compiled: &Compiled, referent: Referent) -> Result<usize> {
    unsafe extern "C" {
        fn dlopen(file: *const c_char, mode: i32) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    const LAZY: i32 = 1;
    if let Referent::Data(index) = referent
        && let Data::Tensor(tensor) = &compiled.data[index]
    {
        return Ok(tensor.bytes().as_ptr() as usize);
    }
    let name = compiled.import(referent).expect("what an image lacks is a tensor or an import");
    let c_name = CString::new(name).unwrap_or_default();
    // SAFETY: both strings end in NUL. The handle is that of the math library, which also finds the C
    // library's symbols, or else null, which stands for the whole process.
    let address = unsafe { dlsym(dlopen(c"libm.so.6".as_ptr(), LAZY), c_name.as_ptr()) };
    ensure!(!address.is_null(), "cannot find the C function `{name}`");
    Ok(address as usize)
}

/// Names the functions for `perf` if `XLIFT_PERF_MAP` is set, and saves their code if `XLIFT_DUMP` lists `code`.
fn describe(compiled: &Compiled, layout: &Layout, image: &[u8]) -> std::io::Result<()> {
    static NAMES_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("XLIFT_PERF_MAP").is_some());
    let is_code_wanted = super::is_dumped("code");
    if !*NAMES_WANTED && !is_code_wanted {
        return Ok(());
    }
    let (mut names, process) = (String::new(), std::process::id());
    for (function, code) in
        functions(compiled).filter_map(|function| Some((function, compiled.code(function)?)))
    {
        let bytes = &image[layout.offset(function).unwrap_or(0)..][..code.bytes.len()];
        let address = bytes.as_ptr() as usize;
        let _ = writeln!(names, "{address:x} {:x} {}", bytes.len(), code.name.escape_debug());
        if is_code_wanted {
            let path = std::env::temp_dir().join(format!("xlift-{process}-{address:x}.bin"));
            std::fs::write(&path, bytes)?;
            eprintln!("{}: {}", code.name, path.display());
        }
    }
    if *NAMES_WANTED {
        let mut map =
            std::fs::File::options().create(true).append(true).open(format!("/tmp/perf-{process}.map"))?;
        map.write_all(names.as_bytes())?;
    }
    Ok(())
}
