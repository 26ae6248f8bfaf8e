//! What a library takes and returns, and the ways in which names from a model may be written in source code.

use itertools::Itertools;
use xlift_codegen::Isa;
use xlift_hlo::{DType, Error, Result, Type};
use xlift_passes::plan::Plan;

use crate::WholeModule;

pub struct Interface {
    pub name: String,
    pub machine: String,
    pub arguments: Vec<Buffer>,
    pub results: Vec<Buffer>,
    /// How many of the last arguments are variables, whose new values are the last results.
    pub variables: usize,
    pub routines: Vec<&'static str>,
}

pub struct Buffer {
    pub name: String,
    pub ty: Type,
}

impl Interface {
    pub fn new(name: &str, program: &WholeModule, plan: &Plan, isa: &Isa) -> Self {
        let buffers = |names: &[String], slots: &[(usize, Type)]| {
            names
                .iter()
                .zip_eq(slots)
                .map(|(name, (_, ty))| Buffer { name: name.clone(), ty: ty.clone() })
                .collect()
        };
        Self {
            name: name.into(),
            machine: format!("{}, {}", isa.triple(), isa.cpu()),
            arguments: buffers(&program.inputs, &plan.params),
            results: buffers(&program.outputs, &plan.results),
            variables: program.variables.len(),
            routines: plan.host_calls.iter().map(|site| site.call.routine.name()).unique().collect(),
        }
    }
}

impl Buffer {
    /// The name as a quoted C string, which is also harmless in a comment of C, C++ or Rust.
    pub fn quoted(&self) -> String {
        let spell = |byte: u8| match byte {
            _ if byte.is_ascii_alphanumeric() || b" _-.:/,()+=@#".contains(&byte) => {
                char::from(byte).to_string()
            }
            _ => format!("\\{byte:03o}"),
        };
        format!("\"{}\"", self.name.bytes().map(spell).join(""))
    }

    /// The name, type, shape and size.
    pub fn description(&self) -> String {
        format!(
            "{}: {}[{}], {} bytes",
            self.quoted(),
            self.ty.dtype.name(),
            self.ty.dims.iter().join(", "),
            self.ty.bytes()
        )
    }

    /// The C++ and Rust types of an element. A type that a language lacks is given as its bits.
    pub fn element(&self) -> (String, String) {
        let dtype = self.ty.dtype;
        let (cpp, rust) = match (dtype, 8 * dtype.bytes()) {
            (DType::Bool, _) => ("bool", "bool"),
            (DType::F32, _) => ("float", "f32"),
            (DType::F64, _) => ("double", "f64"),
            (DType::C64, _) => ("std::complex<float>", "[f32; 2]"),
            (DType::C128, _) => ("std::complex<double>", "[f64; 2]"),
            (_, bits) if dtype.is_signed() && dtype.bits() >= 8 => {
                return (format!("int{bits}_t"), format!("i{bits}"));
            }
            (_, bits) => return (format!("uint{bits}_t"), format!("u{bits}")),
        };
        (cpp.into(), rust.into())
    }
}

/// The nearest thing to `text` that is an identifier.
pub fn identifier(text: &str) -> String {
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("model_{name}") }
}

pub fn check_identifier(name: &str) -> Result<()> {
    if identifier(name) != name {
        return Err(Error::new(format!("`{name}` is not a C identifier"))
            .help("use ASCII letters, digits and underscores, and do not start with a digit"));
    }
    Ok(())
}
