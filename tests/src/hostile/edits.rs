//! Small changes to a file. Most keep its syntax, so that the mutant gets past the parser.

use std::ops::Range;

use rand::prelude::*;

const EDGES: &str = "-1 -2 ? 17 64 65 255 4097 65536 2147483647 -2147483648 4294967296 1099511627776 \
    4611686018427387904 9223372036854775807 -9223372036854775808 18446744073709551615 1e39 nan 0x7FC00000";

/// Words that can stand for each other.
const FAMILIES: &[&str] = &[
    "f32 f64 f16 bf16 f8E4M3FN f4E2M1FN i1 i2 i4 i8 i16 i32 i64 ui4 ui8 ui32 ui64 index complex<f32>",
    "DT_FLOAT DT_DOUBLE DT_HALF DT_INT32 DT_INT64 DT_UINT8 DT_BOOL DT_COMPLEX64 DT_STRING DT_RESOURCE DT_VARIANT",
    "true false",
    "SAME VALID EXPLICIT",
    "NHWC NCHW NDHWC NCDHW",
];

/// `donor` is another file of the same format, which lends its words and lines.
pub fn text(rng: &mut SmallRng, bytes: &mut Vec<u8>, donor: &[u8]) {
    let source = if rng.random() { bytes.clone() } else { donor.to_vec() };
    let (old, new): (_, Vec<u8>) = match rng.random_range(0..16) {
        0..4 => (run(rng, bytes, u8::is_ascii_digit), rng.random_range(0..9).to_string().into()),
        4..7 => (run(rng, bytes, u8::is_ascii_digit), EDGES.split(' ').choose(rng).unwrap().into()),
        7..11 => {
            let old = run(rng, bytes, is_word);
            let new = kindred_word(rng, bytes, old.clone(), &source);
            (old, new)
        }
        11 => {
            let item = run(rng, bytes, |byte| byte.is_ascii_digit() || b"x, ".contains(byte));
            (item.clone(), bytes[item].repeat(*[0, 0, 2, 2, 3, 70].choose(rng).unwrap()))
        }
        12 | 13 => {
            let pieces: [fn(&u8) -> bool; 3] =
                [|byte| *byte != b'\n', |byte| !b"[]{}()".contains(byte), |byte| !byte.is_ascii_whitespace()];
            let piece = *pieces.choose(rng).unwrap();
            (run(rng, bytes, piece), source[run(rng, &source, piece)].repeat(rng.random_range(0..3)))
        }
        14 => return replace_every_shape(rng, bytes),
        _ => {
            let marks: [&[u8]; 5] =
                [b"", b"\xff", "é".as_bytes(), b"\\", &source[run(rng, &source, u8::is_ascii_punctuation)]];
            (run(rng, bytes, u8::is_ascii_punctuation), marks.choose(rng).unwrap().to_vec())
        }
    };
    // A size or a type that changes everywhere leaves the program consistent.
    if rng.random() && !old.is_empty() {
        *bytes = replace_all(bytes, &bytes[old], &new);
    } else {
        bytes.splice(old, new);
    }
}

/// Edits the text that follows the mention of a sharding, a mesh or a group of devices.
pub fn annotation(rng: &mut SmallRng, bytes: &mut Vec<u8>, donor: &[u8]) {
    let is_mention = |at: &usize| {
        ["sharding", "mesh", "_axes", "_groups", "num_"]
            .iter()
            .any(|word| bytes[*at..].starts_with(word.as_bytes()))
    };
    let start = (0..bytes.len()).filter(is_mention).choose(rng).unwrap_or(0);
    let span = start..bytes.len().min(start + 60);
    let mut edited = bytes[span.clone()].to_vec();
    text(rng, &mut edited, donor);
    bytes.splice(span, edited);
}

/// Keeps the length, so that the sizes of sections and blocks stay right.
pub fn binary(rng: &mut SmallRng, bytes: &mut [u8]) {
    let (at, other) = (rng.random_range(0..bytes.len()), rng.random_range(0..bytes.len()));
    let step = *[1, 2, 2, 4, 8].choose(rng).unwrap();
    let new = match rng.random_range(0..10) {
        0 | 1 => vec![bytes[at].wrapping_add(step)],
        2 | 3 => vec![bytes[at].wrapping_sub(step)],
        4 => vec![rng.random()],
        5 => vec![rng.random_range(0..12)],
        6 => vec![bytes[other]],
        7 => bytes[other..].iter().copied().take(rng.random_range(2..9)).collect(),
        // The largest numbers, as they are in a fixed width and in both kinds of varint.
        8 => [&[0xff; 9][..rng.random_range(1..10)], &[*[0x01, 0x7f, 0xff].choose(rng).unwrap()]].concat(),
        _ => [&[0][..], &[0xff; 8]].concat(),
    };
    bytes[at..].iter_mut().zip(new).for_each(|(byte, new)| *byte = new);
}

/// Edits each block of a checkpoint's index, and mends the checksum that ends it.
pub fn checksummed(mut bytes: &mut [u8], mut edit: impl FnMut(&mut [u8])) {
    let stored = |crc: u32| crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    loop {
        let mut crc = 0;
        let is_last = |window: &[u8]| {
            crc = crc32c::crc32c_append(crc, &window[..1]);
            window[1..] == stored(crc)
        };
        let Some(last) = bytes.windows(5).position(is_last) else { return };
        let (block, rest) = bytes.split_at_mut(last + 1);
        edit(block);
        rest[..4].copy_from_slice(&stored(crc32c::crc32c(block)));
        bytes = &mut rest[4..];
    }
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// A random stretch of the bytes that belong. It is empty if none follows the place that was picked.
fn run(rng: &mut SmallRng, bytes: &[u8], belongs: fn(&u8) -> bool) -> Range<usize> {
    let from = rng.random_range(0..=bytes.len());
    let inside = from + bytes[from..].iter().take_while(|byte| !belongs(byte)).count();
    let start = inside - bytes[..inside].iter().rev().take_while(|byte| belongs(byte)).count();
    start..inside + bytes[inside..].iter().take_while(|byte| belongs(byte)).count()
}

/// Another member of the word's family, or else a word that follows the same characters in `source`.
fn kindred_word(rng: &mut SmallRng, bytes: &[u8], word: Range<usize>, source: &[u8]) -> Vec<u8> {
    for family in FAMILIES.iter().map(|family| family.split(' ')) {
        if let Some(stem) =
            family.clone().find_map(|member| bytes[word.clone()].strip_suffix(member.as_bytes()))
        {
            return [stem, family.choose(rng).unwrap().as_bytes()].concat();
        }
    }
    let lead = &bytes[word.start.saturating_sub(rng.random_range(1..6))..word.start];
    let start = (0..source.len()).filter(|&at| source[..at].ends_with(lead)).choose(rng).unwrap_or(0);
    source[start..].iter().copied().take_while(is_word).collect()
}

/// Gives one element type, or one size, another value wherever it stands.
fn replace_every_shape(rng: &mut SmallRng, bytes: &mut Vec<u8>) {
    let words = |list: &'static str| list.split(' ').map(str::as_bytes);
    let family = *[FAMILIES[0], FAMILIES[1], "1x 2x 3x 4x 0x ?x 1000000x 2x1x 33x"].choose(rng).unwrap();
    let present = words(family).filter(|word| bytes.windows(word.len()).any(|window| window == *word));
    if let Some(old) = present.choose(rng) {
        *bytes = replace_all(bytes, old, words(family).choose(rng).unwrap());
    }
}

/// Leaves alone a number that is only a part of a longer one, or of a name.
fn replace_all(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut replaced, mut at) = (Vec::new(), 0);
    while at < bytes.len() && replaced.len() < 1 << 20 {
        let found = bytes[at..].starts_with(old)
            && !bytes[..at]
                .last()
                .is_some_and(|&before| before != b'x' && (is_word(&before) || before == b'%'))
            && !bytes.get(at + old.len()).is_some_and(|after| after.is_ascii_digit() && !old.ends_with(b"x"));
        replaced.extend(if found { new } else { &bytes[at..=at] });
        at += if found { old.len() } else { 1 };
    }
    replaced
}
