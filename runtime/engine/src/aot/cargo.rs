//! Compiles a model from a build script, and writes the Rust that calls it.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use xlift_codegen::Isa;
use xlift_hlo::{Error, Result, ensure};

use super::interface::{Buffer, Interface, identifier};
use super::{Format, Library};
use crate::{Options, Program, Request, Shapes, Tensors};

/// Compiles a model into the crate whose `build.rs` is running.
///
/// ```no_run
/// xlift::aot::Build::new("net.mlir").shape("arg0", &[1, 784]).compile("net")?;
/// # Ok::<(), xlift::Error>(())
/// ```
///
/// The crate then has `mod net { include!(concat!(env!("OUT_DIR"), "/net.rs")); }`, in which `Model::run` takes
/// a reference to an array for each input and output. It does not depend on xlift.
#[derive(Clone)]
pub struct Build {
    path: PathBuf,
    shapes: Shapes,
    request: Request,
    options: Options,
}

impl Build {
    /// Starts from any file that [`Program::load`] reads.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            shapes: Shapes::new(),
            request: Request::default(),
            options: Options::default(),
        }
    }

    /// Fixes the sizes of an input.
    #[must_use]
    pub fn shape(mut self, input: &str, sizes: &[usize]) -> Self {
        self.shapes.insert(input.into(), sizes.into());
        self
    }

    /// Chooses the signature, and the tensors to feed and fetch.
    #[must_use]
    pub fn request(self, request: Request) -> Self {
        Self { request, ..self }
    }

    /// Unless these name an instruction set, it is this machine's, or the baseline when cross-compiling.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Writes `libNAME.a` and `NAME.rs` to Cargo's `OUT_DIR`, and tells Cargo to link the library.
    pub fn compile(mut self, name: &str) -> Result<()> {
        let variable = |name| {
            std::env::var(name)
                .map_err(|_| Error::new(format!("{name} is not set")).help("call this from build.rs"))
        };
        let target = variable("TARGET")?;
        if self.options.isa.is_none() && target != variable("HOST")? {
            self.options.isa = Some(Isa::named(Some(&target), None)?);
        }
        print!("{}", self.compile_into(name, variable("OUT_DIR")?.as_ref())?);
        Ok(())
    }

    /// Writes the two files to a folder, and returns the lines that Cargo needs to see.
    pub fn compile_into(mut self, name: &str, folder: &Path) -> Result<String> {
        self.request.feeds.extend(self.shapes.keys().cloned());
        let program = Program::load_with(&self.path, &self.request, &self.options)?;
        let whole = program.module(&program.input_types(&Tensors::new(), &self.shapes)?)?;
        let library = Library::compile(&whole, name, &self.options)?;
        crate::files::write_together([
            (&*folder.join(format!("lib{name}.a")), [&library.bytes(Format::Archive)?[..]]),
            (&*folder.join(format!("{name}.rs")), [bindings(&library.interface).as_bytes()]),
        ])?;
        let (model, folder) = (self.path.display().to_string(), folder.display().to_string());
        ensure!(
            !(model.clone() + &folder).contains('\n'),
            "Cargo cannot be told of a path with a line break"
        );
        let mut lines = format!(
            "cargo::rerun-if-changed={model}\ncargo::rustc-link-search=native={folder}\ncargo::rustc-link-lib=static={name}\n"
        );
        if !library.runtime_routines().is_empty() {
            let routines = library.runtime_routines().join(", ");
            lines += &format!(
                "cargo::warning={name} needs the xlift-library crate as a dependency, for {routines}\n"
            );
        }
        Ok(lines)
    }
}

fn bindings(interface: &Interface) -> String {
    let Interface { name, machine, variables, .. } = interface;
    let (inputs, variables) = interface.arguments.split_at(interface.arguments.len() - variables);
    let outputs = &interface.results[..interface.results.len() - variables.len()];
    let [inputs, outputs, variables] =
        [(inputs, "in"), (outputs, "out"), (variables, "var")].map(|(buffers, kind)| named(buffers, kind));
    let array = |buffer: &Buffer| format!("[{}; {}]", buffer.element().1, buffer.ty.count());
    let each = |items: &[(String, &Buffer)], line: &dyn Fn(&str, &Buffer) -> String| {
        items.iter().map(|(name, buffer)| line(name, buffer)).join("")
    };

    let fields = each(&variables, &|field, buffer| {
        format!("    /// `{}`\n    pub {field}: Box<{}>,\n", buffer.description(), array(buffer))
    });
    let first_values =
        variables.iter().enumerate().map(|(k, (field, _))| format!("{field}: first_value({k}), ")).join("");
    let describe =
        |name: &str, buffer: &Buffer| format!("    /// - `{name}` is `{}`\n", buffer.description());
    let documentation = each(&inputs, &describe) + &each(&outputs, &describe);
    let parameters = each(&inputs, &|name, buffer| format!(", {name}: &{}", array(buffer)))
        + &each(&outputs, &|name, buffer| format!(", {name}: &mut {}", array(buffer)));
    let borrows = each(&variables, &|field, _| {
        format!("        let {field} = self.variables.{field}.as_mut_ptr().cast::<u8>();\n")
    });
    let args = each(&inputs, &|name, _| format!("{name}.as_ptr().cast(), "))
        + &each(&variables, &|field, _| format!("{field}.cast_const(), "));
    let results = each(&outputs, &|name, _| format!("{name}.as_mut_ptr().cast(), "))
        + &each(&variables, &|field, _| format!("{field}, "));
    let runtime = if interface.routines.is_empty() { "" } else { "use xlift_library as _;\n\n" };
    let model = include_str!("model.rs.in");
    format!(
        r#"// Generated by xlift for {machine}.

{runtime}unsafe extern "C" {{
    #[link_name = "{name}_run"]
    fn run(args: *const *const u8, results: *const *mut u8, scratch: *mut u8, threads: *const u8) -> i32;
    #[link_name = "{name}_scratch_bytes"]
    fn scratch_bytes(workers: usize) -> usize;
    #[link_name = "{name}_error"]
    fn error(status: i32) -> *const std::ffi::c_char;
    #[link_name = "{name}_initial_value"]
    fn initial_value(variable: usize) -> *const u8;
}}

{model}
/// The variables that each run reads and updates.
#[derive(Clone)]
pub struct Variables {{
{fields}}}

#[allow(unused_unsafe, clippy::derivable_impls)]
impl Default for Variables {{
    fn default() -> Self {{
        // SAFETY: each field has the type of its variable.
        unsafe {{ Self {{ {first_values}}} }}
    }}
}}

impl Model {{
    /// Runs the model. Tensors are row-major.
    ///
{documentation}    #[allow(clippy::too_many_arguments)]
    pub fn run(&mut self{parameters}) -> Result<(), Error> {{
{borrows}        // SAFETY: each array has the type of its tensor, and only a variable is both read and written.
        unsafe {{ self.call(&[{args}], &[{results}]) }}
    }}
}}
"#
    )
}

/// Gives each buffer a distinct identifier. The prefix keeps them apart from keywords and from other kinds.
fn named<'a>(buffers: &'a [Buffer], kind: &str) -> Vec<(String, &'a Buffer)> {
    let plain = |buffer: &Buffer| {
        identifier(&format!("{kind} {}", buffer.name))
            .to_lowercase()
            .split('_')
            .filter(|word| !word.is_empty())
            .join("_")
    };
    let are_distinct = buffers.iter().map(plain).chain([kind.into()]).all_unique();
    let name = |(i, buffer)| (if are_distinct { plain(buffer) } else { format!("{kind}{i}") }, buffer);
    buffers.iter().enumerate().map(name).collect()
}
