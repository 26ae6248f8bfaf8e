//! The functions and data that are compiled and linked together.

use std::any::{Any, TypeId};
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use xlift_hlo::Tensor;

use super::{Builder, Function, Ty, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FuncId {
    index: u32,
    result: Option<Ty>,
}

impl FuncId {
    pub fn index(self) -> usize {
        self.index as usize
    }

    pub fn result(self) -> Option<Ty> {
        self.result
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataId(u32);

impl DataId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Something that has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Func(FuncId),
    Data(DataId),
}

impl From<FuncId> for Symbol {
    fn from(id: FuncId) -> Self {
        Self::Func(id)
    }
}

impl From<DataId> for Symbol {
    fn from(id: DataId) -> Self {
        Self::Data(id)
    }
}

pub enum Definition {
    Body(Function),
    /// A C function that is found by name.
    Import(String),
}

pub enum Data {
    /// A small table, which is placed beside the code.
    Table(Box<[u8]>),
    /// A tensor, which compiled code in this process reads where it is.
    Tensor(Tensor),
}

/// A set of functions and read-only data. It can be added to while one of its functions is being built.
#[derive(Default)]
pub struct Unit(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    functions: Vec<Definition>,
    data: Vec<Data>,
    tables: FxHashMap<Box<[u8]>, DataId>,
    imports: FxHashMap<String, FuncId>,
    /// For each type of key `K`, an `FxHashMap<K, FuncId>`.
    keyed: FxHashMap<TypeId, Box<dyn Any + Send>>,
}

impl Unit {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function with the C calling convention, whose parameters and result are scalars.
    pub fn function(
        &self,
        name: &str,
        params: &[Ty],
        result: Option<Ty>,
        body: impl FnOnce(&Builder, &[Value]),
    ) -> FuncId {
        let function = Builder::function(name, params, result, body);
        self.contents().define(Definition::Body(function), result)
    }

    /// Like [`Unit::function`], but builds only one function for each distinct key.
    pub fn function_once<K: Hash + Eq + Send + 'static>(
        &self,
        key: K,
        name: &str,
        params: &[Ty],
        result: Option<Ty>,
        body: impl FnOnce(&Builder, &[Value]),
    ) -> FuncId {
        if let Some(&id) = self.contents().keyed::<K>().get(&key) {
            return id;
        }
        let id = self.function(name, params, result, body);
        *self.contents().keyed().entry(key).or_insert(id)
    }

    /// Declares a C function that is defined elsewhere.
    pub fn import(&self, name: &str, result: Option<Ty>) -> FuncId {
        let mut contents = self.contents();
        if let Some(&id) = contents.imports.get(name) {
            return id;
        }
        let id = contents.define(Definition::Import(name.into()), result);
        contents.imports.insert(name.into(), id);
        id
    }

    /// Adds a small table, aligned to 64 bytes. Equal tables are shared.
    pub fn data(&self, bytes: &[u8]) -> DataId {
        let mut contents = self.contents();
        if let Some(&id) = contents.tables.get(bytes) {
            return id;
        }
        let id = contents.add_data(Data::Table(bytes.into()));
        contents.tables.insert(bytes.into(), id);
        id
    }

    /// Adds the elements of a tensor without copying them.
    pub fn tensor(&self, tensor: Tensor) -> DataId {
        self.contents().add_data(Data::Tensor(tensor))
    }

    /// The functions and the data, each in the order of their ids.
    pub fn finish(self) -> (Vec<Definition>, Vec<Data>) {
        let contents = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        (contents.functions, contents.data)
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn define(&mut self, definition: Definition, result: Option<Ty>) -> FuncId {
        self.functions.push(definition);
        FuncId { index: self.functions.len() as u32 - 1, result }
    }

    fn add_data(&mut self, data: Data) -> DataId {
        self.data.push(data);
        DataId(self.data.len() as u32 - 1)
    }

    fn keyed<K: Hash + Eq + Send + 'static>(&mut self) -> &mut FxHashMap<K, FuncId> {
        let map = self.keyed.entry(TypeId::of::<K>());
        let map = map.or_insert_with(|| Box::new(FxHashMap::<K, FuncId>::default()));
        map.downcast_mut().expect("maps are stored under the type of their keys")
    }
}
