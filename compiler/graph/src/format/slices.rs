//! Variables that are saved or restored in slices.
//!
//! A slice has a checkpoint entry of its own, under a key that encodes its place. The restore op may ask for
//! other slices than those that were saved, so a variable is first put together and then cut up again.

use std::ops::Range;

use itertools::Itertools;
use xlift_hlo::{Bytes, Result, Tensor, Type, bail, ensure, row_major_strides};

use super::proto::{Extent, TensorSlice};

impl TensorSlice {
    /// Reads a restore op's `4 6 0,2:-`: the whole shape, and then a start and a length for each dimension.
    pub(super) fn parse(spec: &[u8]) -> Result<Self> {
        let extent = |text: &str| match text.split_once(',') {
            Some((start, length)) => {
                Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) })
            }
            None => (text == "-").then(Extent::default),
        };
        let spec = String::from_utf8_lossy(spec);
        match spec.rsplit_once(' ').and_then(|(_, extents)| extents.split(':').map(extent).collect()) {
            Some(extent) => Ok(Self { extent }),
            None => bail!("`{spec}` is not a shape and a slice of it"),
        }
    }

    /// The key of this slice of the entry `name`, in the encoding that keeps keys in order.
    pub(super) fn key(&self, name: &[u8]) -> Vec<u8> {
        let mut key = vec![0];
        for &byte in name {
            key.push(byte);
            key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
        }
        key.extend([0, 1]);
        key.extend(if self.extent.is_empty() { vec![0] } else { vec![1, self.extent.len() as u8] });
        for number in self.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
            // Each byte holds seven bits of the number, and flips one more of its leading bits.
            let bytes = (number ^ number >> 63).cast_unsigned().bit_width() as usize / 7 + 1;
            let encoded = i128::from(number) ^ ((1 << bytes) - 1) << (7 * bytes);
            key.extend(&encoded.to_be_bytes()[16 - bytes..]);
        }
        key
    }

    /// The slice's type, and where its bytes lie in those of the whole.
    fn place(&self, whole: &Type) -> Result<(Type, impl Iterator<Item = Range<usize>> + use<>)> {
        let range = |(extent, &size): (&Extent, &usize)| {
            let start = usize::try_from(extent.start).ok()?;
            let end =
                extent.length.map_or(Some(size), |length| start.checked_add(length.try_into().ok()?))?;
            (start <= end && end <= size).then_some(start..end)
        };
        let ranges: Vec<_> = self.extent.iter().zip(&whole.dims).filter_map(range).collect();
        ensure!(
            ranges.len() == whole.rank() && ranges.len() == self.extent.len(),
            "a slice is outside {whole}"
        );
        let part = whole.with_dims(&ranges.iter().map(Range::len).collect_vec());
        // A run spans the last dimension that is cut, and all after it.
        let last = (0..whole.rank()).rfind(|&d| part.dims[d] != whole.dims[d]).unwrap_or(0);
        let (element, count) = (whole.dtype.bytes(), part.dims[last..].iter().product::<usize>());
        let steps = ranges
            .into_iter()
            .zip(row_major_strides(&part.dims))
            .zip(row_major_strides(&whole.dims))
            .collect_vec();
        let runs = (0..part.count()).step_by(count.max(1)).map(move |i| {
            let start: usize = steps
                .iter()
                .map(|((range, own), stride)| (range.start + i / own % range.len()) * stride)
                .sum();
            start * element..(start + count) * element
        });
        Ok((part, runs))
    }

    pub(super) fn cut(&self, whole: &Tensor) -> Result<Tensor> {
        let (part, runs) = self.place(whole.ty())?;
        let bytes = match runs.exactly_one() {
            Ok(run) => whole.bytes().slice(run),
            Err(runs) => Bytes::from_owner(runs.flat_map(|run| &whole.bytes()[run]).copied().collect_vec()),
        };
        Tensor::from_bytes(part, bytes)
    }

    pub(super) fn paste(&self, part: &Tensor, whole: &Type, bytes: &mut [u8]) -> Result<()> {
        let (ty, runs) = self.place(whole)?;
        ensure!(*part.ty() == ty, "a slice of {whole} must be {ty}, not {}", part.ty());
        runs.enumerate().for_each(|(i, run)| {
            bytes[run.clone()].copy_from_slice(&part.bytes()[i * run.len()..][..run.len()])
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use xlift_hlo::DType;

    use super::*;

    #[test]
    fn keys_are_those_that_tensorflow_writes() {
        let key = |spec: &str| TensorSlice::parse(spec.as_bytes()).unwrap().key(b"e");
        assert_eq!(key("200 3 67,67:0,3"), b"\0e\0\x01\x01\x02\xc0\x43\xc0\x43\x80\x83");
        assert_eq!(key("9 9 -:63,1"), b"\0e\0\x01\x01\x02\x80\x7f\xbf\x81");
    }

    #[test]
    fn slices_that_are_cut_out_paste_back() {
        let whole = Tensor::from_fn(Type::new(DType::I16, &[2, 3]), |i| i);
        let slice = |spec: &str| TensorSlice::parse(spec.as_bytes()).unwrap();
        assert_eq!(slice("2 3 -:1,2").cut(&whole).unwrap().to_integers().unwrap(), [1, 2, 4, 5]);
        let mut bytes = vec![0xff; 12];
        for slice in ["2 3 -:0,1", "2 3 0,1:1,2", "2 3 1,1:1,2"].map(slice) {
            slice.paste(&slice.cut(&whole).unwrap(), whole.ty(), &mut bytes).unwrap();
        }
        assert_eq!(bytes, &whole.bytes()[..]);
        assert!(["2 3 1,2:-", "2 3 -", "2 3 -1,1:-"].iter().all(|spec| slice(spec).cut(&whole).is_err()));
    }
}
