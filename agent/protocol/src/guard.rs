//! Everything that an agent knows about fencing its own node, and what that means for each pod.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    BootId, Coverage, Guidance, Lease, Moment, NodeName, Orders, PodUid, Posture, Promise, Pulse,
    exemptions::Exemptions,
};

/// The state that survives a restart of the agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Guard {
    pub lease: Lease,
    exemptions: Exemptions,
    condemned: BTreeSet<PodUid>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    abandoned: bool,
}

impl Guard {
    pub fn new(node: NodeName, boot: BootId) -> Self {
        Self {
            lease: Lease::new(node, boot),
            exemptions: Exemptions::default(),
            condemned: BTreeSet::new(),
            abandoned: false,
        }
    }

    /// Takes the leader's answer to `pulse`. `has_cgroup` says whether a pod may still have or get processes here.
    pub fn hear_leader(
        &mut self,
        pulse: &Pulse,
        guidance: &Guidance,
        has_cgroup: impl Fn(&PodUid) -> bool,
        now: Moment,
    ) {
        self.lease.leader_promised(pulse, now);
        self.exemptions.retain_pinned(&has_cgroup);
        self.exemptions.learn(&guidance.roster, now);
        if let Some(orders) = &guidance.orders {
            // Orders older than our terms may predate a release.
            if self.is_current(orders) {
                self.condemned.retain(&has_cgroup);
            }
            self.obey(orders, now);
        }
    }

    pub fn hear_witness(&mut self, witness: &NodeName, pulse: &Pulse, promise: Promise, now: Moment) {
        self.lease.witness_promised(witness, pulse, promise, now);
        self.settle_exemptions();
    }

    /// Takes orders, however they arrived.
    pub fn obey(&mut self, orders: &Orders, now: Moment) {
        self.condemned.extend(orders.condemned.iter().cloned());
        // Behind an open fence the pods have run and the kernel has written, so a kill or a reset would save nothing.
        // An annotation outlives its orders, and must not apply to a later expiry.
        if self.is_current(orders) && self.directive().fence(now) != Fence::Open {
            self.condemned.extend(orders.deleted.iter().cloned());
            self.abandoned |= orders.abandoned.as_ref() == Some(self.lease.boot());
        }
        self.lease.adopt(&orders.terms, now);
        // New witnesses do not know what the old ones were told.
        self.settle_exemptions();
    }

    /// Freezes at once every pod that would be frozen later, for an agent that exits while it is armed.
    pub fn forfeit(&mut self) {
        self.lease.forfeit();
        if self.lease.posture() == Posture::Fenced {
            self.exemptions.cancel_freeze_delays();
        }
    }

    /// Returns how many pods the heartbeats name as exempt.
    pub fn count_exemptions(&self) -> usize {
        self.exemptions.count_announced()
    }

    /// What heartbeats must say from now on.
    pub fn coverage(&self) -> Coverage {
        self.exemptions.announcement()
    }

    pub fn directive(&self) -> Directive {
        Directive {
            deadline: self.lease.terms().map(|_| self.lease.deadline()),
            lease: self.lease.terms().map(|terms| terms.lease),
            expiry: self.lease.get_expiry(),
            coverage: self.exemptions.in_force().clone(),
            condemned: self.condemned.clone(),
            abandoned: self.abandoned,
        }
    }

    fn is_current(&self, orders: &Orders) -> bool {
        self.lease.terms().is_none_or(|terms| terms.epoch <= orders.terms.epoch)
    }

    /// A proof may rest on what was frozen at the lapse, so nothing more is spared after it.
    fn settle_exemptions(&mut self) {
        if self.lease.posture() != Posture::Fenced {
            self.exemptions.settle(self.lease.witnessed_up_to());
        }
    }
}

/// What the fence must do from now on, even if the rest of the agent never runs again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directive {
    /// `None` until the agent has terms.
    deadline: Option<Moment>,
    lease: Option<Duration>,
    /// When the lease expires or expired. Freeze delays count from it.
    expiry: Moment,
    coverage: Coverage,
    condemned: BTreeSet<PodUid>,
    abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// The agent has no terms, so it cannot know why a pod is frozen.
    Unknown,
    Open,
    Shut,
}

/// What the fence can find out about a pod without the API server.
pub trait PodCgroup {
    fn uid(&self) -> &PodUid;
    /// It is one of Coroner's own.
    fn is_ours(&self) -> bool;
    fn is_on_host_network(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Leave,
    Thaw,
    Freeze,
    /// Keep it frozen and kill what is in it: a kubelet that has not heard of the release will try to restart it.
    Kill,
}

impl Directive {
    pub fn deadline(&self) -> Moment {
        self.deadline.unwrap_or(Moment::NEVER)
    }

    /// Returns the length of the lease, or `None` until the agent has terms.
    pub fn get_lease(&self) -> Option<Duration> {
        self.lease
    }

    pub fn condemns(&self, pod: &PodUid) -> bool {
        self.condemned.contains(pod)
    }

    pub fn has_condemned(&self) -> bool {
        !self.condemned.is_empty()
    }

    /// Whether a lapse may freeze the pod, and so must stop the writes to its volumes.
    pub fn guards(&self, pod: &PodUid) -> bool {
        self.condemns(pod) || self.coverage.get_freeze_delay(pod).is_some()
    }

    /// Returns the first time after `now` at which a pod must be frozen, or [`Moment::NEVER`].
    pub fn get_next_freeze_time(&self, now: Moment) -> Moment {
        let delayed = self.coverage.freeze_delays.keys().map(|pod| self.get_freeze_time(pod));
        delayed.chain([self.deadline()]).filter(|time| *time > now).min().unwrap_or(Moment::NEVER)
    }

    fn get_freeze_time(&self, pod: &PodUid) -> Moment {
        match self.coverage.get_freeze_delay(pod) {
            Some(delay) if delay.is_zero() => self.deadline(),
            Some(delay) => self.expiry + delay,
            None => Moment::NEVER,
        }
    }

    /// Volumes have moved to other nodes, so what the kernel still holds for them must never be written. It lasts
    /// until the next boot, whatever the terms.
    pub fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    pub fn fence(&self, now: Moment) -> Fence {
        match self.deadline {
            None => Fence::Unknown,
            Some(deadline) if now < deadline => Fence::Open,
            Some(_) => Fence::Shut,
        }
    }

    pub fn treatment(&self, pod: &impl PodCgroup, now: Moment) -> Treatment {
        let uid = pod.uid();
        match self.fence(now) {
            _ if self.condemned.contains(uid) && !pod.is_ours() => Treatment::Kill,
            Fence::Unknown => Treatment::Leave,
            Fence::Open => Treatment::Thaw,
            Fence::Shut if now < self.get_freeze_time(uid) => Treatment::Leave,
            Fence::Shut if self.coverage.pinned.contains(uid) => Treatment::Freeze,
            // An unlisted pod on the host's network may be the network.
            Fence::Shut if pod.is_ours() || pod.is_on_host_network() => Treatment::Leave,
            Fence::Shut => Treatment::Freeze,
        }
    }
}
