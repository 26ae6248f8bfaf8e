//! The building blocks of PJRT's argument structures.
//!
//! Every `#[repr(C)]` structure in this crate mirrors one of PJRT's, after its [`Header`]. The caller fills it
//! in, so a reference, a box or a [`Given`] in one is valid by PJRT's contract. Rust code never builds one.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;

use xlift::{Error, Result};

/// The start of every argument structure.
#[repr(C)]
pub struct Header {
    /// The bytes up to the end of the last field that the caller knows.
    pub size: usize,
    pub extension: *const c_void,
}

impl Header {
    /// The header of a `T` that the plugin makes.
    pub const fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: std::ptr::null() }
    }
}

/// A field that the plugin does not read.
pub type Unused = MaybeUninit<usize>;

/// A field for the plugin to fill in.
#[repr(transparent)]
pub struct Out<T>(MaybeUninit<T>);

impl<T> Out<T> {
    pub fn set(&mut self, value: T) {
        self.0.write(value);
    }
}

/// The arguments of a function that reports one thing about an object.
#[repr(C)]
pub struct Get<'a, Object, Value> {
    pub of: &'a Object,
    pub value: Out<Value>,
}

/// The arguments of a function that takes an object back from the caller.
pub type Owned<Object> = Option<Box<Object>>;

pub fn destroy<Object>(object: &mut Owned<Object>) -> Result<()> {
    *object = None;
    Ok(())
}

/// The start of an array in the caller's memory, whose length is in another field.
#[repr(transparent)]
pub struct Array<T>(*mut T);

impl<T> Array<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    /// PJRT must promise `len` elements here, for as long as the call lasts.
    pub unsafe fn first(&self, len: usize) -> &[T] {
        // SAFETY: by this function's contract. An empty array may be null.
        if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, len) } }
    }

    /// # Safety
    /// As for [`Self::first`]. The elements must be an output, which nothing else refers to during the call.
    #[expect(clippy::mut_from_ref, reason = "the pointer is shared, but what it points to is not")]
    pub unsafe fn first_mut(&self, len: usize) -> &mut [T] {
        // SAFETY: by this function's contract. An empty array may be null.
        if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.0, len) } }
    }

    /// The same array, from another position.
    pub fn offset(&self, elements: isize) -> Self {
        Self(self.0.wrapping_offset(elements))
    }
}

/// An array and its length, from the caller.
#[repr(C)]
pub struct Given<T> {
    start: Array<T>,
    len: usize,
}

impl<T> Deref for Given<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: only the caller makes a `Given`, with a pointer and a length that belong together.
        unsafe { self.start.first(self.len) }
    }
}

/// Memory and its length, for the plugin to fill. Without memory, the caller is asking for the length.
#[repr(C)]
pub struct Space {
    start: Array<MaybeUninit<u8>>,
    len: usize,
}

impl Space {
    pub fn fill(&mut self, bytes: &[u8]) -> Result<()> {
        if self.start.is_null() {
            self.len = bytes.len();
        } else if self.len < bytes.len() {
            return Err(Error::new(format!("{} bytes do not fit in {}", bytes.len(), self.len)));
        } else {
            // SAFETY: only the caller makes a `Space`, from `len` bytes of its own that it wants written.
            unsafe { self.start.first_mut(bytes.len()) }.write_copy_of_slice(bytes);
        }
        Ok(())
    }
}

/// An array and its length, for the caller to read while the object that holds the array lives.
#[repr(C)]
pub struct Lent<'a, T> {
    start: *const T,
    len: usize,
    owner: PhantomData<&'a [T]>,
}

impl<'a, T> From<&'a [T]> for Lent<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len(), owner: PhantomData }
    }
}

pub type Text<'a> = Lent<'a, u8>;

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

/// As [`Lent`], with the length first.
#[repr(C)]
pub struct Counted<T> {
    len: usize,
    start: *const T,
}

impl<T> From<&[T]> for Counted<T> {
    fn from(items: &[T]) -> Self {
        Self { len: items.len(), start: items.as_ptr() }
    }
}

/// Bytes for the caller, and how it is to give them back. The plugin's live as long as their object.
#[repr(C)]
pub struct Serialized<'a> {
    bytes: Text<'a>,
    handle: usize,
    release: extern "C" fn(usize),
}

impl<'a> From<&'a [u8]> for Serialized<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        extern "C" fn keep(_: usize) {}
        Self { bytes: bytes.into(), handle: 0, release: keep }
    }
}

/// A list of byte strings, which the caller reads as an array of addresses and an array of lengths.
pub struct Strings {
    starts: Vec<usize>,
    lens: Vec<usize>,
    storage: Vec<Vec<u8>>,
}

#[repr(C)]
pub struct LentStrings<'a> {
    count: usize,
    starts: *const usize,
    lens: *const usize,
    owner: PhantomData<&'a Strings>,
}

impl Strings {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.storage.iter().map(Vec::as_slice)
    }

    pub fn lend(&self) -> LentStrings<'_> {
        // JAX takes an empty list of shardings for a mistake, but accepts a null one.
        let start = |list: &[usize]| if list.is_empty() { std::ptr::null() } else { list.as_ptr() };
        let (starts, lens) = (start(&self.starts), start(&self.lens));
        LentStrings { count: self.lens.len(), starts, lens, owner: PhantomData }
    }
}

impl<S: Into<Vec<u8>>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let storage: Vec<Vec<u8>> = strings.into_iter().map(Into::into).collect();
        let (starts, lens) =
            storage.iter().map(|bytes| (bytes.as_ptr().expose_provenance(), bytes.len())).unzip();
        Self { starts, lens, storage }
    }
}

/// An option from the caller, or an attribute for it.
#[repr(C)]
pub struct NamedValue<Name> {
    header: Header,
    pub name: Name,
    kind: u32,
    /// The value itself, or the address of a string or a list.
    value: MaybeUninit<u64>,
    len: usize,
}

const STRING: u32 = 0;
const INTEGER: u32 = 1;
const INTEGERS: u32 = 2;
const FLOAT: u32 = 3;

impl NamedValue<Given<u8>> {
    /// The value as a count. One from the environment arrives as a string.
    pub fn count(&self) -> Option<usize> {
        if !matches!(self.kind, INTEGER | STRING) {
            return None;
        }
        // SAFETY: for these two kinds, the caller wrote all 64 bits.
        let value = unsafe { self.value.assume_init() };
        if self.kind == INTEGER {
            return usize::try_from(value as i64).ok();
        }
        let text =
            Given { start: Array(std::ptr::with_exposed_provenance_mut(value as usize)), len: self.len };
        str::from_utf8(&text).ok()?.parse().ok()
    }
}

/// A fact about the plugin or a program.
pub type Attribute = NamedValue<Text<'static>>;

// SAFETY: an attribute is never changed, and points only to static data.
unsafe impl Send for Attribute {}
// SAFETY: as above.
unsafe impl Sync for Attribute {}

impl Attribute {
    pub fn integers(name: &'static str, values: &'static [i64]) -> Self {
        Self::new(name, INTEGERS, values.as_ptr().expose_provenance() as u64, values.len())
    }

    pub fn float(name: &'static str, value: f32) -> Self {
        Self::new(name, FLOAT, value.to_bits().into(), 1)
    }

    fn new(name: &'static str, kind: u32, value: u64, len: usize) -> Self {
        Self { header: Header::of::<Self>(), name: name.into(), kind, value: MaybeUninit::new(value), len }
    }
}
