//! When the supervisor takes the lease over from an agent that has stalled, and when it gives the lease back.
//!
//! After each pass over the cgroups, the agent's fence thread sends a [`Keepalive`] with the times by which it will
//! send the next. The supervisor kills an agent that misses one, early enough to freeze the pods itself.

use std::time::Duration;

use crate::{Directive, Moment, TIME_TO_FREEZE};

/// How much of [`TIME_TO_FREEZE`] the agent gets. The rest is for the takeover.
pub const AGENT_FREEZE_TIMEOUT: Duration = Duration::from_millis(200);
/// Bounds on the time between two keepalives. The upper one is no longer than the shortest lease, so that a keepalive
/// from before a change of terms is due before the first deadline under the new ones.
const MIN_KEEPALIVE_TIMEOUT: Duration = Duration::from_millis(750);
const MAX_KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(2);
/// A supervisor that wakes later than this was stalled itself, most likely with the whole machine.
const MAX_WAKEUP_LATENCY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Keepalive {
    /// By when the agent must have frozen the next pod. Safety depends on it.
    pub freeze_due: Moment,
    /// By when the agent must show that it still runs and sends heartbeats. Only availability depends on it.
    pub next_due: Moment,
}

impl Keepalive {
    /// For an agent that has no fence thread yet.
    pub fn new_starting(now: Moment) -> Self {
        Self::new_resuming(None, now)
    }

    /// The same, for one that resumes a `lease`. It is due within the margin of [`Directive::may_hand_over`].
    pub fn new_resuming(lease: Option<Duration>, now: Moment) -> Self {
        let timeout = lease.map_or(MAX_KEEPALIVE_TIMEOUT, |lease| MAX_KEEPALIVE_TIMEOUT.min(lease * 2 / 5));
        Self { freeze_due: Moment::NEVER, next_due: now + timeout }
    }

    /// `directive` was issued at `issued_at`, as one is at each heartbeat, and was carried out as of `applied_at`.
    pub fn new(directive: &Directive, issued_at: Moment, applied_at: Moment, now: Moment) -> Self {
        let lease = directive.get_lease();
        let timeout = lease.map_or(MAX_KEEPALIVE_TIMEOUT, |lease| lease / 5);
        // Half a lease is at least two heartbeats, and leaves the supervisor time to renew.
        let heartbeat_due = lease.filter(|_| directive.deadline() != Moment::NEVER).map(|lease| issued_at + lease / 2);
        let keepalive_due = now + timeout.clamp(MIN_KEEPALIVE_TIMEOUT, MAX_KEEPALIVE_TIMEOUT);
        Self {
            freeze_due: directive.get_next_freeze_time(applied_at) + AGENT_FREEZE_TIMEOUT,
            next_due: keepalive_due.min(heartbeat_due.unwrap_or(Moment::NEVER)),
        }
    }
}

/// The supervisor's view of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AgentMonitor {
    latest: Keepalive,
    /// The agent gets one extension after a stall of the supervisor's own.
    extended_until: Option<Moment>,
}

impl AgentMonitor {
    pub fn new(now: Moment) -> Self {
        Self { latest: Keepalive::new_starting(now), extended_until: None }
    }

    pub fn record_keepalive(&mut self, keepalive: Keepalive, now: Moment) {
        self.latest = keepalive;
        self.extended_until.take_if(|_| keepalive.next_due > now);
    }

    /// Returns when to check again, or `None` if the agent has stalled.
    pub fn check_agent(&mut self, now: Moment) -> Option<Moment> {
        let Keepalive { freeze_due, next_due } = self.latest;
        if now.since(next_due) > MAX_WAKEUP_LATENCY {
            self.extended_until.get_or_insert(now + TIME_TO_FREEZE);
        }
        Some(freeze_due.min(self.extended_until.unwrap_or(next_due))).filter(|due| now < *due)
    }
}

impl Directive {
    /// Returns true if no freeze is due so soon that a successor which stalls as it starts would make it late.
    pub fn may_hand_over(&self, now: Moment) -> bool {
        let margin = self.get_lease().map_or(Duration::ZERO, |lease| lease / 2);
        self.get_next_freeze_time(now - TIME_TO_FREEZE) > now + margin
    }
}
