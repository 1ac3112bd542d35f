//! The kernel's side of the gate. It outlives the agent, and knows nothing but its timeout.

use std::{collections::BTreeSet, time::Duration};

use coroner_protocol::{Cover, Coverage, Directive, Fence, Moment, PodUid, Transport};

use super::{
    machine::Cgroup,
    timeline::{Clock, Time, millis},
};

/// The latest that a queued packet has been seen to leave.
const QUEUED_FOR: Duration = millis(1_400);

#[derive(Default)]
pub struct Gate {
    /// The pods whose volumes it names.
    pub guarded: BTreeSet<PodUid>,
    shuts_at: Moment,
}

impl Gate {
    /// `lateness` is how long the agent takes to act on its deadline.
    pub fn follow(&mut self, directive: &Directive, cgroups: &[Cgroup], lateness: Duration, now: Moment) {
        let mounted = cgroups.iter().filter(|it| it.has_volume && directive.guards(&it.uid)).map(|it| it.uid.clone());
        match directive.fence(now) {
            _ if directive.is_abandoned() => {}
            Fence::Unknown => {}
            Fence::Shut => self.guarded.extend(mounted),
            Fence::Open if directive.deadline() == Moment::NEVER => self.guarded.clear(),
            Fence::Open => *self = Self { guarded: mounted.collect(), shuts_at: directive.deadline() + lateness },
        }
    }

    pub fn announce(&self, coverage: Coverage) -> Coverage {
        let cover = |pod: &PodUid| (pod.clone(), [(pod.to_string(), Cover::Gate(Transport::Iscsi))].into());
        Coverage { volumes: self.guarded.iter().map(cover).collect(), ..coverage }
    }

    pub fn is_shut(&self, now: Moment) -> bool {
        !self.guarded.is_empty() && now >= self.shuts_at
    }

    /// Whether a write to the pod's volume could still arrive.
    pub fn leaks(&self, pod: &PodUid, clock: &Clock, now: Time) -> bool {
        !self.guarded.contains(pod) || clock.read(now) < self.shuts_at + QUEUED_FOR
    }
}
