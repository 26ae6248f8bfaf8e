//! Checkpoints: an index, and data files of raw values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use xlift_hlo::{Bytes, Error, Origin, Result, Tensor, bail, ensure};

use super::proto::{BundleEntry, BundleHeader, Version};
use super::table::{Table, checksum, read_table, write_table};
use super::tensor::{raw_tensor, tensor_type};
use crate::DataType;

/// What a model was restored from. Saving keeps its keys, and the entries that are not numeric variables,
/// so that TensorFlow can restore the result into the same objects.
#[derive(Clone, Default)]
pub struct Checkpoint {
    entries: BTreeMap<Vec<u8>, (BundleEntry, Bytes)>,
    /// The key of each variable.
    pub(super) keys: BTreeMap<Arc<str>, Vec<u8>>,
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn data_path(prefix: &Path, shard: i32, shards: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{shards:05}"))
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Bytes> {
    // SAFETY: the mapping is only read. Its bytes could change if another program wrote the file in place,
    // but TensorFlow and xlift both save a checkpoint by renaming a new file over the old.
    let mapped = std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    mapped.map(Bytes::from_owner).map_err(|error| super::unreadable(path, &error))
}

impl Checkpoint {
    pub(super) fn read(prefix: &Path) -> Result<Self> {
        let index = with_suffix(prefix, ".index");
        let damaged = |path: &Path| {
            Error::new("the checkpoint is damaged or cut short")
                .help("copy or save the model again")
                .at(&Origin::named(path.display().to_string()))
        };
        let mut table = read_table(&super::read(&index)?).ok_or_else(|| damaged(&index))?;
        let header = table.remove(&b""[..]).and_then(|bytes| BundleHeader::decode(&bytes[..]).ok());
        let BundleHeader { num_shards, endianness, .. } = header.ok_or_else(|| damaged(&index))?;
        ensure!(endianness == 0, "the checkpoint is big-endian");
        let path = |shard| data_path(prefix, shard, num_shards);
        let shards: Vec<_> = (0..num_shards).map(|shard| map(&path(shard))).collect::<Result<_>>()?;
        let entries = table.into_iter().map(|(key, bytes)| {
            let entry = BundleEntry::decode(&bytes[..]).map_err(|_| damaged(&index))?;
            let shard = shards.get(entry.shard_id as usize).ok_or_else(|| damaged(&index))?;
            let end = entry.offset.checked_add(entry.size).filter(|&end| end <= shard.len() as u64);
            let data = shard
                .slice(entry.offset as usize..end.ok_or_else(|| damaged(&path(entry.shard_id)))? as usize);
            Ok((key, (entry, data)))
        });
        Ok(Self { entries: entries.collect::<Result<_>>()?, keys: BTreeMap::new() })
    }

    /// `None` if the entry is not numeric.
    pub(super) fn tensor(&self, key: &[u8]) -> Result<Option<Tensor>> {
        let name = || String::from_utf8_lossy(key);
        let Some((entry, data)) = self.entries.get(key) else { bail!("the checkpoint lacks `{}`", name()) };
        let Ok(dtype) = DataType(entry.dtype).numeric() else { return Ok(None) };
        ensure!(entry.slices.is_empty(), "`{}` is saved in slices, which is not supported", name());
        if checksum(data) != entry.crc32c {
            return Err(Error::new(format!("the saved value of `{}` fails its checksum", name()))
                .help("the files under variables/ are damaged: copy or save the model again"));
        }
        raw_tensor(tensor_type(dtype, &entry.shape)?, data.clone()).map(Some)
    }

    /// The files of a checkpoint that holds these values, each as its path and the pieces of its content.
    /// The index comes last. A variable that was not restored is saved under its own name.
    pub fn files(&self, prefix: &Path, variables: &[(String, Tensor)]) -> [(PathBuf, Vec<Bytes>); 2] {
        let mut entries = self.entries.clone();
        for (name, value) in variables {
            let key = self.keys.get(name.as_str()).cloned().unwrap_or_else(|| name.clone().into());
            let entry = BundleEntry {
                dtype: DataType::from(value.dtype()).0,
                shape: value.dims().into(),
                crc32c: checksum(value.bytes()),
                ..BundleEntry::default()
            };
            entries.insert(key, (entry, value.bytes().clone()));
        }
        let header = BundleHeader { num_shards: 1, endianness: 0, version: Version { producer: 1 } };
        let mut table = Table::from([(Vec::new(), header.encode_to_vec())]);
        let (mut pieces, mut offset) = (Vec::new(), 0);
        for (key, (entry, data)) in entries {
            let size = data.len() as u64;
            table.insert(key, BundleEntry { shard_id: 0, offset, size, ..entry }.encode_to_vec());
            offset += size;
            pieces.push(data);
        }
        let index = vec![Bytes::from_owner(write_table(&table))];
        [(data_path(prefix, 0, 1), pieces), (with_suffix(prefix, ".index"), index)]
    }
}
