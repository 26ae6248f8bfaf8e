//! A C++ class with the accessors of one that tfcompile writes.

use itertools::Itertools;
use xlift_hlo::Result;

use super::interface::{Buffer, check_identifier};

/// A buffer with no name is reached only by its number.
pub struct Class<'a> {
    /// Such as `ns::Name`.
    pub path: &'a str,
    /// The name of the library.
    pub library: &'a str,
    /// The feeds, then the variables, then any state that the class keeps to itself.
    pub parameters: &'a [Buffer],
    pub feeds: usize,
    /// One for each variable.
    pub read_only: &'a [bool],
    pub fetches: &'a [Buffer],
    /// For each of the library's arguments, its position among the parameters.
    pub order: &'a [usize],
    /// The parameters whose new values follow the fetches.
    pub written: &'a [usize],
}

/// The namespaces and then the name of a class.
pub fn split_path(path: &str) -> Result<Vec<&str>> {
    let names = path.strip_prefix("::").unwrap_or(path).split("::").collect_vec();
    names
        .iter()
        .try_for_each(|name| check_identifier(name))
        .map_err(|error| error.context("the class's name"))?;
    Ok(names)
}

impl Class<'_> {
    pub fn source(&self) -> Result<String> {
        let Self { library, parameters, fetches, read_only, written, .. } = *self;
        let (feeds, variables) = parameters[..self.feeds + read_only.len()].split_at(self.feeds);
        let mut namespaces = split_path(self.path)?;
        let class = namespaces.pop().unwrap_or_default();
        let open = namespaces.iter().map(|name| format!("namespace {name} {{\n")).join("");
        let close = "}\n".repeat(namespaces.len());

        let results = fetches.iter().chain(written.iter().map(|&i| &parameters[i]));
        let shape = format!(
            "{{{{{}}}, {{{}}}}}",
            parameters.iter().map(shape).join(", "),
            results.map(shape).join(", ")
        );
        let written = written.iter().join(", ");
        let arguments = self.order.iter().map(|i| format!("args[{i}], ")).join("");

        let mut accessors = String::new();
        for (kind, buffers) in [("arg", feeds), ("result", fetches)] {
            for (i, buffer) in buffers.iter().enumerate() {
                let named = (!buffer.name.is_empty()).then(|| format!("{kind}_{}", buffer.name));
                for name in [format!("{kind}{i}")].into_iter().chain(named) {
                    accessors += &accessors_of(&name, buffer, kind, i, true);
                }
            }
        }
        for (i, buffer) in variables.iter().enumerate() {
            accessors +=
                &accessors_of(&format!("var_{}", buffer.name), buffer, "arg", feeds.len() + i, !read_only[i]);
        }
        let (base, argument_count) = (include_str!("class.h"), feeds.len() + variables.len());
        let (feed_count, fetch_count, variable_count) = (feeds.len(), fetches.len(), variables.len());
        Ok(format!(
            "
{base}
{open}
class {class} final : public ::xlift::CompiledFunction {{
 public:
  static constexpr size_t kNumArgs = {argument_count};
  static constexpr size_t kNumResults = {fetch_count};
  static constexpr size_t kNumVariables = {variable_count};

  explicit {class}(AllocMode mode = AllocMode::ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS)
      : ::xlift::CompiledFunction(StaticProgram(), mode) {{}}

  static int64_t ArgSize(int32_t i) {{ return static_cast<int64_t>(StaticProgram().shape.parameters[i].bytes); }}
{accessors}
 private:
  static int RunInOrder(const void *const *args, void *const *results, void *scratch, const xlift_threads *threads) {{
    const void *ordered[] = {{{arguments}args}};
    return ::{library}_run(ordered, results, scratch, threads);
  }}

  static const Program &StaticProgram() {{
    static const Program program = {{
        RunInOrder, ::{library}_scratch_bytes, ::{library}_error, ::{library}_initial_value,
        {shape},
        {feed_count}, kNumArgs, kNumResults, {{{written}}}}};
    return program;
  }}
}};

{close}"
        ))
    }
}

fn shape(buffer: &Buffer) -> String {
    let ty = &buffer.ty;
    format!(
        "{{{}, \"{}\", {{{}}}, {}}}",
        buffer.quoted(),
        ty.dtype.name(),
        ty.dims.iter().join(", "),
        ty.bytes()
    )
}

/// `kind` says whether `position` counts arguments or results.
fn accessors_of(name: &str, buffer: &Buffer, kind: &str, position: usize, is_writable: bool) -> String {
    let (ty, element) = (&buffer.ty, buffer.element().0);
    let indices = (0..ty.rank()).map(|axis| format!("size_t dim{axis}")).join(", ");
    let offset =
        (0..ty.rank()).map(|axis| format!("dim{axis} * {}", ty.dims[axis + 1..].iter().product::<usize>()));
    let offset = offset.pad_using(1, |_| "0".into()).join(" + ");
    let mut lines = vec![format!("// {}", buffer.description())];
    if kind == "arg" {
        lines.push(format!("void set_{name}_data(const void *data) {{ set_arg_data({position}, data); }}"));
    }
    for constant in ["const ", ""].into_iter().take(1 + usize::from(is_writable)) {
        let data = format!("static_cast<{constant}{element} *>({kind}_data({position}))");
        lines.push(format!("{constant}{element} *{name}_data() {constant}{{ return {data}; }}"));
        lines.push(format!(
            "{constant}{element} &{name}({indices}) {constant}{{ return {name}_data()[{offset}]; }}"
        ));
    }
    let size = if i32::try_from(ty.bytes()).is_ok() { "int" } else { "int64_t" };
    lines.push(format!("{size} {name}_size() const {{ return {}; }}", ty.bytes()));
    lines.push(format!("{size} {name}_count() const {{ return {}; }}", ty.count()));
    format!("\n  {}\n", lines.join("\n  "))
}
