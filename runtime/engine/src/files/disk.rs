//! Writes files whole or not at all, even if a signal ends the process.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::{NamedTempFile, TempPath};
use xlift_hlo::{Error, Result};

use super::failure;

/// Creates or replaces a file with what `fill` writes. If that fails, the file stays as it was.
pub fn write_whole(path: impl AsRef<Path>, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    Draft::write(path.as_ref(), fill)?.publish()
}

/// Creates or replaces a file with these bytes, or leaves it as it was.
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    write_together([(path.as_ref(), [bytes])])
}

/// Replaces files that belong together, once all have been written out. Each has a path and its pieces.
pub(crate) fn write_together<'a>(
    files: impl IntoIterator<Item = (&'a Path, impl IntoIterator<Item = &'a [u8]>)>,
) -> Result<()> {
    let drafts = files.into_iter().map(|(path, pieces)| {
        Draft::write(path, |file| {
            pieces.into_iter().try_for_each(|piece| file.write_all(piece)).map_err(failure)
        })
    });
    drafts.try_collect::<_, Vec<_>, _>()?.into_iter().try_for_each(Draft::publish)
}

/// The new contents of a file, which its readers do not see yet.
struct Draft<'a> {
    path: &'a Path,
    file: File,
    state: State,
}

enum State {
    /// The system deletes a file that has no name, however its process ends.
    Unnamed { target: PathBuf },
    /// Where the file system cannot make those. A signal leaves this one behind.
    Hidden { name: TempPath, target: PathBuf },
    /// A device or a pipe, which renaming would replace with a plain file.
    Direct,
}

impl<'a> Draft<'a> {
    fn write(path: &'a Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<Self> {
        let (mut file, state) = create(path).map_err(|cause| unwritable(path, failure(cause)))?;
        fill(&mut file).map_err(|error| unwritable(path, error))?;
        Ok(Self { path, file, state })
    }

    fn publish(self) -> Result<()> {
        let publish = || match self.state {
            // A link cannot replace a file, so the finished draft has a hidden name for a moment.
            State::Unnamed { target } => {
                Ok(hidden_beside(&target, |name| link(&self.file, name))?.into_temp_path().persist(target)?)
            }
            State::Hidden { name, target } => Ok(name.persist(target)?),
            State::Direct => io::Result::Ok(()),
        };
        publish().map_err(|cause| unwritable(self.path, failure(cause)))
    }
}

fn create(path: &Path) -> io::Result<(File, State)> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Ok((File::create(path)?, State::Direct));
    }
    // A link stays, and the file that it points to is replaced.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let (file, state) = match create_unnamed(folder_of(&target)) {
        Some(file) => (file, State::Unnamed { target }),
        None => {
            let (file, name) = hidden_beside(&target, |name| File::create_new(name))?.into_parts();
            (file, State::Hidden { name, target })
        }
    };
    // Some file systems have no permissions, and refuse this.
    let _ = old.map(|old| file.set_permissions(old.permissions()));
    Ok((file, state))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn hidden_beside<F>(
    target: &Path,
    create: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    tempfile::Builder::new().prefix(".xlift").make_in(folder_of(target), create)
}

fn create_unnamed(folder: &Path) -> Option<File> {
    #[cfg(target_os = "linux")]
    let file = {
        use std::os::unix::fs::OpenOptionsExt;
        File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()
    };
    #[cfg(not(target_os = "linux"))]
    let file = None;
    file.filter(|file| descriptor_path(file).exists())
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

fn unwritable(path: &Path, error: Error) -> Error {
    error
        .context("cannot write it")
        .in_file(path)
        .or_help("check that its folder exists, that you may write there, and that the disk has room")
}
