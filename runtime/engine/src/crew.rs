//! Shares the tiles of a kernel between the calling thread and rayon's workers.
//!
//! Each worker has a lane that holds its own range of tiles, so that it meets the same data kernel after
//! kernel. It takes from the front of that range, then from the back of the others. A rayon worker joins at
//! the first fork and spins between forks until it has been idle for a while. The caller takes whatever is
//! left, so it never waits for a worker that has claimed nothing.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How long an idle worker stays. Waking one again takes tens of microseconds.
const LINGER: Duration = Duration::from_micros(500);

pub(crate) type Task = unsafe extern "C" fn(data: *mut (), begin: usize, end: usize, worker: usize);

struct Job {
    task: Task,
    data: *mut (),
    count: usize,
    /// How many tiles make one step of a lane's range, so that its ends fit in 32 bits.
    grain: usize,
    /// The steps that each lane starts with.
    share: usize,
}

#[derive(Default)]
#[repr(align(128))]
struct Lane {
    /// The first step that is left, and above it the end.
    range: AtomicU64,
    /// Valid for whoever holds a claim on this lane's steps, as the job cannot end before those are done.
    job: AtomicPtr<Job>,
    is_staffed: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct Finished(AtomicUsize);

pub(crate) struct Crew {
    lanes: Vec<Lane>,
    /// The steps that threads other than the caller have done.
    finished: Finished,
}

static IDLE_CREWS: Mutex<Vec<Arc<Crew>>> = Mutex::new(Vec::new());

/// The sole right to fork a crew. Dropping it leaves the crew, with any workers that linger, to the next run.
pub(crate) struct Lease(Arc<Crew>);

impl Lease {
    pub fn new(workers: usize) -> Self {
        let mut idle = IDLE_CREWS.lock().unwrap_or_else(PoisonError::into_inner);
        Self(match idle.iter().rposition(|crew| crew.lanes.len() == workers) {
            Some(at) => idle.remove(at),
            None => Arc::new(Crew {
                lanes: (0..workers).map(|_| Lane::default()).collect(),
                finished: Finished::default(),
            }),
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        IDLE_CREWS.lock().unwrap_or_else(PoisonError::into_inner).push(self.0.clone());
    }
}

/// # Safety
/// `task` must be safe to call with `data`, from any thread, on disjoint ranges within `0..count`.
/// No other thread may be forking the same lease.
pub(crate) unsafe extern "C" fn parallel_for(lease: Option<&Lease>, task: Task, data: *mut (), count: usize) {
    let Some(Lease(crew)) = lease else {
        // SAFETY: the caller vouches for the task.
        return unsafe { task(data, 0, count, 0) };
    };
    let (workers, grain) = (crew.lanes.len(), count.div_ceil(u32::MAX as usize));
    let steps = count.div_ceil(grain);
    let mut job = Job { task, data, count, grain, share: steps.div_ceil(workers) };
    let job = &raw mut job;
    let target = crew.finished.0.load(Relaxed).wrapping_add(steps);
    for (worker, lane) in crew.lanes.iter().enumerate().rev() {
        let [begin, end] = [worker, worker + 1].map(|edge| (steps * edge).div_ceil(workers) as u64);
        lane.job.store(job, Relaxed);
        lane.range.store(begin | end << 32, Release);
        if worker > 0 && begin < end && !lane.is_staffed.load(Relaxed) {
            lane.is_staffed.store(true, Relaxed);
            let crew = crew.clone();
            rayon::spawn(move || crew.serve(worker));
        }
    }
    let own: usize = (0..workers).map(|lane| crew.drain(lane, 0)).sum();
    spin(|| crew.finished.0.load(Acquire).wrapping_add(own) == target, Duration::MAX);
}

impl Crew {
    fn serve(&self, worker: usize) {
        let own = &self.lanes[worker];
        let has_work = || {
            let range = own.range.load(Relaxed);
            range as u32 != (range >> 32) as u32
        };
        while spin(has_work, LINGER) {
            for lane in (worker..self.lanes.len()).chain(0..worker) {
                let done = self.drain(lane, worker);
                if done > 0 {
                    self.finished.0.fetch_add(done, Release);
                }
            }
        }
        own.is_staffed.store(false, Relaxed);
    }

    /// Runs steps of a lane until none are left, and returns how many.
    fn drain(&self, lane: usize, worker: usize) -> usize {
        let (is_own, lane) = (lane == worker, &self.lanes[lane]);
        let (mut done, mut least) = (0, 1);
        loop {
            let range = lane.range.load(Relaxed);
            let (begin, end) = (range & u64::from(u32::MAX), range >> 32);
            // Long ranges are cheaper for kernels, and short ones at the end even out the workers.
            let steps = ((end - begin) * 3 / 4).max(least).min(end - begin);
            if steps == 0 {
                return done;
            }
            let (first, rest) =
                if is_own { (begin, range + steps) } else { (end - steps, range - (steps << 32)) };
            if lane.range.compare_exchange(range, rest, AcqRel, Relaxed).is_ok() {
                // SAFETY: the claimed steps are not finished, so `parallel_for` still holds the job that it
                // stored before the range. Its caller vouches for the task, and no one else has these steps.
                let share = unsafe {
                    let Job { task, data, count, grain, share } = *lane.job.load(Relaxed);
                    task(data, first as usize * grain, count.min((first + steps) as usize * grain), worker);
                    share
                };
                (done, least) = (done + steps as usize, share.div_ceil(8) as u64);
            }
        }
    }
}

/// Waits for a condition, giving the core to other threads once the wait is no longer short.
fn spin(condition: impl Fn() -> bool, patience: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..1000 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > patience {
            return false;
        }
        std::thread::yield_now();
    }
}
