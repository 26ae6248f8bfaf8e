//! Answers the calls that generated code makes to its host: library routines, callbacks and profile marks.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use xlift_hlo::{Bytes, Error, Result, Routine, Tensor, ensure};
use xlift_library::{Descriptor, Prepared};
use xlift_passes::plan::HostSite;

use crate::crew::{Lease, parallel_for};
use crate::timeline::{SpanKind, Timeline};

/// Runs the callback of this number on these operands.
pub type Callbacks<'a> = &'a dyn Fn(u64, &[Tensor]) -> Result<Vec<Tensor>>;

/// The state of one run.
pub(crate) struct Host<'a> {
    pub sites: &'a [HostSite],
    /// For each site that is not a callback.
    pub routines: &'a [Option<Prepared>],
    pub callbacks: Callbacks<'a>,
    pub lease: Option<&'a Lease>,
    /// Why the run is stopping.
    pub error: Option<Error>,
    pub clock: Option<Clock<'a>>,
}

/// The time and the number of runs of each step of a profiled driver.
pub(crate) struct Clock<'a> {
    pub last_mark: Instant,
    pub steps: &'a mut [(f64, u64)],
    pub timeline: Option<&'a Timeline>,
}

pub(crate) fn prepare(sites: &[HostSite]) -> Result<Vec<Option<Prepared>>> {
    let prepare = |site: &HostSite| {
        let Some(descriptor) = crate::library::describe(&site.call, &site.operands) else { return Ok(None) };
        // The library's own allocations end the process if they fail.
        let name = site.call.routine.name();
        Bytes::try_build(library_bytes(site, &descriptor), |_| ())
            .map_err(|error| error.context(name).at(&site.origin))?;
        Ok(Some(Prepared::new(descriptor)))
    };
    sites.iter().map(prepare).collect()
}

/// About the memory that one item of a batch takes: its buffers, a working copy, and an FFT's tables.
fn library_bytes(site: &HostSite, descriptor: &Descriptor) -> usize {
    let buffers = 2 * descriptor.bytes.iter().sum::<usize>();
    let Routine::Fft { lengths, .. } = &site.call.routine else { return buffers };
    // A length with a large prime factor is transformed by way of one that is several times as long.
    let entries = |&length: &usize| {
        let mut rest = length.max(1);
        while let Some(prime) = [2, 3, 5, 7, 11].into_iter().find(|&prime| rest.is_multiple_of(prime)) {
            rest /= prime;
        }
        length * if rest == 1 { 2 } else { 12 }
    };
    buffers + lengths.iter().map(entries).sum::<usize>() * 2 * site.operands[0].dtype.real().bytes()
}

/// # Safety
/// `buffers` must point to the operands and then the results of that site, each valid for its type.
pub(crate) unsafe extern "C" fn call_host(host: &mut Host, site: i64, buffers: *const *mut u8) -> i32 {
    let Ok(site) = usize::try_from(site) else {
        if let Some(clock) = &mut host.clock {
            let (seconds, runs) = &mut clock.steps[!site as usize];
            (*seconds, *runs) = (*seconds + clock.last_mark.elapsed().as_secs_f64(), *runs + 1);
            if let Some(timeline) = clock.timeline {
                timeline.record(SpanKind::Step(!site as usize), clock.last_mark);
            }
            clock.last_mark = Instant::now();
        }
        return 0;
    };
    // SAFETY: the caller vouches for the buffers, and each routine was prepared for its site's types.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        match &host.routines[site] {
            Some(routine) => {
                let batch = Batch { routine, buffers, panicked: AtomicBool::new(false) };
                let lease = host.lease.filter(|_| is_worth_sharing(routine));
                parallel_for(
                    lease,
                    run_items,
                    (&raw const batch).cast_mut().cast(),
                    routine.descriptor().batch,
                );
                ensure!(!batch.panicked.into_inner(), "{} panicked", host.sites[site].call.routine.name());
                Ok(())
            }
            None => call_back(&host.sites[site], host.callbacks, buffers),
        }
    }));
    let outcome = outcome.unwrap_or_else(|_| Err(Error::new("a call to the host panicked")));
    host.error = outcome.err().map(|error| error.at(&host.sites[site].origin));
    host.error.is_some().into()
}

/// Whether a routine has enough work to spread its batch over threads.
pub(crate) fn is_worth_sharing(routine: &Prepared) -> bool {
    let descriptor = routine.descriptor();
    descriptor.batch > 1 && descriptor.batch * descriptor.bytes[0] >= 8 << 10
}

struct Batch<'a> {
    routine: &'a Prepared,
    buffers: *const *mut u8,
    panicked: AtomicBool,
}

/// # Safety
/// `batch` must point to a [`Batch`] whose buffers suit its routine, and no one else may have these items.
unsafe extern "C" fn run_items(batch: *mut (), begin: usize, end: usize, _worker: usize) {
    // SAFETY: the caller vouches for the batch.
    let batch = unsafe { &*batch.cast::<Batch>() };
    // SAFETY: the caller vouches for the buffers, of which each item writes only its own part.
    if catch_unwind(AssertUnwindSafe(|| unsafe { batch.routine.call_on(begin..end, batch.buffers) })).is_err()
    {
        batch.panicked.store(true, Ordering::Relaxed);
    }
}

/// # Safety
/// As for [`call_host`].
unsafe fn call_back(site: &HostSite, callbacks: Callbacks, buffers: *const *mut u8) -> Result<()> {
    let Routine::Callback { id, .. } = site.call.routine else {
        unreachable!("the library runs all other routines")
    };
    let operands = site.operands.iter().enumerate().map(|(k, ty)| {
        // SAFETY: the caller vouches for this operand.
        let bytes = unsafe { std::slice::from_raw_parts(*buffers.add(k), ty.bytes()) };
        Tensor::from_bytes(ty.clone(), Bytes::copy_of(bytes))
    });
    let results = callbacks(id, &operands.collect::<Result<Vec<_>>>()?)?;
    let types: Vec<_> = results.iter().map(|result| result.ty().clone()).collect();
    let list = |types: &[_]| itertools::join(types, ", ");
    ensure!(
        types == site.call.results,
        "a callback returned ({}), not ({})",
        list(&types),
        list(&site.call.results)
    );
    for (k, result) in results.iter().enumerate() {
        // SAFETY: the caller vouches for this result's buffer, and the tensor was just seen to have its type.
        unsafe {
            (*buffers.add(site.operands.len() + k)).copy_from(result.bytes().as_ptr(), result.bytes().len())
        };
    }
    Ok(())
}
