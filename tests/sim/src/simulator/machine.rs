//! One machine, and the truth about its pods.

use std::collections::BTreeSet;

use coroner_protocol::{BootId, Guard, Moment, PodCgroup, PodUid};
use fastrand::Rng;

use super::{
    agent::Agent,
    gate::Gate,
    kubelet::Kubelet,
    timeline::{Clock, Time},
};

/// Everything here is lost with the power.
pub struct Machine {
    pub boot: BootId,
    pub booted: Time,
    pub clock: Clock,
    pub kubelet: Kubelet,
    pub cgroups: Vec<Cgroup>,
    pub gate: Gate,
    /// Pods whose volumes were given away while this kernel may hold unwritten pages for them.
    pub stale: Vec<PodUid>,
    pub agent: Option<Agent>,
    pub state_file: Option<Guard>,
    /// When the supervisor will have taken over from an agent that has exited.
    pub takeover_at: Option<Time>,
    /// For the audit only: by when a fence that has stopped must run again.
    pub freeze_deadline: Moment,
    /// When both processes were last killed at once.
    pub crashed: Option<Time>,
    /// Since when there has been no process to keep a deadline that the leader may be counting on.
    pub abandoned: Option<Time>,
}

impl Machine {
    pub fn boot(now: Time, rng: &mut Rng) -> Self {
        Self {
            boot: format!("boot-{:x}", rng.u32(..)).into(),
            booted: now,
            clock: Clock::boot(now, rng),
            kubelet: Kubelet::default(),
            cgroups: Vec::new(),
            gate: Gate::default(),
            stale: Vec::new(),
            agent: None,
            state_file: None,
            takeover_at: None,
            freeze_deadline: Moment::NEVER,
            crashed: None,
            abandoned: None,
        }
    }

    pub fn inventory(&self) -> BTreeSet<PodUid> {
        self.cgroups.iter().filter(|cgroup| cgroup.state != State::Killed).map(|cgroup| cgroup.uid.clone()).collect()
    }

    pub fn runs(&self, pod: &PodUid) -> bool {
        self.cgroups.iter().any(|cgroup| cgroup.uid == *pod && cgroup.state == State::Running)
    }
}

pub struct Cgroup {
    pub uid: PodUid,
    pub host_network: bool,
    pub has_volume: bool,
    pub state: State,
    /// When the kubelet asked the pod to stop.
    pub stopping: Option<Time>,
    pub created_at: Time,
    /// When someone else force-deleted the pod, if it was frozen then.
    pub deleted_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Frozen,
    /// Empty and frozen. If it is thawed, the kubelet runs the pod again.
    Killed,
}

impl PodCgroup for Cgroup {
    fn uid(&self) -> &PodUid {
        &self.uid
    }

    fn is_ours(&self) -> bool {
        false
    }

    fn is_on_host_network(&self) -> bool {
        self.host_network
    }
}
