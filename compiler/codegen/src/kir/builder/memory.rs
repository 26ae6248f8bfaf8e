//! Loads, stores and addresses. An address is an `I64` scalar.

use super::{Builder, Operand};
use crate::kir::{Format, Mem, Op, Symbol, Ty, Value};

impl Builder {
    /// `base + index * scale`.
    pub fn index(&self, base: Value, index: impl Into<Operand>, scale: usize) -> Value {
        self.add(base, self.mul(self.i64(index), scale))
    }

    pub fn load(&self, mem: impl Into<Mem>, address: Value) -> Value {
        let mem = mem.into();
        let (base, offset) = self.displaced(address);
        self.read(Op::Load(mem, offset), mem, &[base])
    }

    /// Loads one element into every lane.
    pub fn load_splat(&self, mem: impl Into<Mem>, address: Value) -> Value {
        let mem = mem.into();
        self.splat(self.load(mem.with_lanes(1), address), mem.ty.lanes())
    }

    /// Loads each lane from `base` plus a signed offset in bytes.
    pub fn gather(&self, mem: impl Into<Mem>, base: Value, offsets: Value) -> Value {
        let mem = mem.into();
        assert!(base.ty() == Ty::I64 && offsets.lanes() == mem.ty.lanes() && !offsets.elem().is_float());
        if !mem.ty.is_vector() {
            return self.load(mem, self.add(base, self.convert(offsets, base.elem())));
        }
        self.read(Op::Gather(mem), mem, &[base, offsets])
    }

    pub fn store(&self, address: Value, value: Value) {
        self.store_as(value.ty(), address, value);
    }

    pub fn store_as(&self, mem: impl Into<Mem>, address: Value, value: Value) {
        let mem = mem.into();
        assert!(!matches!(mem.format, Format::I8Pair | Format::U8Pair), "pairs are only loaded");
        let value = self.constant(mem.ty, value);
        let (base, offset) = self.displaced(address);
        if mem.count > 0 {
            self.effect(Op::Store(mem, offset), mem.ty, &[base, value]);
        }
    }

    /// Asks for a cache line. Any address is allowed.
    pub fn prefetch(&self, address: Value) {
        let (base, offset) = self.displaced(address);
        self.effect(Op::Prefetch(offset), Ty::I64, &[base]);
    }

    /// The address of new stack memory, aligned to at least 16 bytes.
    pub fn stack_slot(&self, bytes: usize) -> Value {
        let offset = self.so_far().stack_bytes;
        self.0.borrow_mut().function.stack_bytes += bytes.max(1).next_multiple_of(32) as u32;
        self.pure(Op::Stack(offset), Ty::I64, &[])
    }

    pub fn address(&self, symbol: impl Into<Symbol>) -> Value {
        self.pure(Op::Address(symbol.into()), Ty::I64, &[])
    }

    fn read(&self, op: Op, mem: Mem, args: &[Value]) -> Value {
        match mem {
            Mem { count: 0, .. } => self.from_bits(mem.ty, 0),
            Mem { invariant: true, .. } => self.shared(op, mem.ty, args, |scope| scope.guards),
            _ => self.effect(op, mem.ty, args),
        }
    }

    /// An address as a base and a displacement, which leaves room for a lowering to add to it.
    fn displaced(&self, address: Value) -> (Value, i32) {
        assert_eq!(address.ty(), Ty::I64, "an address is an I64 scalar");
        match self.split_offset(address) {
            (base, offset) if offset.unsigned_abs() < 1 << 30 => (base, offset as i32),
            _ => (address, 0),
        }
    }
}
