//! The valid files that mutants are made from.

use std::fs;
use std::path::{Path, PathBuf};

use rand::prelude::*;

use super::Parser;

/// Larger files are mostly data, and slow to try.
const MAX_BYTES: u64 = 24 << 10;

/// A list for each folder, so that a large corpus does not drown a small one.
pub struct Seeds(Vec<Vec<PathBuf>>);

impl Seeds {
    pub fn find(parser: Parser, folders: &[PathBuf]) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let own = ["tests/data", "compiler/mlir/tests/data", "examples"].map(|folder| root.join(folder));
        let suited = |folders: &[PathBuf]| -> Vec<_> {
            folders.iter().flat_map(|folder| files_under(folder)).filter(|file| suits(parser, file)).collect()
        };
        let lists = folders.chunks(1).chain([&own[..]]).map(suited);
        Self(lists.filter(|files| !files.is_empty()).collect())
    }

    /// A file, and its bytes or those of one of its cases.
    pub fn choose(&self, rng: &mut SmallRng) -> (&Path, Vec<u8>) {
        let file = self.0.choose(rng).and_then(|files| files.choose(rng)).unwrap();
        let bytes = fs::read(file).unwrap();
        let case = str::from_utf8(&bytes).ok().and_then(|text| text.split("// -----").choose(rng));
        (file, case.map_or(&bytes[..], str::as_bytes).to_vec())
    }
}

fn suits(parser: Parser, file: &Path) -> bool {
    let has_extension = |wanted| file.extension().is_some_and(|extension| extension == wanted);
    let is_sharded = || fs::read_to_string(file).is_ok_and(|text| text.contains("sharding"));
    fs::metadata(file).unwrap().len() <= MAX_BYTES
        && match parser {
            Parser::MlirText => has_extension("mlir"),
            Parser::MlirBytecode => has_extension("mlirbc") || has_extension("jaxexport"),
            Parser::ProtobufText => has_extension("pbtxt") && !file.ends_with("saved_model.pbtxt"),
            Parser::Variables => file.ends_with("variables/variables.index"),
            Parser::Shardings => has_extension("mlir") && is_sharded(),
        }
}

/// In name order, so that a round means the same on every machine.
fn files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut files: Vec<_> = entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect();
    files.sort();
    files
}

/// Makes `folder` a copy of the SavedModel that has this index.
pub fn copy_saved_model(index: &Path, folder: &Path) {
    let model = index.ancestors().nth(2).unwrap();
    fs::remove_dir_all(folder).and_then(|()| fs::create_dir_all(folder.join("variables"))).unwrap();
    for file in files_under(model) {
        let name = file.strip_prefix(model).unwrap();
        if name.starts_with("variables") || name.file_stem().is_some_and(|stem| stem == "saved_model") {
            fs::write(folder.join(name), fs::read(&file).unwrap()).unwrap();
        }
    }
}
