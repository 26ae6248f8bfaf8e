//! Buffers: tensors that belong to a device, and their way from and to the caller's memory.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use xlift::hlo::{Bytes, ensure, row_major_strides};
use xlift::{Error, Result, Strided, Tensor, Type};

use crate::abi::{Array, Given, Header, Out, Space, Unused};
use crate::client::{Device, Memory};
use crate::element;
use crate::status::{DONE, Event};

pub struct Buffer {
    pub ty: Type,
    pub memory: &'static Memory,
    /// Buffers with the same number are known to be equal.
    contents: AtomicU64,
    state: Mutex<State>,
}

struct State {
    /// Gone once the buffer is deleted and no view needs it.
    tensor: Option<Tensor>,
    deleted: bool,
    /// How many arrays of the caller's read the tensor in place.
    views: usize,
}

impl Buffer {
    pub fn new(tensor: Tensor, memory: &'static Memory) -> Box<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let ty = tensor.ty().clone();
        Box::new(Self {
            ty,
            memory,
            contents: NEXT.fetch_add(1, Ordering::Relaxed).into(),
            state: Mutex::new(State { tensor: Some(tensor), deleted: false, views: 0 }),
        })
    }

    pub fn tensor(&self) -> Result<Tensor> {
        let state = self.state();
        let tensor = state.tensor.as_ref().filter(|_| !state.deleted);
        tensor.cloned().ok_or_else(|| Error::new("Buffer has been deleted or donated."))
    }

    /// Tensors never change, so a copy shares the bytes.
    fn copy_to(&self, memory: &'static Memory) -> Result<Box<Self>> {
        let copy = Self::new(self.tensor()?, memory);
        copy.mark_equal(self);
        Ok(copy)
    }

    /// Reads the bytes only if the two are not yet known to be equal.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        if self.contents.load(Ordering::Relaxed) != other.contents.load(Ordering::Relaxed) {
            if self.tensor()?.bytes()[..] != other.tensor()?.bytes()[..] {
                return Ok(false);
            }
            self.mark_equal(other);
        }
        Ok(true)
    }

    pub fn mark_equal(&self, other: &Self) {
        self.contents.store(other.contents.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Moves the buffer into other memory with the same contents, unless the caller knows its address.
    pub fn relocate(&self, copy: Tensor) {
        let mut state = self.state();
        if state.views == 0 && !state.deleted {
            state.tensor = Some(copy);
        }
    }

    pub fn address(&self) -> Result<*const u8> {
        Ok(self.tensor()?.bytes().as_ptr())
    }

    pub fn is_deleted(&self) -> bool {
        self.state().deleted
    }

    pub fn delete(&self) {
        self.update(|state| state.deleted = true);
    }

    pub fn add_view(&self) {
        self.update(|state| state.views += 1);
    }

    pub fn drop_view(&self) {
        self.update(|state| state.views = state.views.saturating_sub(1));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state();
        change(state);
        state.tensor.take_if(|_| state.deleted && state.views == 0);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[repr(C)]
pub struct Upload {
    client: Unused,
    data: Array<u8>,
    element: u32,
    dims: Given<usize>,
    strides: Given<isize>,
    semantics: u32,
    device: Option<&'static Device>,
    memory: Option<&'static Memory>,
    layout: Unused,
    done: Out<&'static Event>,
    buffer: Out<Box<Buffer>>,
}

/// Always copies: NumPy lets its user change an array that JAX has promised will not change.
pub fn upload(args: &mut Upload) -> Result<()> {
    let ty = element::type_of(args.element, &args.dims)?;
    let dense = row_major_strides(&ty.dims).into_iter().map(|stride| (stride * ty.dtype.bytes()) as isize);
    let strides: Vec<_> = if args.strides.is_empty() { dense.collect() } else { args.strides.to_vec() };
    let array = Strided { ty: &ty, strides: &strides };
    let (extent, memory) = (array.extent(), args.memory.or(args.device.map(|device| device.memories()[0])));
    let lowest = args.data.offset(extent.start);
    // SAFETY: PJRT promises an array of these dimensions and strides at `data`, and this is what it spans.
    let tensor = array.gather(unsafe { lowest.first(extent.len()) })?;
    let memory = memory.ok_or_else(|| Error::new("a buffer needs a device or a memory"))?;
    args.buffer.set(Buffer::new(tensor.canonical(), memory));
    args.done.set(DONE);
    Ok(())
}

#[repr(C)]
pub struct Download<'a> {
    buffer: &'a Buffer,
    layout: Option<&'a HostLayout>,
    destination: Space,
    done: Out<&'static Event>,
}

#[repr(C)]
struct HostLayout {
    header: Header,
    tiled_header: [Unused; 2],
    minor_to_major: Given<usize>,
    tiles: [Unused; 3],
    is_strided: u32,
}

pub fn download(args: &mut Download) -> Result<()> {
    let row_major =
        |layout: &HostLayout| layout.is_strided == 0 && layout.minor_to_major.iter().rev().is_sorted();
    ensure!(args.layout.is_none_or(row_major), "xlift gives out arrays in row-major order only");
    args.destination.fill(args.buffer.tensor()?.bytes())?;
    args.done.set(DONE);
    Ok(())
}

#[repr(C)]
pub struct CopyTo<'a, Place: 'static> {
    buffer: &'a Buffer,
    place: &'static Place,
    copy: Out<Box<Buffer>>,
}

pub fn copy_to_memory(args: &mut CopyTo<Memory>) -> Result<()> {
    args.copy.set(args.buffer.copy_to(args.place)?);
    Ok(())
}

pub fn copy_to_device(args: &mut CopyTo<Device>) -> Result<()> {
    args.copy.set(args.buffer.copy_to(args.place.memories()[0])?);
    Ok(())
}

/// The tiles of all devices as one tensor of type `stacked`.
///
/// Results come out as neighbours in one allocation. Other tiles are moved into one, so only their first use copies.
pub fn stack<'a>(tiles: impl Iterator<Item = &'a Buffer> + Clone, stacked: &Type) -> Result<Tensor> {
    let tensors = tiles.clone().map(Buffer::tensor).collect::<Result<Vec<_>>>()?;
    if let Some(joined) = Bytes::join(tensors.iter().map(Tensor::bytes)) {
        return Tensor::from_bytes(stacked.clone(), joined);
    }
    let joined = Bytes::build(stacked.bytes(), |mut rest| {
        for tile in tensors.iter().map(Tensor::bytes) {
            rest.split_off_mut(..tile.len()).into_iter().for_each(|row| row.copy_from_slice(tile));
        }
    });
    let joined = Tensor::from_bytes(stacked.clone(), joined)?;
    tiles
        .enumerate()
        .try_for_each(|(device, buffer)| row(&joined, device).map(|row| buffer.relocate(row)))?;
    Ok(joined)
}

/// One device's tile of a stacked tensor.
pub fn row(stacked: &Tensor, device: usize) -> Result<Tensor> {
    let tile = stacked.ty().with_dims(&stacked.dims()[1..]);
    let bytes = stacked.bytes().slice(device * tile.bytes()..(device + 1) * tile.bytes());
    Tensor::from_bytes(tile, bytes)
}
