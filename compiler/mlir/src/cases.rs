//! Test files, which hold several programs between `// -----` lines.

use xlift_hlo::Result;

use crate::{Program, text};

/// One program of a file.
#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    /// The line of the file on which it starts.
    pub line: u32,
    /// Whether the file is marked `RUN-DISABLED`.
    pub disabled: bool,
    bytes: &'a [u8],
}

impl<'a> Case<'a> {
    /// Errors give places in the whole file, which is called `name`.
    pub fn parse(&self, name: &str) -> Result<Program<'a>> {
        match self.line {
            1 => Program::parse(name, self.bytes),
            line => Program::new(text::parse(name, text::decode(name, self.bytes)?, line)?),
        }
    }
}

/// Splits a file into its programs. Pieces that hold only comments are left out, unless all do.
pub fn cases(bytes: &[u8]) -> Vec<Case<'_>> {
    let whole = Case { line: 1, disabled: false, bytes };
    let Ok(text) = text::decode("", bytes) else { return vec![whole] };
    let disabled = text.contains("// RUN-DISABLED");
    let (mut cases, mut rest, mut start) = (Vec::new(), text, 1);
    let (mut len, mut has_code) = (0, false);
    for (line, number) in text.split_inclusive('\n').chain([SEPARATOR]).zip(1..) {
        let trimmed = line.trim();
        if trimmed.starts_with("//") && trimmed.ends_with(SEPARATOR) {
            cases.extend(has_code.then(|| Case { line: start, disabled, bytes: &rest.as_bytes()[..len] }));
            rest = rest.get(len + line.len()..).unwrap_or_default();
            (start, len, has_code) = (number + 1, 0, false);
        } else {
            len += line.len();
            has_code |= !trimmed.is_empty() && !trimmed.starts_with("//");
        }
    }
    if cases.is_empty() { vec![whole] } else { cases }
}

const SEPARATOR: &str = "// -----";
