//! The one way in which xlift reads a file: in place, as [`Bytes`].

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use memmap2::{Mmap, UncheckedAdvice};

use crate::{Bytes, Error, Result, Storage};

impl Bytes {
    /// The bytes of a file, which are loaded as they are touched. It must not be edited in place meanwhile.
    pub fn of_file(path: &Path) -> Result<Self> {
        let error = match open(path) {
            Ok(bytes) if !bytes.starts_with(b"version https://git-lfs") => return Ok(bytes),
            Ok(_) => Error::new("this is a Git LFS pointer, not the file that it stands for")
                .help("run `git lfs pull` in its repository"),
            Err(cause) => Error::new(format!("cannot read it: {cause}"))
                .help("check that it is a file, and that you may read it"),
        };
        Err(error.in_file(path))
    }
}

fn open(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        // SAFETY: the mapping is only read, and `of_file` tells its caller not to edit the file in place. xlift's
        // writes, and TensorFlow's of a checkpoint, replace a file, which leaves a mapping of the old one intact.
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
