//! Files of tensors: `.safetensors`, `.npz` and `.npy`, told apart by their extension.
//!
//! ```
//! # fn main() -> xlift::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("inputs.npz");
//! let tensors = xlift::Tensors::from([("x".into(), xlift::Tensor::from_slice(&[2], &[1.0f32, 2.0])?)]);
//! xlift::files::write(&path, &tensors)?;
//! assert_eq!(xlift::files::read(&path)?, tensors);
//! # Ok(()) }
//! ```

mod disk;
mod numpy;
mod safetensors;

use std::collections::BTreeMap;
use std::path::Path;

use xlift_hlo::{Bytes, Error, Result, Tensor};

pub(crate) use disk::write_together;
pub use disk::{write_bytes, write_whole};

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// The bytes of a file, which are loaded as they are touched. The file must not be edited in place meanwhile.
pub fn map(path: impl AsRef<Path>) -> Result<Bytes> {
    Bytes::of_file(path.as_ref())
}

/// Reads every tensor of a file. That of an `.npy` file is named after the file.
pub fn read(path: impl AsRef<Path>) -> Result<Tensors> {
    let path = path.as_ref();
    let bytes = map(path)?;
    match Format::of(path)? {
        Format::Safetensors => safetensors::read(&bytes),
        Format::Npz => numpy::read_archive(&bytes),
        Format::Npy => {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            numpy::read(&bytes).map(|tensor| Tensors::from([(name, tensor)]))
        }
    }
    .map_err(|error| error.in_file(path).or_help("it may be cut short or misnamed: save or fetch it again"))
}

/// Writes tensors, or leaves the file as it was. An `.npy` file takes exactly one.
pub fn write(path: impl AsRef<Path>, tensors: &Tensors) -> Result<()> {
    let path = path.as_ref();
    let format = Format::of(path)?;
    write_whole(path, |file| match (format, tensors.first_key_value()) {
        (Format::Safetensors, _) => safetensors::write(file, tensors),
        (Format::Npz, _) => numpy::write_archive(file, tensors),
        (Format::Npy, Some((name, tensor))) if tensors.len() == 1 => numpy::write(file, name, tensor),
        (Format::Npy, _) => Err(Error::new(format!("an .npy file holds one tensor, not {}", tensors.len()))
            .help("write an .npz or .safetensors file")),
    })
}

/// A kind of tensor file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Any number of tensors, of all common types but `complex<f64>`.
    Safetensors,
    /// A ZIP archive of `.npy` files.
    Npz,
    /// One NumPy array.
    Npy,
}

impl Format {
    /// The format that a file's extension names.
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("safetensors") => Ok(Self::Safetensors),
            Some("npz") => Ok(Self::Npz),
            Some("npy") => Ok(Self::Npy),
            _ => Err(Error::new("not the name of a tensor file")
                .in_file(path)
                .help("use a file that ends in .safetensors, .npz or .npy")),
        }
    }
}

/// An error of the system or of a format's library, in its own words.
fn failure(cause: impl ToString) -> Error {
    Error::new(cause.to_string())
}
