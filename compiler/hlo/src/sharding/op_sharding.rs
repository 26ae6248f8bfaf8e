//! XLA's older annotation, which lists the device of each tile. TensorFlow graphs and PJRT hold it as
//! a protocol buffer, and `mhlo.sharding` attributes as text such as `{devices=[2,1]0,1}`.

use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use prost::Message;

use super::{Axis, DimSharding, MAX_AXES, MAX_DEVICES, Mesh, Sharding};
use crate::infer::check_dims;
use crate::{Error, Result, bail, ensure, row_major_strides};

/// Enough for a tuple of a hundred shardings that each list the most devices.
const MAX_ENCODED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpSharding {
    Replicated,
    /// The whole tensor on one device.
    Maximal(usize),
    /// One for each result of an op. Nested tuples are flattened.
    Tuple(Vec<OpSharding>),
    Tiled {
        /// The number of tiles along each dimension, and then the size of each subgroup.
        grid: Vec<usize>,
        /// How many of the grid's last dimensions are subgroups, which are replicated or manual.
        subgroups: usize,
        /// The device at each row-major position of the grid.
        devices: Vec<usize>,
    },
    /// The tensor is already one device's slice.
    Manual,
    /// Left to propagation.
    Unknown,
}

impl OpSharding {
    /// Reads a serialized `xla.OpSharding`.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() <= MAX_ENCODED_BYTES,
            "an OpSharding is over the limit of {MAX_ENCODED_BYTES} bytes"
        );
        let proto = Proto::decode(bytes).map_err(|error| Error::new(error.to_string()));
        proto.and_then(|proto| proto.interpret()).map_err(|error| error.context("bad OpSharding"))
    }

    pub fn encode(&self) -> Vec<u8> {
        Proto::from(self).encode_to_vec()
    }

    /// The annotation for one of an op's results.
    pub fn element(&self, index: usize) -> Result<&Self> {
        let Self::Tuple(elements) = self else { return Ok(self) };
        let missing =
            || Error::new(format!("a tuple of {} shardings has no element {index}", elements.len()));
        elements.get(index).ok_or_else(missing)
    }

    /// The layout of a tensor of this rank, or `None` if the annotation leaves it open.
    pub fn to_sharding(&self, rank: usize) -> Result<Option<Sharding>> {
        let sharding = match self {
            Self::Unknown => return Ok(None),
            Self::Replicated | Self::Manual => Sharding::replicated(rank),
            &Self::Maximal(device) => Sharding {
                mesh: Arc::new(Mesh { axes: Vec::new(), devices: vec![device] }),
                ..Sharding::replicated(rank)
            },
            Self::Tuple(elements) => match &elements[..] {
                [only] => return only.to_sharding(rank),
                _ => bail!("a tuple of {} shardings cannot apply to one tensor", elements.len()),
            },
            Self::Tiled { grid, subgroups, devices } => {
                check_grid(grid, *subgroups, devices)?;
                let tiles = &grid[..grid.len() - subgroups];
                ensure!(tiles.len() == rank, "the tiles {tiles:?} cannot apply to a tensor of rank {rank}");
                let mut sharding =
                    on_ordered_mesh(grid, devices).unwrap_or_else(|| on_listed_mesh(grid, devices));
                sharding.dims.truncate(rank);
                sharding
            }
        };
        sharding.mesh.check()?;
        Ok(Some(sharding))
    }
}

impl From<&Sharding> for OpSharding {
    fn from(sharding: &Sharding) -> Self {
        if let ([], &[device]) = (&sharding.mesh.axes[..], &sharding.mesh.devices[..]) {
            return Self::Maximal(device);
        } else if sharding.is_replicated() {
            return Self::Replicated;
        }
        let mut grid = sharding.dims.iter().map(DimSharding::parts).collect_vec();
        let copies = sharding.mesh.size() / grid.iter().product::<usize>();
        grid.extend((copies > 1).then_some(copies));
        let mut devices = (0..sharding.mesh.size()).map(|at| sharding.mesh.device_at(at)).collect_vec();
        devices.sort_by_cached_key(|&device| sharding.tile_of(device));
        Self::Tiled { grid, subgroups: usize::from(copies > 1), devices }
    }
}

fn device_count(grid: &[usize]) -> Result<usize> {
    let count = grid.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    let valid = (1..=MAX_DEVICES).contains(&count) && grid.len() <= MAX_AXES;
    ensure!(valid, "the tiles {grid:?} must cover 1 to {MAX_DEVICES} devices");
    Ok(count)
}

fn check_grid(grid: &[usize], subgroups: usize, devices: &[usize]) -> Result<()> {
    let count = device_count(grid)?;
    ensure!(subgroups <= grid.len(), "the tiles {grid:?} cannot hold {subgroups} subgroups");
    let each_once = devices.iter().copied().sorted().eq(0..count);
    ensure!(each_once, "the tiles {grid:?} need each device from 0 to {} once, not {devices:?}", count - 1);
    Ok(())
}

/// The numbers from 0 in an array of these sizes, read in the order of its transpose.
fn transposed_iota(sizes: &[usize], permutation: &[usize]) -> Result<Vec<usize>> {
    device_count(sizes)?;
    check_dims("the permutation", permutation, sizes.len())?;
    ensure!(permutation.len() == sizes.len(), "{permutation:?} is not a permutation of {sizes:?}");
    let strides = row_major_strides(sizes);
    Ok(counted(permutation.iter().map(|&d| (sizes[d], strides[d]))))
}

/// What nested loops count, given each one's length and step from the outermost in.
fn counted(loops: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    loops.fold(vec![0], |outer, (size, step)| {
        outer.iter().flat_map(|start| (0..size).map(move |i| start + i * step)).collect()
    })
}

fn numbered_axes(sizes: impl Iterator<Item = usize>) -> Vec<(Arc<str>, usize)> {
    sizes.enumerate().map(|(index, size)| (format!("axis{index}").into(), size)).collect()
}

/// Expresses the grid on a mesh whose devices are in order, which lets it agree with other annotations.
fn on_ordered_mesh(grid: &[usize], devices: &[usize]) -> Option<Sharding> {
    // Each run of evenly spaced devices is an axis: its dimension, size and stride, from minor to major.
    let (mut runs, mut step) = (Vec::new(), 1);
    for (dim, &size) in grid.iter().enumerate().rev() {
        let mut left = size;
        while left > 1 {
            let stride = devices[step];
            let run = (1..left).find(|i| devices[i * step] != i * stride).unwrap_or(left);
            if !left.is_multiple_of(run) {
                return None;
            }
            runs.push((dim, run, stride));
            (left, step) = (left / run, step * run);
        }
    }
    if counted(runs.iter().rev().map(|&(_, size, stride)| (size, stride))) != devices {
        return None;
    }
    let in_mesh = runs.iter().sorted_by_key(|(_, _, stride)| stride).rev().collect_vec();
    let mut dims = vec![DimSharding::default(); grid.len()];
    for run @ &(dim, size, _) in runs.iter().rev() {
        dims[dim].axes.push(Axis { index: in_mesh.iter().position(|&axis| axis == run)?, before: 1, size });
    }
    let axes = numbered_axes(in_mesh.iter().map(|(_, size, _)| *size));
    Some(Sharding { mesh: Arc::new(Mesh { axes, devices: Vec::new() }), dims })
}

fn on_listed_mesh(grid: &[usize], devices: &[usize]) -> Sharding {
    let mesh = Mesh { axes: numbered_axes(grid.iter().copied()), devices: devices.to_vec() };
    let dim = |(index, &size)| DimSharding { axes: vec![Axis { index, before: 1, size }], open: false };
    Sharding { mesh: Arc::new(mesh), dims: grid.iter().enumerate().map(dim).collect() }
}

/// The fields of `xla.OpSharding` that affect a layout.
#[derive(Clone, PartialEq, Message)]
struct Proto {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, repeated, tag = "3")]
    grid: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    devices: Vec<u64>,
    #[prost(message, repeated, tag = "5")]
    elements: Vec<Proto>,
    #[prost(bool, tag = "6")]
    last_is_replicated: bool,
    #[prost(int32, repeated, tag = "8")]
    subgroup_kinds: Vec<i32>,
    #[prost(uint64, repeated, tag = "9")]
    iota_sizes: Vec<u64>,
    #[prost(uint64, repeated, tag = "10")]
    iota_permutation: Vec<u64>,
}

impl Proto {
    const REPLICATED: i32 = 0;
    const MAXIMAL: i32 = 1;
    const TUPLE: i32 = 2;
    const TILED: i32 = 3;
    const MANUAL: i32 = 4;
    const UNKNOWN: i32 = 5;

    fn interpret(&self) -> Result<OpSharding> {
        let sizes = |numbers: &[u64]| numbers.iter().map(|&n| n as usize).collect_vec();
        Ok(match self.kind {
            Self::REPLICATED => OpSharding::Replicated,
            Self::MAXIMAL => match self.devices[..] {
                [device] => OpSharding::Maximal(device as usize),
                _ => bail!("a maximal sharding must name one device"),
            },
            Self::TUPLE => {
                OpSharding::Tuple(self.elements.iter().map(Self::interpret).collect::<Result<_>>()?)
            }
            Self::TILED => {
                let devices = match self.iota_sizes[..] {
                    [] => sizes(&self.devices),
                    _ => transposed_iota(&sizes(&self.iota_sizes), &sizes(&self.iota_permutation))?,
                };
                let subgroups = self.subgroup_kinds.len().max(self.last_is_replicated.into());
                OpSharding::Tiled { grid: sizes(&self.grid), subgroups, devices }
            }
            Self::MANUAL => OpSharding::Manual,
            Self::UNKNOWN => OpSharding::Unknown,
            kind => bail!("type {kind} is not supported"),
        })
    }
}

impl From<&OpSharding> for Proto {
    fn from(sharding: &OpSharding) -> Self {
        let of_kind = |kind| Self { kind, ..Self::default() };
        let numbers = |sizes: &[usize]| sizes.iter().map(|&n| n as u64).collect();
        match sharding {
            OpSharding::Replicated => of_kind(Self::REPLICATED),
            &OpSharding::Maximal(device) => {
                Self { grid: vec![1], devices: vec![device as u64], ..of_kind(Self::MAXIMAL) }
            }
            OpSharding::Tuple(elements) => {
                Self { elements: elements.iter().map_into().collect(), ..of_kind(Self::TUPLE) }
            }
            OpSharding::Tiled { grid, subgroups, devices } => Self {
                grid: numbers(grid),
                devices: numbers(devices),
                last_is_replicated: *subgroups == 1,
                subgroup_kinds: vec![Self::REPLICATED; if *subgroups > 1 { *subgroups } else { 0 }],
                ..of_kind(Self::TILED)
            },
            OpSharding::Manual => of_kind(Self::MANUAL),
            OpSharding::Unknown => of_kind(Self::UNKNOWN),
        }
    }
}

impl FromStr for OpSharding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut rest = Text(text);
        let parsed = rest.sharding(true).and_then(|sharding| {
            ensure!(rest.0.trim().is_empty(), "unexpected text at the end");
            Ok(sharding)
        });
        parsed.map_err(|error| error.context(format_args!("bad sharding {text:?}")))
    }
}

/// What is left of the text form.
struct Text<'a>(&'a str);

impl Text<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}`");
        Ok(())
    }

    fn number(&mut self) -> Result<usize> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        self.0 = rest;
        digits.parse().map_err(|_| Error::new("expected a number"))
    }

    /// Items between commas, and then `close`.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        self.expect(close).map(|()| items)
    }

    fn sharding(&mut self, outermost: bool) -> Result<OpSharding> {
        self.expect("{")?;
        let sharding = if outermost && self.0.trim_start().starts_with('{') {
            return self.list("}", |text| text.sharding(false)).map(OpSharding::Tuple);
        } else if outermost && self.eat("}") {
            return Ok(OpSharding::Tuple(Vec::new()));
        } else if self.eat("replicated") {
            OpSharding::Replicated
        } else if self.eat("manual") {
            OpSharding::Manual
        } else if self.eat("unknown") {
            OpSharding::Unknown
        } else if self.eat("maximal") {
            self.expect("device=")?;
            OpSharding::Maximal(self.number()?)
        } else if self.eat("devices=[") {
            self.tiled()?
        } else {
            bail!("expected `replicated`, `devices=[`, `maximal`, `manual` or `unknown`")
        };
        if ["metadata=", "shard_as", "shard_like"].iter().any(|remark| self.eat(remark)) {
            self.skip_remarks();
        }
        self.expect("}").map(|()| sharding)
    }

    fn tiled(&mut self) -> Result<OpSharding> {
        let grid = self.list("]", Self::number)?;
        let devices = if self.eat("<=[") {
            let sizes = self.list("]", Self::number)?;
            let permutation =
                if self.eat("T(") { self.list(")", Self::number)? } else { (0..sizes.len()).collect() };
            transposed_iota(&sizes, &permutation)?
        } else {
            self.list("", Self::number)?
        };
        let subgroup = |text: &mut Self| if text.eat("manual") { Ok(()) } else { text.expect("replicated") };
        let subgroups = if self.eat("last_tile_dims={") {
            self.list("}", subgroup)?.len()
        } else {
            self.eat("last_tile_dim_replicate").into()
        };
        Ok(OpSharding::Tiled { grid, subgroups, devices })
    }

    /// Moves to the brace that closes this sharding.
    fn skip_remarks(&mut self) {
        let (mut depth, mut quoted, mut escaped) = (0, false, false);
        let end = self.0.find(|c| {
            match c {
                _ if escaped => escaped = false,
                '\\' => escaped = true,
                '"' => quoted = !quoted,
                '{' if !quoted => depth += 1,
                '}' if !quoted => depth -= 1,
                _ => {}
            }
            depth < 0
        });
        self.0 = &self.0[end.unwrap_or(self.0.len())..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, rank: usize, expected: &str) {
        let parsed: OpSharding = text.parse().unwrap();
        assert_eq!(OpSharding::decode(&parsed.encode()).unwrap(), parsed);
        let sharding = parsed.to_sharding(rank).unwrap().unwrap();
        assert_eq!(format!("{} {sharding}", sharding.mesh), expected);
        assert_eq!(OpSharding::from(&sharding), parsed);
    }

    #[test]
    fn each_form_becomes_a_mesh_and_converts_back() {
        check("{replicated}", 1, "<[]> [{}]");
        check(r#"{maximal device=3 metadata={op_name="a}"}}"#, 1, "<[], device_ids=[3]> [{}]");
        check("{devices=[2,1]0,1}", 2, r#"<["axis0"=2]> [{"axis0"}, {}]"#);
        check("{devices=[4,2]<=[2,4]T(1,0)}", 2, r#"<["axis0"=2, "axis1"=4]> [{"axis1"}, {"axis0"}]"#);
        check("{devices=[4]0,2,1,3}", 1, r#"<["axis0"=2, "axis1"=2]> [{"axis1", "axis0"}]"#);
        check("{devices=[2,2]<=[4] last_tile_dim_replicate}", 1, r#"<["axis0"=2, "axis1"=2]> [{"axis0"}]"#);
        check("{devices=[2]1,0}", 1, r#"<["axis0"=2], device_ids=[1, 0]> [{"axis0"}]"#);
    }

    #[test]
    fn reads_tuples_and_tensorflow_bytes() {
        let rows = OpSharding::decode(b"\x08\x03\x1a\x02\x02\x01\x22\x02\x00\x01").unwrap();
        let tuple = "{{devices=[2,1]0,1}, {manual}}".parse::<OpSharding>().unwrap();
        assert_eq!(tuple, OpSharding::Tuple(vec![rows, OpSharding::Manual]));
    }

    #[test]
    fn impossible_annotations_are_errors() {
        for text in
            ["{devices=[2]0,0}", "{devices=[0]<=[0]}", "{devices=[2,1]0,1}", "{devices=[2]<=[2]T(1)}", "{"]
        {
            assert!(text.parse::<OpSharding>().and_then(|parsed| parsed.to_sharding(1)).is_err(), "{text}");
        }
    }
}
