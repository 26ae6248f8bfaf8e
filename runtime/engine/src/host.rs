//! Answers the calls that generated code makes to its host: library routines, callbacks and profile marks.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use xlift_hlo::{Bytes, Error, Result, Routine, Tensor, ensure};
use xlift_library::{Descriptor, Prepared, Task, Threads};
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
    let threads = host.lease.map(|lease| |count, task: Task| share(lease, count, task));
    // SAFETY: the caller vouches for the buffers, and each routine was prepared for its site's types.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        let Some(routine) = &host.routines[site] else {
            return call_back(&host.sites[site], host.callbacks, buffers);
        };
        routine.call(buffers, threads.as_ref().map(|threads| threads as Threads));
        Ok(())
    }));
    let outcome = outcome.unwrap_or_else(|_| Err(Error::new("a call to the host panicked")));
    host.error = outcome.err().map(|error| error.at(&host.sites[site].origin));
    host.error.is_some().into()
}

/// Runs a task of the library's on a run's threads, and passes on a panic once they are all done.
fn share(lease: &Lease, count: usize, task: Task) {
    struct Job<'a> {
        task: Task<'a>,
        panicked: AtomicBool,
    }
    /// # Safety
    /// `job` must point to a `Job`.
    unsafe extern "C" fn run(job: *mut (), begin: usize, end: usize, _worker: usize) {
        // SAFETY: by this function's contract.
        let job = unsafe { &*job.cast::<Job>() };
        if catch_unwind(AssertUnwindSafe(|| (job.task)(begin..end))).is_err() {
            job.panicked.store(true, Ordering::Relaxed);
        }
    }
    let job = Job { task, panicked: AtomicBool::new(false) };
    // SAFETY: the job outlives the call and its task is `Sync`. Only a run's own thread calls its host.
    unsafe { parallel_for(Some(lease), run, (&raw const job).cast_mut().cast(), count) };
    assert!(!job.panicked.into_inner(), "a thread of the library panicked");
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
