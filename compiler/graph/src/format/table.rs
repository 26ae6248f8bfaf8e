//! The sorted table, in LevelDB's format, that indexes a checkpoint.

use std::collections::BTreeMap;

use prost::encoding::{decode_varint, encode_varint};

const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
const FOOTER_BYTES: usize = 48;

/// How many times its own size a block's keys may take, once the prefixes that they share are written out.
/// TensorFlow writes every sixteenth key whole.
const MAX_EXPANSION: usize = 64;

pub(super) type Table = BTreeMap<Vec<u8>, Vec<u8>>;

/// A CRC-32C, scrambled so that data which holds checksums can itself be checked.
pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// `None` if the file is cut short, damaged or compressed.
pub(super) fn read_table(file: &[u8]) -> Option<Table> {
    let mut footer = file.last_chunk::<FOOTER_BYTES>()?.strip_suffix(&MAGIC.to_le_bytes())?;
    let _metaindex = (number(&mut footer)?, number(&mut footer)?);
    let (mut table, mut unread) = (Table::new(), file.len());
    for handle in read_block(file, footer, &mut unread)?.into_values() {
        table.extend(read_block(file, &handle, &mut unread)?);
    }
    Some(table)
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

/// `unread` keeps handles that overlap from reading more than the file holds.
fn read_block(file: &[u8], mut handle: &[u8], unread: &mut usize) -> Option<Table> {
    let (offset, size) = (number(&mut handle)?, number(&mut handle)?);
    *unread = unread.checked_sub(size)?;
    let (checked, rest) = file.get(offset..)?.split_at_checked(size + 1)?;
    let uncompressed = checked.strip_suffix(&[0])?;
    if u32::from_le_bytes(*rest.first_chunk()?) != checksum(checked) {
        return None;
    }
    let (block, restarts) = uncompressed.split_last_chunk()?;
    let mut entries = &block[..block.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize)?];
    let (mut table, mut key, mut room) = (Table::new(), Vec::new(), MAX_EXPANSION * size);
    while !entries.is_empty() {
        let (shared, new, length) = (number(&mut entries)?, number(&mut entries)?, number(&mut entries)?);
        key.truncate(shared);
        key.extend(entries.split_off(..new)?);
        room = room.checked_sub(key.len())?;
        table.insert(key.clone(), entries.split_off(..length)?.to_vec());
    }
    Some(table)
}

pub(super) fn write_table(table: &Table) -> Vec<u8> {
    let mut file = Vec::new();
    let data = write_block(&mut file, table);
    let mut footer = write_block(&mut file, &Table::new());
    let last_key = table.keys().next_back().cloned().unwrap_or_default();
    footer.extend(write_block(&mut file, &Table::from([(last_key, data)])));
    footer.resize(FOOTER_BYTES - 8, 0);
    [&file, &footer, &MAGIC.to_le_bytes()[..]].concat()
}

/// Appends a block in which every key is a restart point, and returns its handle.
fn write_block(file: &mut Vec<u8>, entries: &Table) -> Vec<u8> {
    let (start, mut restarts) = (file.len(), Vec::new());
    for (key, value) in entries {
        restarts.push(file.len() - start);
        [0, key.len(), value.len()].into_iter().for_each(|n| encode_varint(n as u64, file));
        file.extend(key.iter().chain(value));
    }
    restarts.resize(entries.len().max(1), 0);
    file.extend(restarts.iter().chain(&[restarts.len()]).flat_map(|&n| (n as u32).to_le_bytes()));
    let mut handle = Vec::new();
    [start, file.len() - start].into_iter().for_each(|n| encode_varint(n as u64, &mut handle));
    file.push(0);
    file.extend(checksum(&file[start..]).to_le_bytes());
    handle
}
