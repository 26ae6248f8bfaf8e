//! Checkpoints: an index, and data files of raw values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use xlift_hlo::{Bytes, Error, Result, Tensor, Type, bail, ensure};

use super::binary::Encoded;
use super::proto::{BundleEntry, BundleHeader, TensorSlice, Version};
use super::table::{Table, checksum, read_table, write_table};
use super::tensor::tensor_type;
use crate::DataType;
use crate::footprint::Footprint;

/// What a model was restored from. Saving keeps its keys, and the entries that are not numeric variables,
/// so that TensorFlow can restore the result into the same objects.
#[derive(Clone, Default)]
pub struct Checkpoint {
    entries: BTreeMap<Vec<u8>, (BundleEntry, Bytes)>,
    /// The key of each variable, and the slice of that entry which it is, unless it is all of it.
    places: BTreeMap<Arc<str>, (Vec<u8>, Option<TensorSlice>)>,
    /// The entries that variables are restored from, each in one piece.
    values: BTreeMap<Vec<u8>, Tensor>,
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn data_path(prefix: &Path, shard: i32, shards: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{shards:05}"))
}

impl Checkpoint {
    pub(super) fn read(prefix: &Path) -> Result<Self> {
        let index = with_suffix(prefix, ".index");
        let damaged = |path: &Path| {
            Error::new("the checkpoint is damaged or cut short")
                .help("copy or save the model again")
                .in_file(path)
        };
        let mut table = read_table(&Bytes::of_file(&index)?).ok_or_else(|| damaged(&index))?;
        let header = table.remove(&b""[..]).and_then(|bytes| BundleHeader::decode(&bytes[..]).ok());
        let BundleHeader { num_shards, endianness, .. } = header.ok_or_else(|| damaged(&index))?;
        ensure!(endianness == 0, "the checkpoint is big-endian");
        let path = |shard| data_path(prefix, shard, num_shards);
        let shards: Vec<_> =
            (0..num_shards).map(|shard| Bytes::of_file(&path(shard))).collect::<Result<_>>()?;
        let mut footprint = Footprint::default();
        let entries = table.into_iter().map(|(key, bytes)| {
            Vec::<BundleEntry>::measure(&bytes, &mut footprint).map_err(|_| damaged(&index))?;
            let entry = BundleEntry::decode(&bytes[..]).map_err(|_| damaged(&index))?;
            let shard = shards.get(entry.shard_id as usize).ok_or_else(|| damaged(&index))?;
            let end = entry.offset.checked_add(entry.size).filter(|&end| end <= shard.len() as u64);
            let data = shard
                .slice(entry.offset as usize..end.ok_or_else(|| damaged(&path(entry.shard_id)))? as usize);
            Ok((key, (entry, data)))
        });
        Ok(Self { entries: entries.collect::<Result<_>>()?, ..Self::default() })
    }

    /// The value of a variable, or `None` if it is not numeric.
    pub(super) fn restore(
        &mut self,
        variable: Arc<str>,
        key: &[u8],
        slice: Option<TensorSlice>,
    ) -> Result<Option<Tensor>> {
        if !self.values.contains_key(key) {
            let Some(value) = self.tensor(key)? else { return Ok(None) };
            self.values.insert(key.to_vec(), value);
        }
        let whole = &self.values[key];
        let value = slice.as_ref().map_or_else(|| Ok(whole.clone()), |slice| slice.cut(whole));
        let value = value.map_err(|error| error.context(format_args!("the variable `{variable}`")))?;
        self.places.insert(variable, (key.to_vec(), slice));
        Ok(Some(value))
    }

    /// Puts an entry together from its slices, which are then no longer entries of their own.
    fn join(&mut self, key: &[u8], ty: Type, slices: &[TensorSlice]) -> Result<Tensor> {
        let mut parts = Vec::new();
        for key in slices.iter().map(|slice| slice.key(key)) {
            ensure!(
                self.entries.get(&key).is_some_and(|(entry, _)| entry.slices.is_empty()),
                "a slice is missing"
            );
            parts.extend(self.tensor(&key)?);
            self.entries.remove(&key);
        }
        ensure!(
            parts.iter().map(|part| part.bytes().len()).sum::<usize>() == ty.bytes(),
            "a slice is missing"
        );
        let mut bytes = vec![0; ty.bytes()];
        slices.iter().zip(&parts).try_for_each(|(slice, part)| slice.paste(part, &ty, &mut bytes))?;
        Tensor::from_bytes(ty, Bytes::from_owner(bytes))
    }

    /// `None` if the entry is not numeric.
    fn tensor(&mut self, key: &[u8]) -> Result<Option<Tensor>> {
        let name = || String::from_utf8_lossy(key);
        let in_value = |error: Error| error.context(format_args!("the saved value of `{}`", name()));
        let Some((entry, data)) = self.entries.get(key) else { bail!("the checkpoint lacks `{}`", name()) };
        let Ok(dtype) = DataType(entry.dtype).numeric() else { return Ok(None) };
        if !entry.slices.is_empty() {
            let whole = self.join(key, tensor_type(dtype, &entry.shape)?, &entry.slices.clone());
            return whole.map(Some).map_err(in_value);
        }
        if checksum(data) != entry.crc32c {
            return Err(Error::new(format!("the saved value of `{}` fails its checksum", name()))
                .help("the files under variables/ are damaged: copy or save the model again"));
        }
        let tensor = tensor_type(dtype, &entry.shape).and_then(|ty| Tensor::from_bytes(ty, data.clone()));
        Ok(Some(tensor.map_err(in_value)?.canonical()))
    }

    /// What to save under each key. Variables that are slices of one entry are saved together, which TensorFlow
    /// can restore them from.
    fn values_with(&self, variables: &[(String, Tensor)]) -> Result<BTreeMap<Vec<u8>, Tensor>> {
        let (mut values, mut joined) = (self.values.clone(), BTreeMap::new());
        for (name, value) in variables {
            match self.places.get(name.as_str()) {
                None => drop(values.insert(name.clone().into(), value.clone())),
                Some((key, None)) => drop(values.insert(key.clone(), value.clone())),
                Some((key, Some(slice))) => {
                    let whole = &self.values[key];
                    let bytes = joined.entry(key).or_insert_with(|| whole.bytes().to_vec());
                    slice
                        .paste(value, whole.ty(), bytes)
                        .map_err(|error| error.context(format_args!("the variable `{name}`")))?;
                }
            }
        }
        for (key, bytes) in joined {
            values.insert(
                key.clone(),
                Tensor::from_bytes(self.values[key].ty().clone(), Bytes::from_owner(bytes))?,
            );
        }
        Ok(values)
    }

    /// The files of a checkpoint that holds these values, each as its path and the pieces of its content.
    /// The index comes last. A variable that was not restored is saved under its own name.
    pub fn files(&self, prefix: &Path, variables: &[(String, Tensor)]) -> Result<[(PathBuf, Vec<Bytes>); 2]> {
        let mut entries = self.entries.clone();
        for (key, value) in self.values_with(variables)? {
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
        Ok([(data_path(prefix, 0, 1), pieces), (with_suffix(prefix, ".index"), index)])
    }
}

#[cfg(test)]
mod tests {
    use xlift_hlo::DType;

    use super::*;

    #[test]
    fn an_entry_is_put_together_from_its_slices() {
        let slices = ["3 2,1", "3 0,2"].map(|spec| TensorSlice::parse(spec.as_bytes()).unwrap());
        let entry = |size: usize| BundleEntry {
            dtype: DataType::from(DType::U8).0,
            shape: [size][..].into(),
            ..BundleEntry::default()
        };
        let part = |i: usize, bytes: &[u8]| {
            (
                slices[i].key(b"v"),
                (BundleEntry { crc32c: checksum(bytes), ..entry(bytes.len()) }, Bytes::copy_of(bytes)),
            )
        };
        let whole =
            (b"v".to_vec(), (BundleEntry { slices: slices.to_vec(), ..entry(3) }, Bytes::copy_of(&[])));
        let restore =
            |entries| Checkpoint { entries, ..Checkpoint::default() }.restore("v".into(), b"v", None);
        let value = restore([whole.clone(), part(0, &[9]), part(1, &[7, 8])].into());
        assert_eq!(value.unwrap().unwrap().to_integers().unwrap(), [7, 8, 9]);
        assert!(restore([whole, part(0, &[9])].into()).unwrap_err().problem().contains("a slice is missing"));
    }
}
