//! Reading a file in place, and writing one whole or not at all.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use memmap2::{Mmap, UncheckedAdvice};
use xlift_hlo::{Bytes, Error, Result, Storage};

use super::{failure, origin};

/// The bytes of a file, which are loaded as they are touched. The file must not be edited in place meanwhile.
pub fn map(path: impl AsRef<Path>) -> Result<Bytes> {
    let path = path.as_ref();
    let bytes = open(path).map_err(|cause| failure(cause).context("cannot read it").at(&origin(path)))?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::new("this is a Git LFS pointer, not the file that it stands for")
            .at(&origin(path))
            .help("run `git lfs pull` in its repository"));
    }
    Ok(bytes)
}

fn open(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        // SAFETY: the mapping is only read, and `map` tells its caller not to edit the file in place.
        // xlift's own writes replace a file, which leaves a mapping of the old one intact.
        return Ok(Bytes::from_owner(Mapping(unsafe { Mmap::map(&file) }?)));
    }
    let mut piped = Vec::new();
    file.read_to_end(&mut piped)?;
    Ok(Bytes::from_owner(piped))
}

struct Mapping(Mmap);

impl Storage for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn release(&self, range: Range<usize>) {
        // SAFETY: the mapping is a read-only view of a file, so a later read finds the same bytes again.
        // If the system refuses, they merely stay in memory.
        let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}

/// Creates or replaces a file with what `fill` writes. If that fails, the file stays as it was.
pub fn write_whole(path: impl AsRef<Path>, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let path = path.as_ref();
    replace(path, fill).map_err(|error| error.context("cannot write it").at(&origin(path)))
}

/// Creates or replaces a file with these bytes, or leaves it as it was.
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    write_whole(path, |file| file.write_all(bytes).map_err(failure))
}

fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // Renaming must not replace a device, a pipe or a link with a plain file.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fill(&mut File::create(path).map_err(failure)?);
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failure)?;
    let create = |draft: &Path| File::create_new(draft);
    let folder = target.parent().unwrap_or(&target);
    let mut draft = tempfile::Builder::new().prefix(".xlift").make_in(folder, create).map_err(failure)?;
    fill(draft.as_file_mut())?;
    draft.persist(&target).map(drop).map_err(|failed| failure(failed.error))
}
