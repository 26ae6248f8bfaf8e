//! One call of generated code: its memory, its frame and its outcome.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::time::Instant;

use itertools::Itertools;
use xlift_codegen::driver::{self, Header};
use xlift_hlo::{Bytes, DType, Error, Result, Tensor, Type, ensure};
use xlift_passes::plan::Slot;

use super::{Code, Executable};
use crate::crew::{Lease, parallel_for};
use crate::guard::Guard;
use crate::host::{Callbacks, Clock, Host, call_host};
use crate::memory::{Block, check_fits};
use crate::timeline::{Recorder, recorded_for};

impl Executable {
    /// With guard pages, the temporaries, and copies that take the place of the arguments and constants.
    fn guarded_blocks(&self, args: &[Tensor]) -> Result<Vec<(Slot, Block)>> {
        if Guard::chosen()?.is_none() {
            return Ok(Vec::new());
        }
        let copies = self.tensors(args).map(|(&slot, tensor)| Ok((slot, Block::copy_of(tensor.bytes())?)));
        copies
            .chain(self.plan.temporaries.iter().map(|&(slot, bytes)| Ok((slot, Block::new(bytes)?))))
            .collect()
    }

    fn tensors<'a>(&'a self, args: &'a [Tensor]) -> impl Iterator<Item = (&'a Slot, &'a Tensor)> {
        let constants = self.plan.constants.iter().map(|(slot, tensor)| (slot, tensor));
        self.plan.params.iter().map(|(slot, _)| slot).zip(args).chain(constants)
    }

    pub(super) fn execute(
        &self,
        code: &Code,
        mut args: Cow<[Tensor]>,
        callbacks: Callbacks,
        clock: Option<Clock>,
    ) -> Result<Vec<Tensor>> {
        let plan = &self.plan;
        ensure!(
            args.len() == self.params.len(),
            "the program takes {} arguments, not {}",
            self.params.len(),
            args.len()
        );
        for (k, (arg, ty)) in args.iter().zip(&self.params).enumerate() {
            ensure!(arg.ty() == ty, "argument {k} is {}, but the program was compiled for {ty}", arg.ty());
        }
        check_fits(self.results.iter().map(Type::bytes).fold(self.working_bytes(), usize::saturating_add))?;
        let result = |(ty, overwritten): (&Type, &Option<usize>)| match *overwritten {
            Some(param) => {
                let nothing = Tensor::zeros(Type::new(DType::Bool, &[0]));
                Block::take_over(std::mem::replace(&mut args.to_mut()[param], nothing).into_bytes())
            }
            None => Block::new(ty.bytes()),
        };
        let mut results: Vec<Block> = self.results.iter().zip(&plan.overwritten).map(result).try_collect()?;
        let mut memory = Block::new(self.working_bytes().next_multiple_of(64))?;
        let mut guarded = self.guarded_blocks(&args)?;
        let arena = memory.as_mut_ptr();
        let scratch = arena.wrapping_add(plan.arena_bytes);
        let frame = scratch.wrapping_add(plan.scratch_bytes * self.workers);
        let lease = (self.workers > 1).then(|| Lease::new(self.workers));
        let timeline = clock.as_ref().and_then(|clock| clock.timeline);
        let recorder = timeline.map(|timeline| Recorder { lease: lease.as_ref(), timeline });
        let (fork, threads) = match &recorder {
            Some(recorder) => (recorded_for as *const (), std::ptr::from_ref(recorder) as usize),
            None => (
                parallel_for as *const (),
                lease.as_ref().map_or(0, |lease| std::ptr::from_ref(lease) as usize),
            ),
        };
        let mut host = Host {
            sites: &plan.host_calls,
            routines: &self.routines,
            callbacks,
            lease: lease.as_ref(),
            error: None,
            clock: clock.map(|clock| Clock { last_mark: Instant::now(), ..clock }),
        };
        let header = Header {
            parallel_for: fork as usize,
            threads,
            call_host: call_host as *const () as usize,
            host: &raw mut host as usize,
            scratch: scratch as usize,
        };
        // Results come last, to take the slots of the arguments that they overwrite.
        let pointers = (self.tensors(&args).map(|(slot, tensor)| (slot, tensor.bytes().as_ptr().cast_mut())))
            .chain([(&plan.arena, arena)])
            .chain(guarded.iter_mut().map(|(slot, block)| (&*slot, block.as_mut_ptr())))
            .chain(
                plan.results.iter().zip(&mut results).map(|((slot, _), block)| (slot, block.as_mut_ptr())),
            );

        // SAFETY: `working_bytes` left room for the frame at a multiple of 64 bytes. `code` was compiled from
        // `plan` and is still mapped. Each slot points to a live buffer of the type that the plan expects, as
        // checked above, and the plan writes only to the results and to `memory`, which this call owns.
        let status = unsafe {
            frame.cast::<Header>().write(header);
            pointers.for_each(|(&slot, pointer)| {
                frame.add(driver::slot_offset(slot)).cast::<*mut u8>().write(pointer)
            });
            code.jit.call(code.entry, &[frame as usize]) as i32
        };
        if let Some(error) = host.error {
            return Err(error);
        }
        if status != 0 {
            let (message, origin) = &plan.failures[status as usize - 1];
            return Err(Error::new(&**message).at(origin).help("check the values of the inputs"));
        }
        self.results
            .iter()
            .zip(results)
            .map(|(ty, block)| Tensor::from_bytes(ty.clone(), Bytes::from_owner(block)))
            .collect()
    }
}
