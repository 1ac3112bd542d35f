//! The promises, checked against what really happens on the machines.

use std::{fmt, ops::AddAssign, time::Duration};

use coroner_core::{Inquest, Phase, Readiness, Reason};
use coroner_protocol::{PodUid, Posture};

use super::{
    cluster::{Objects, Write},
    kubelet::RENEWAL_PERIOD,
    machine::{Cgroup, Machine, State},
    network::Traffic,
    outage_audit::FAILOVER,
    pass::PassId,
    scenario::{Fault, Plot, Scenario, Spell},
    supervisor::Role,
    timeline::{Time, secs},
    world::World,
};

/// From the end of the last fault.
const TIME_TO_SETTLE: Duration = secs(120);
/// How long an undisturbed leader may take to disarm a node whose agent and supervisor have died.
const TIME_TO_NOTICE: Duration = secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Violation {
    #[error("never twice: exclusive pod {pod} ran on node {node} after its release")]
    Twice { node: usize, pod: PodUid },
    #[error("never twice: node {node} could write to the volume of pod {pod} after its release")]
    StaleWrite { node: usize, pod: PodUid },
    #[error("never twice: node {node} froze a pod later than its deadline allows")]
    LateFreeze { node: usize },
    #[error("never twice: pod {pod} was deleted while frozen on node {node}, and a later order thawed it")]
    DeletedPodThawed { node: usize, pod: PodUid },
    #[error("never twice: exclusive pod {pod} was marked not Ready while it ran on node {node}")]
    NotReadyWhileRunning { node: usize, pod: PodUid },
    #[error("no worse than stock: node-bound pod {pod} was released from node {node} within its delay")]
    EarlyRelease { node: usize, pod: PodUid },
    #[error("no worse than stock: pod {pod} was frozen on node {node} within its freeze delay")]
    EarlyFreeze { node: usize, pod: PodUid },
    #[error("no worse than stock: DaemonSet pod {pod} was released from node {node} while a workload remained")]
    DaemonReleased { node: usize, pod: PodUid },
    #[error("no worse than stock: pod {pod} stayed not Ready after node {node} returned")]
    ReadinessNotRestored { node: usize, pod: PodUid },
    #[error("our own failure does nothing: the gate shut on node {node}")]
    VolumeStalled { node: usize },
    #[error("never the living: node {node} was taken for dead although {sign}")]
    Living { node: usize, sign: &'static str },
    #[error("our own failure does nothing: pod {pod} was paused on node {node}")]
    Paused { node: usize, pod: PodUid },
    #[error("the dead are cleared, fast: node {node} still had pods or volumes to clear after {limit:?}")]
    Slow { node: usize, limit: Duration },
    #[error("the dead are cleared and the living left in service: node {node} is stuck as {phase}: {reason}")]
    Stuck { node: usize, phase: Phase, reason: Reason },
}

/// What runs went through, to show that they were not idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub runs: u64,
    pub simulated: Duration,
    pub largest_cluster: usize,
    pub pods_frozen: u64,
    pub exclusive_pods_released: u64,
    /// Releases of a running pod on a node that had lost both its agent and its supervisor.
    pub outside_fault_model: u64,
    /// Releases from a machine that was still running, of a pod with a mounted volume.
    pub volumes_moved: u64,
    /// Volumes that `DetachVolumes` freed.
    pub volumes_detached: u64,
    pub takeovers: u64,
    pub node_bound_pods_released: u64,
    pub pods_marked_not_ready: u64,
    /// By someone other than Coroner.
    pub frozen_pods_deleted: u64,
    /// Those of them that the guarantee does not cover, such as one that an order in flight thawed.
    pub deletions_excused: u64,
    pub nodes_deleted: u64,
    pub slowest_failover: Duration,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.simulated += other.simulated;
        self.largest_cluster = self.largest_cluster.max(other.largest_cluster);
        self.pods_frozen += other.pods_frozen;
        self.exclusive_pods_released += other.exclusive_pods_released;
        self.outside_fault_model += other.outside_fault_model;
        self.volumes_moved += other.volumes_moved;
        self.volumes_detached += other.volumes_detached;
        self.takeovers += other.takeovers;
        self.node_bound_pods_released += other.node_bound_pods_released;
        self.pods_marked_not_ready += other.pods_marked_not_ready;
        self.frozen_pods_deleted += other.frozen_pods_deleted;
        self.deletions_excused += other.deletions_excused;
        self.nodes_deleted += other.nodes_deleted;
        self.slowest_failover = self.slowest_failover.max(other.slowest_failover);
    }
}

pub struct Audit {
    /// When each kubelet last renewed its Lease.
    pub renewed: Vec<Time>,
    /// Exclusive pods that have been replaced.
    replaced: Vec<(usize, PodUid)>,
    /// Replaceable pods that the leader has decided to release. Their volumes move with no fence.
    pub released_without_fence: Vec<PodUid>,
    /// The time allowed for the death in the plot, until its movable pods are gone.
    pub failover_limit: Duration,
    pub has_failed_over: bool,
    plot: Plot,
    trace: bool,
    pub tally: Tally,
    violation: Option<Violation>,
}

impl Audit {
    pub fn new(scenario: &Scenario, trace: bool) -> Self {
        let audit = Self {
            renewed: vec![Time::ZERO; scenario.nodes],
            replaced: Vec::new(),
            released_without_fence: Vec::new(),
            failover_limit: FAILOVER,
            has_failed_over: false,
            plot: scenario.plot,
            trace,
            tally: Tally { runs: 1, largest_cluster: scenario.nodes, ..Tally::default() },
            violation: None,
        };
        audit.note(Time::ZERO, format_args!("{scenario:?}"));
        audit
    }

    pub fn note(&self, now: Time, what: fmt::Arguments<'_>) {
        if self.trace {
            println!("{:8.3} {what}", now.as_secs_f64());
        }
    }

    pub fn pod_changed(&mut self, now: Time, node: usize, cgroup: &Cgroup) {
        let (pod, state) = (&cgroup.uid, cgroup.state);
        self.note(now, format_args!("node {node}: pod {pod} is {state:?}"));
        self.tally.pods_frozen += u64::from(state == State::Frozen);
        if self.plot == Plot::OwnFailure {
            self.fail(Violation::Paused { node, pod: pod.clone() });
        }
        if state == State::Running && cgroup.deleted_at.is_some() {
            self.fail(Violation::DeletedPodThawed { node, pod: pod.clone() });
        }
    }

    pub fn count_takeover(&mut self, now: Time, node: usize) {
        self.note(now, format_args!("node {node}: the supervisor takes over"));
        self.tally.takeovers += 1;
    }

    pub fn check(&mut self) -> Result<(), Violation> {
        self.violation.take().map_or(Ok(()), Err)
    }

    pub fn close(mut self, now: Time) -> Result<Tally, Violation> {
        self.check().map(|()| Tally { simulated: now, ..self.tally })
    }

    pub fn fail(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }
}

impl World {
    pub(super) fn audit_node(&mut self, node: usize) {
        let runs = |pod| self.machines[node].as_ref().is_some_and(|machine| machine.runs(pod));
        if let Some((_, pod)) = self.audit.replaced.iter().find(|(home, pod)| *home == node && runs(pod)) {
            self.audit.fail(Violation::Twice { node, pod: pod.clone() });
        }
        self.audit_gate(node);
        self.audit_outage(node);
    }

    pub(super) fn audit_volume_stall(&mut self, node: usize) {
        let is_shut = |machine: &Machine| machine.gate.is_shut(machine.clock.read(self.now()));
        if self.scenario.plot == Plot::OwnFailure && self.machines[node].as_ref().is_some_and(is_shut) {
            self.audit.fail(Violation::VolumeStalled { node });
        }
    }

    /// From now on another node may attach `volume`, so the gate must stay shut if this kernel has it mounted.
    pub(super) fn audit_detachment(&mut self, node: usize, volume: &str) {
        let pod = PodUid::from(volume);
        let is_mounted = |machine: &&mut Machine| machine.cgroups.iter().any(|cgroup| cgroup.uid == pod);
        if let Some(machine) = self.machines[node].as_mut().filter(is_mounted)
            && !self.audit.released_without_fence.contains(&pod)
        {
            machine.stale.push(pod);
            self.audit_gate(node);
        }
    }

    /// The gate is given no excuse: it must hold even if both processes die.
    fn audit_gate(&mut self, node: usize) {
        let Some(Machine { stale, gate, clock, .. }) = &self.machines[node] else { return };
        if let Some(pod) = stale.iter().find(|pod| gate.leaks(pod, clock, self.now())) {
            self.audit.fail(Violation::StaleWrite { node, pod: pod.clone() });
        }
    }

    pub(super) fn audit_write(&mut self, node: usize, write: &Write) {
        self.audit.note(self.now(), format_args!("node {node}: {write:?}"));
        match write {
            Write::DeleteNode { .. } => self.audit.tally.nodes_deleted += 1,
            Write::DetachVolumes { kubelet_status_version, volumes }
                if *kubelet_status_version == self.cluster.objects[node].kubelet_status_version =>
            {
                self.audit.tally.volumes_detached += volumes.len() as u64;
                volumes.iter().for_each(|volume| self.audit_detachment(node, volume));
            }
            Write::ForceDelete { pod, exclusive: true } if self.cluster.objects[node].pod(pod).is_some() => {
                self.run_fence(node);
                self.audit.tally.exclusive_pods_released += 1;
                let is_mounted = |it: &&mut Machine| it.cgroups.iter().any(|it| it.uid == *pod && it.has_volume);
                if let Some(machine) = self.machines[node].as_mut().filter(is_mounted) {
                    machine.stale.push(pod.clone());
                    self.audit.tally.volumes_moved += 1;
                    self.audit_gate(node);
                }
                if self.machines[node].as_ref().is_some_and(|it| it.runs(pod) && self.is_outside_fault_model(it, pod)) {
                    self.audit.tally.outside_fault_model += 1;
                } else {
                    self.audit.replaced.push((node, pod.clone()));
                    self.audit_node(node);
                }
            }
            _ => {}
        }
    }

    /// `heard` is when the acting leader last had a heartbeat from the node.
    pub(super) fn audit_presumed_death(&mut self, id: PassId, read: Time, inquest: &Inquest, heard: Option<Time>) {
        let (node, now, lease) = (id.node, self.now(), self.settings.lease);
        let renewed = self.audit.renewed[node];
        let was_cut = |Spell { fault, during }: &Spell| {
            matches!(fault, Fault::Cut(cut) if cut.traffic.contains(&Traffic::Probe))
                && during.start <= now
                && during.end >= id.began
        };
        let was_up = self.machines[node].as_ref().is_some_and(|machine| machine.booted < id.began);
        let mut hearings = inquest.depositions.values().filter_map(|deposition| deposition.testimony.hearing.as_ref());
        let is_confirmed = self.cluster.objects[node].spec.confirmed_dead.is_some();
        let sign = if heard.is_some_and(|heard| now < heard + lease) {
            "the leader heard its agent"
        } else if hearings.any(|hearing| hearing.ago < lease) {
            "a witness heard its agent"
        } else if (renewed..renewed + RENEWAL_PERIOD).contains(&read) && inquest.renewal.is_some() {
            "its kubelet had missed no renewal"
        } else if was_up && !is_confirmed && !self.scenario.spells.iter().any(was_cut) {
            "it would have answered a probe"
        } else {
            return;
        };
        self.audit.fail(Violation::Living { node, sign });
    }

    pub(super) fn has_settled(&mut self) -> bool {
        let mut stuck = None;
        for node in 0..self.names.len() {
            let objects = &self.cluster.objects[node];
            let is_settled = match &self.machines[node] {
                Some(machine) => self.is_in_service(machine, objects),
                None => objects.status.phase == Phase::Removed && objects.node.is_none() && objects.pods.is_empty(),
            };
            stuck = stuck.or((!is_settled).then_some(node));
            self.run_operator(node);
        }
        if let Some(node) = stuck.filter(|_| self.now() > self.scenario.calm_from() + TIME_TO_SETTLE) {
            let status = &self.cluster.objects[node].status;
            self.audit.fail(Violation::Stuck { node, phase: status.phase, reason: status.why.reason.clone() });
        }
        stuck.is_none()
    }

    fn is_in_service(&self, machine: &Machine, objects: &Objects) -> bool {
        let Some(agent) = machine.agent.as_ref().filter(|agent| matches!(agent.role, Role::Agent(_))) else {
            return false;
        };
        let is_as_armed_as_possible = match objects.status.why.reason {
            Reason::Healthy => agent.guard.lease.posture() == Posture::Armed,
            Reason::TooFewNodes { .. } => self.machines.iter().flatten().count() < 3,
            Reason::RecentCrash => machine.crashed.is_some(),
            _ => false,
        };
        is_as_armed_as_possible
            && objects.status.incident.is_none()
            && objects.pods.iter().all(|pod| pod.readiness != Readiness::Withdrawn)
            && objects.node.as_ref().is_some_and(|node| node.profile.taints.is_empty())
            && machine.cgroups.iter().all(|cgroup| cgroup.state == State::Running)
    }

    /// Both processes ended armed and unseen by the witnesses, and another fault kept the leader from finding the
    /// machine alive. A supervisor that was terminated, and not killed, still answers for the pods that existed then.
    pub(super) fn is_outside_fault_model(&self, machine: &Machine, pod: &PodUid) -> bool {
        let Some(died) = machine.abandoned else { return false };
        if machine.crashed != Some(died) {
            return machine.cgroups.iter().any(|cgroup| cgroup.uid == *pod && cgroup.created_at > died);
        }
        let disturbs = |Spell { fault, during }: &&Spell| {
            !matches!(fault, Fault::ClassChange(_) | Fault::NewPod(_) | Fault::ExternalDelete(_))
                && during.start < died + TIME_TO_NOTICE
                && during.end + TIME_TO_NOTICE > died
        };
        let is_the_kill =
            |spell: &Spell| spell.during.start == died && matches!(spell.fault, Fault::AgentAndSupervisorKill(_));
        self.scenario.spells.iter().filter(disturbs).any(|spell| !is_the_kill(spell))
    }
}
