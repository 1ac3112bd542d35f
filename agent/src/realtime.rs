//! Keeping the threads that meet a deadline on the CPU and in memory.

use nix::sys::mman::{MlockAllFlags, mlockall};
use thread_priority::{
    NormalThreadSchedulePolicy, RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id,
};

const ON_FAULT: MlockAllFlags = MlockAllFlags::from_bits_retain(nix::libc::MCL_ONFAULT);
const ORDINARY_POLICY: ThreadSchedulePolicy = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Other);

/// Loads and locks the whole program, so that freezing needs no disk. Call it before starting threads.
pub fn lock_memory() -> nix::Result<()> {
    mlockall(MlockAllFlags::MCL_CURRENT)?;
    // Later mappings are mostly stacks that will never be touched.
    mlockall(MlockAllFlags::MCL_FUTURE | ON_FAULT)
}

/// Locks each page once it has been touched.
pub fn lock_touched_memory() -> nix::Result<()> {
    mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::MCL_FUTURE | ON_FAULT)
}

/// Raises the calling thread's priority, and returns what it got. Kernels with real-time group scheduling refuse
/// real-time priority to every container.
pub fn raise_priority() -> &'static str {
    if set_priority(ThreadPriority::Min, ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo)) {
        "real-time"
    } else if set_priority(ThreadPriority::Max, ORDINARY_POLICY) {
        "highest ordinary"
    } else {
        "ordinary"
    }
}

/// Undoes [`raise_priority`], which threads would inherit.
pub fn reset_priority() {
    set_priority(ThreadPriority::Max, ORDINARY_POLICY);
    _ = rustix::process::setpriority_process(None, 0);
}

fn set_priority(priority: ThreadPriority, policy: ThreadSchedulePolicy) -> bool {
    set_thread_priority_and_policy(thread_native_id(), priority, policy).is_ok()
}
