//! `xlift compile`: programs in C, C++ and Rust are built against its output, and checked against the JIT.
//!
//! These need `cc`, `c++`, `aarch64-linux-gnu-gcc` and qemu-user.

mod c;
mod rust;
mod tfcompile;

use itertools::Itertools;
use xlift::{Isa, Options, Program, Tensor, Tensors};

use crate::Folder;

const STRICT: &str = "-Wall -Wextra -Werror -pedantic";

impl Folder {
    /// Also holds the files beside this one.
    fn with_sources() -> Self {
        let folder = Self::new();
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/compile/files")).unwrap()
        {
            let file = file.unwrap();
            std::fs::copy(file.path(), folder.path(file.file_name().to_str().unwrap())).unwrap();
        }
        folder
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// What a command that has to succeed prints.
    fn run(&self, line: &str) -> Vec<u8> {
        let output = self.attempt(line);
        assert!(
            output.status.success(),
            "`{line}`: {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }

    /// Checks that a command fails with this status, and says why.
    fn fails(&self, line: &str, status: i32, reason: &str) {
        let output = self.attempt(line);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(reason),
            "`{line}`: {}\n{said}",
            output.status
        );
    }

    /// Draws inputs for a program and saves them for `main.c`. Returns the JIT's results, and the sizes that
    /// `main.c` has to be told.
    fn expect(&self, program: &str, isa: Option<Isa>) -> (Vec<Tensor>, String) {
        let isa = isa.or(Isa::named(None, None).ok());
        let program = Program::load(self.path(program), &Options { isa, ..Options::default() }).unwrap();
        let types = program.input_types(&Tensors::new(), &Default::default()).unwrap();
        let draw = |(k, ty): (usize, xlift::Type)| {
            let scale = if ty.dtype.is_integer() { 1.0 } else { 1.0 / 41.0 };
            Tensor::from_fn(ty, |i| ((i * 37 + k * 11 + 5) % 101) as f64 * scale - 40.0 * scale)
        };
        let args = types.into_iter().enumerate().map(draw).collect_vec();
        self.write("inputs", bytes_of(&args));
        let results = program.call(&args).unwrap();
        let sizes = args.iter().chain(&results).map(|tensor| tensor.bytes().len()).join(" ");
        (results, sizes)
    }
}

fn bytes_of(tensors: &[Tensor]) -> Vec<u8> {
    tensors.iter().flat_map(|tensor| tensor.bytes().iter().copied()).collect()
}
