//! The error that every stage of xlift reports, and the source position that it points to.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where a node came from: a place in a file, or the name of a graph node.
///
/// All origins compare equal, so that they never keep equal computations apart.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub name: Option<Arc<str>>,
    /// Counted from 1. It is 0 where the source has no lines.
    pub line: u32,
    pub column: u32,
}

impl Origin {
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self { name: Some(name.into()), line: 0, column: 0 }
    }

    pub fn file(path: &Path) -> Self {
        Self::named(path.display().to_string())
    }

    pub fn is_known(&self) -> bool {
        self.name.is_some()
    }
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or("<unknown>"))?;
        if self.line > 0 {
            write!(f, ":{}:{}", self.line, self.column)?;
        }
        Ok(())
    }
}

/// What is wrong with a program or its inputs, where, and what to do about it.
#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug)]
struct Report {
    problem: String,
    file: Origin,
    origin: Origin,
    help: Option<String>,
}

impl Error {
    pub fn new(problem: impl Into<String>) -> Self {
        let (file, origin) = Default::default();
        Self(Box::new(Report { problem: problem.into(), file, origin, help: None }))
    }

    /// Places the error, unless something closer to the fault already has.
    #[must_use]
    pub fn at(mut self, origin: &Origin) -> Self {
        if !self.0.origin.is_known() {
            self.0.origin = origin.clone();
        }
        self
    }

    /// Places the error, wherever it was.
    #[must_use]
    pub fn moved_to(mut self, origin: Origin) -> Self {
        self.0.origin = origin;
        self
    }

    /// Names the file at fault, unless one already is. The origin may be a node in it, or a line of its source.
    #[must_use]
    pub fn in_file(mut self, path: impl AsRef<Path>) -> Self {
        if !self.0.file.is_known() {
            self.0.file = Origin::file(path.as_ref());
        }
        let file = self.0.file.clone();
        self.at(&file)
    }

    /// Says what was being done: `context: problem`.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.problem = format!("{context}: {}", self.0.problem);
        self
    }

    #[must_use]
    pub fn help(mut self, remedy: impl Into<String>) -> Self {
        self.0.help = Some(remedy.into());
        self
    }

    /// Gives a remedy, unless something closer to the fault already has.
    #[must_use]
    pub fn or_help(self, remedy: impl Into<String>) -> Self {
        if self.0.help.is_some() { self } else { self.help(remedy) }
    }

    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    pub fn problem(&self) -> &str {
        &self.0.problem
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.file.is_known() && self.0.file.name != self.0.origin.name {
            write!(f, "{}: ", self.0.file)?;
        }
        if self.0.origin.is_known() {
            write!(f, "{}: ", self.0.origin)?;
        }
        f.write_str(&self.0.problem)?;
        self.0.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::Error::new(format!($($message)+)).into())
    };
}

/// Returns an [`Error`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)+);
        }
    }};
}
