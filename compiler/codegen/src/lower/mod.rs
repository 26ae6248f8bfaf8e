//! From kernel IR to machine code.
//!
//! A function is pruned, made legal for the machine's registers, and then compiled: by the wide lowering if
//! the machine has AVX2 and the function calls no other, and by Cranelift otherwise.

mod cranelift;
mod isa;
mod jit;
mod legalize;
mod link;
mod object;
mod prune;
#[cfg(test)]
mod tests;
mod wide;

use std::sync::LazyLock;

use cranelift_codegen::binemit::Reloc as RelocKind;
use rayon::prelude::*;
use xlift_hlo::Result;

pub use isa::{Cpu, Isa};
pub use jit::Jit;
pub use object::{Export, Object};

use crate::kir::{Data, Definition, Function, Symbol, Unit};

/// A unit whose functions are compiled, but not yet placed.
struct Compiled {
    functions: Vec<Compilation>,
    data: Vec<Data>,
}

enum Compilation {
    Code(Code),
    Import(String),
}

/// The machine code of a function, with its constants. It has to start at a multiple of [`Code::ALIGN`].
struct Code {
    name: String,
    bytes: Vec<u8>,
    relocs: Vec<Reloc>,
}

impl Code {
    const ALIGN: usize = 64;
}

/// A place in a function's code that refers to something outside it.
struct Reloc {
    offset: usize,
    kind: RelocKind,
    target: Referent,
    addend: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Referent {
    Func(usize),
    Data(usize),
    /// A function of the C math library that stands in for an instruction.
    Libm(&'static str),
}

impl From<Symbol> for Referent {
    fn from(symbol: Symbol) -> Self {
        match symbol {
            Symbol::Func(id) => Self::Func(id.index()),
            Symbol::Data(id) => Self::Data(id.index()),
        }
    }
}

/// Says which symbols may lie anywhere in memory, so that code has to read their addresses from a table.
struct Reach {
    far_functions: Vec<bool>,
    far_data: Vec<bool>,
}

impl Reach {
    fn is_far(&self, symbol: Symbol) -> bool {
        match symbol {
            Symbol::Func(id) => self.far_functions[id.index()],
            Symbol::Data(id) => self.far_data[id.index()],
        }
    }
}

/// Where the elements of a unit's tensors are when its code runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tensors {
    InPlace,
    Embedded,
}

/// `isa_of` gives the instruction set for each function, by its number.
fn compile<'a>(unit: Unit, isa_of: &(dyn Fn(usize) -> &'a Isa + Sync), tensors: Tensors) -> Result<Compiled> {
    /// Below this many microseconds of work, waking other threads costs more than it saves.
    const WORTH_FORKING: usize = 600;
    let (definitions, data) = unit.finish();
    let reach = Reach {
        far_functions: definitions.iter().map(|function| matches!(function, Definition::Import(_))).collect(),
        far_data: data
            .iter()
            .map(|data| tensors == Tensors::InPlace && matches!(data, Data::Tensor(_)))
            .collect(),
    };
    let microseconds = |(index, definition): (usize, &Definition)| match definition {
        Definition::Body(function) if isa_of(index).is_wide() && function.is_leaf() => {
            function.order.len() / 2
        }
        Definition::Body(function) => 50 + 3 * function.order.len(),
        Definition::Import(_) => 0,
    };
    let (total, longest) = definitions
        .iter()
        .enumerate()
        .map(microseconds)
        .fold((0, 0), |(total, longest), time| (total + time, longest.max(time)));
    let compile = |(index, definition)| match definition {
        Definition::Body(function) => {
            compile_function(function, isa_of(index), &reach).map(Compilation::Code)
        }
        Definition::Import(name) => Ok(Compilation::Import(name)),
    };
    let mut functions: Vec<_> = if total - longest < WORTH_FORKING {
        definitions.into_iter().enumerate().rev().map(compile).collect::<Result<_>>()?
    } else {
        // Callers come last and take longest, so they are started first.
        definitions.into_par_iter().enumerate().rev().with_max_len(1).map(compile).collect::<Result<_>>()?
    };
    functions.reverse();
    Ok(Compiled { functions, data })
}

fn compile_function(function: Function, isa: &Isa, reach: &Reach) -> Result<Code> {
    let is_wide = isa.is_wide() && function.is_leaf();
    let function = legalize::legalize(function, isa.abilities(is_wide));
    if is_wide { Ok(wide::compile(&function, reach)) } else { cranelift::compile(&function, isa, reach) }
}

/// Whether `XLIFT_DUMP` lists a stage.
fn is_dumped(stage: &str) -> bool {
    static STAGES: LazyLock<String> = LazyLock::new(|| std::env::var("XLIFT_DUMP").unwrap_or_default());
    STAGES.split(',').any(|listed| listed == stage)
}

fn dump(stage: &str, function: &Function) {
    if is_dumped(stage) {
        eprintln!("// {stage}\n{function}");
    }
}
