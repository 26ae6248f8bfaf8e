//! Collects what `DumpTensor` nodes are given, and writes it under the folder that the user named.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use xlift_graph::Dump;
use xlift_hlo::{Error, Result, Tensor};

use crate::files;

#[derive(Default)]
pub(super) struct Dumps(BTreeMap<Dump, Vec<Tensor>>);

impl Dumps {
    pub fn add(&mut self, dump: Dump, tensor: Tensor) {
        self.0.entry(dump).or_default().push(tensor);
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        for (dump, tensors) in &self.0 {
            let path = folder.join(dump.path());
            let failed = |error| Error::new(format!("cannot write the dump: {error}")).in_file(&path);
            std::fs::create_dir_all(path.with_file_name("")).map_err(failed)?;
            files::write_bytes(path.with_file_name("quant_unit.pb"), &dump.unit())?;
            files::write_whole(&path, |file| {
                let mut stream = ZlibEncoder::new(file, Compression::fast());
                let written = tensors.iter().try_for_each(|tensor| stream.write_all(&Dump::record(tensor)));
                written.and_then(|()| stream.try_finish()).map_err(failed)
            })?;
        }
        Ok(())
    }
}
