//! Stopping the kernel's own writes, which a freeze does not.
//!
//! The gate drops traffic to the volumes' targets unless a timer in the kernel is running, and the watchdog resets the
//! machine unless it is fed. Both are renewed only within the lease, so both act even if the agent is gone. They have
//! a thread of their own, below the fence's priority, because nftables can make a caller wait.

mod firewall;
mod keeper;
mod machine;
mod netlink;
mod plan;
mod ruleset;
#[cfg(test)]
mod tests;
mod watchdog;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle, Thread},
    time::Duration,
};

use anyhow::Context;
use arc_swap::ArcSwap;
use coroner_link::now;
use coroner_protocol::{Directive, Fence, HostPaths, Moment};
use parking_lot::Mutex;
use thread_priority::{ThreadPriority, set_current_thread_priority};

pub use self::plan::Protection;
use self::{firewall::Firewall, keeper::Keeper, watchdog::Watchdog};
use crate::{
    options::WatchdogOptions,
    state::{State, StateDir},
    volumes::{Layout, Resolver},
};

const SHORTEST_SLEEP: Duration = Duration::from_millis(25);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Shorter than the time for which a supervisor lets an agent send no heartbeat.
const FIRST_LAYOUT_TIMEOUT: Duration = Duration::from_millis(750);

#[derive(Default)]
struct Shared {
    directive: ArcSwap<Directive>,
    host_paths: ArcSwap<HostPaths>,
    layout: ArcSwap<Layout>,
    protection: ArcSwap<Protection>,
    finishing: AtomicBool,
}

pub struct GateKeeper {
    shared: Arc<Shared>,
    thread: Thread,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl GateKeeper {
    pub fn start(state: &State, resolver: Resolver, options: WatchdogOptions, dir: &StateDir) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            directive: ArcSwap::from_pointee(state.guard.directive()),
            host_paths: ArcSwap::from_pointee(state.host_paths.clone()),
            ..Shared::default()
        });
        let (kept, keeper) = (shared.clone(), Keeper::new(Watchdog::new(options, dir.watchdog_marker())));
        let handle = thread::Builder::new().name("gate".into()).spawn(move || keep(keeper, &kept))?;
        let thread = handle.thread().clone();

        let (watched, listed, told, woken) = (shared.clone(), shared.clone(), shared.clone(), thread.clone());
        let is_fenced = move || watched.directive.load().fence(now()) == Fence::Shut;
        resolver.start(
            is_fenced,
            move || listed.host_paths.load_full(),
            move |layout| {
                told.layout.store(layout.into());
                woken.unpark();
            },
        )?;
        // The leader decides from a fenced node's first heartbeat whether its gate may open again.
        let (deadline, is_fenced) = (now() + FIRST_LAYOUT_TIMEOUT, state.guard.directive().fence(now()) == Fence::Shut);
        while is_fenced && shared.protection.load().layout.taken == Moment::BOOT && now() < deadline {
            thread::sleep(SHORTEST_SLEEP);
        }
        Ok(Self { shared, thread, handle: Mutex::new(Some(handle)) })
    }

    /// It has no thread, and so leaves the kernel alone.
    #[cfg(test)]
    pub fn idle() -> Self {
        Self { shared: Arc::default(), thread: thread::current(), handle: Mutex::default() }
    }

    pub fn set_host_paths(&self, host_paths: HostPaths) {
        self.shared.host_paths.store(host_paths.into());
    }

    pub fn direct(&self, directive: Directive) {
        let new = &Arc::new(directive);
        let (old, now) = (&self.shared.directive.swap(new.clone()), now());
        // An ordinary renewal can wait for the next round.
        let outline = |it: &Directive| (it.fence(now), it.is_abandoned(), it.deadline() == Moment::NEVER);
        if outline(new) != outline(old) || new.deadline() < old.deadline() {
            self.thread.unpark();
        }
    }

    pub fn protection(&self) -> Arc<Protection> {
        self.shared.protection.load_full()
    }

    /// Returns once the last directive has been carried out.
    pub fn finish(&self) {
        self.shared.finishing.store(true, Ordering::SeqCst);
        self.thread.unpark();
        if let Some(handle) = self.handle.lock().take() {
            _ = handle.join();
        }
    }
}

/// Removes the gate and stops the watchdog that an agent left behind.
pub fn dismantle(dir: &StateDir) -> anyhow::Result<()> {
    let stopped = Watchdog::new(WatchdogOptions::default(), dir.watchdog_marker()).stop();
    // A kernel that refuses nftables has no gate.
    if let Ok(mut firewall) = Firewall::take_over() {
        firewall.remove().context("cannot remove the gate")?;
    }
    stopped
}

fn keep(mut keeper: Keeper, shared: &Shared) {
    _ = set_current_thread_priority(ThreadPriority::Max);
    loop {
        let finishing = shared.finishing.load(Ordering::SeqCst);
        let directive = shared.directive.load_full();
        shared.protection.store(keeper.keep(&directive, shared.layout.load_full()).into());
        if finishing {
            return;
        }
        // The gate is open for at least half of what is left.
        let left = directive.deadline().since(now());
        thread::park_timeout(if left.is_zero() {
            LONGEST_SLEEP
        } else {
            (left / 4).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
        });
    }
}
