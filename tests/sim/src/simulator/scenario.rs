//! What a seed stands for: a cluster, and the faults that strike it.

use std::{ops::Range, time::Duration};

use coroner_core::{Delay, PodKind, Settings};
use fastrand::Rng;

use super::{
    network::{Cut, Direction, Noise, Traffic},
    timeline::{Time, draw_millis, secs},
};

/// By now a healthy cluster is almost always armed.
const WARM_UP: Time = secs(12);
/// It gives a freeze delay of 12 s.
pub const NODE_BOUND_DELAY: Duration = secs(20);
pub const FOREVER: Duration = secs(1_000_000);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub nodes: usize,
    pub zones: usize,
    /// With `Some`, each node also has a node-bound pod of this kind and a DaemonSet pod.
    pub(super) node_bound_kind: Option<PodKind>,
    pub(super) plot: Plot,
    pub(super) spells: Vec<Spell>,
}

/// Each plot allows a stronger check than the safety and the settling that all must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plot {
    /// One node of a healthy cluster is lost: its pods must be frozen and released neither late nor early.
    Death {
        node: usize,
        at: Time,
        until: Time,
    },
    /// Only Coroner and the control plane fail: no pod may pause, and no gate may shut.
    OwnFailure,
    Chaos,
}

#[derive(Clone, Debug)]
pub struct Spell {
    pub fault: Fault,
    pub during: Range<Time>,
}

#[derive(Clone, Debug)]
pub enum Fault {
    PowerLoss(Range<usize>),
    Cut(Cut),
    Noise(Noise),
    ApiOutage,
    KubeletStop(usize),
    AgentKill(usize),
    /// All but the thread that keeps the deadline.
    AgentStall(usize),
    /// Every thread. Each agent that starts during the spell hangs too.
    AgentHang(usize),
    /// SIGTERM, and no new agent starts during the spell.
    SupervisorTermination(usize),
    AgentAndSupervisorKill(usize),
    /// The agents' pods are replaced.
    Rollout(Range<usize>),
    /// Installed again when the spell ends.
    Uninstall,
    ReplicaKill(usize),
    ReplicaStall(usize),
    SilentWatch(usize),
    Pause,
    ClassChange(usize),
    NewPod(usize),
    /// Someone else force-deletes exclusive pods.
    ExternalDelete(usize),
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let nodes = match rng.u32(..2000) {
            0 => rng.usize(31..=200),
            1..20 => rng.usize(10..=30),
            20..160 => rng.usize(7..=9),
            160..300 => rng.usize(1..=2),
            300..700 => rng.usize(5..=6),
            _ => rng.usize(3..=4),
        };
        let kinds = [PodKind::Other, PodKind::RecreatedReplica, PodKind::Bare, PodKind::Job];
        let (zones, node_bound_kind) = (rng.usize(1..=4), kinds.get(rng.usize(..10)).copied());
        let mut scenario = Self { nodes, zones, node_bound_kind, plot: Plot::Chaos, spells: Vec::new() };
        match rng.u32(..10) {
            0 | 1 if nodes >= 3 => scenario.plot_death(rng),
            2 | 3 => scenario.plot_own_failure(rng),
            _ => scenario.plot_chaos(rng),
        }
        scenario
    }

    /// The long delays are shortened, so that a run reaches them.
    pub fn settings() -> Settings {
        Settings {
            group_delay: secs(15),
            agentless_after: secs(10),
            node_bound_release_after: Delay::After(NODE_BOUND_DELAY),
            delete_node_after: Delay::After(secs(4)),
            ..Settings::default()
        }
    }

    /// When the last fault that ends has ended, and the last that does not has begun.
    pub(super) fn calm_from(&self) -> Time {
        let last_change = |Spell { during, .. }: &Spell| if during.end < FOREVER { during.end } else { during.start };
        self.spells.iter().map(last_change).max().unwrap_or_default()
    }

    fn add(&mut self, fault: Fault, start: Time, length: Duration) {
        self.spells.push(Spell { fault, during: start..start + length });
    }

    fn plot_death(&mut self, rng: &mut Rng) {
        let (node, at) = (rng.usize(..self.nodes), WARM_UP + draw_millis(rng, 0..10_000));
        let length_range = if rng.u32(..3) == 0 { 1_000..21_000 } else { 21_000..35_000 };
        let length = draw_millis(rng, length_range);
        self.plot = Plot::Death { node, at, until: at + length };
        if rng.u32(..3) == 0 {
            return self.add(Fault::PowerLoss(node..node + 1), at, length);
        }
        self.add(Fault::Cut(Cut::cable(node..node + 1)), at, length);
        if rng.u32(..4) > 0 {
            // At the partition, or around the lease's expiry.
            let offset = if rng.bool() { Duration::ZERO } else { draw_millis(rng, 2_000..5_500).min(length) };
            self.add_agent_fault(node, at + offset, length - offset, rng);
        }
    }

    /// One that is inside the fault model, with or without a kubelet to start a new agent.
    fn add_agent_fault(&mut self, node: usize, start: Time, length: Duration, rng: &mut Rng) {
        let fault = match rng.u32(..8) {
            0..3 => Fault::AgentKill(node),
            3..6 => Fault::AgentHang(node),
            6 => Fault::AgentStall(node),
            _ => Fault::SupervisorTermination(node),
        };
        self.add(fault, start, length);
        if rng.bool() {
            self.add(Fault::KubeletStop(node), start, length);
        }
    }

    fn plot_own_failure(&mut self, rng: &mut Rng) {
        self.plot = Plot::OwnFailure;
        let (node, at) = (rng.usize(..self.nodes), WARM_UP + draw_millis(rng, 0..5_000));
        match rng.u32(..8) {
            0 => return self.add(Fault::Noise(Noise { loss: 0.05, lateness: 0.0 }), at, secs(20)),
            1..5 => self.add_agent_fault(node, at, draw_millis(rng, 0..25_000), rng),
            5 | 6 => {
                // One node learns of the uninstall late, and must outlast its witnesses.
                self.add(Fault::KubeletStop(node), at, secs(rng.u64(0..=1) * 25));
                self.add(Fault::Uninstall, at, draw_millis(rng, 1_000..25_000));
            }
            _ => {}
        }
        for _ in 0..rng.u32(1..=4) {
            let fault = match rng.u32(..6) {
                0 => Fault::ApiOutage,
                1 => Fault::ReplicaKill(rng.usize(..2)),
                2 => Fault::ReplicaStall(rng.usize(..2)),
                3 => Fault::SilentWatch(rng.usize(..2)),
                4 => Fault::Rollout(0..self.nodes),
                _ => Fault::Rollout(self.draw_group(rng)),
            };
            self.add(fault, WARM_UP + draw_millis(rng, 0..12_000), draw_millis(rng, 0..20_000));
        }
    }

    fn plot_chaos(&mut self, rng: &mut Rng) {
        // Faults that meet on one node find more than faults that are spread evenly.
        let victim = rng.usize(..self.nodes);
        for _ in 0..rng.u32(2..=8) {
            let node = if rng.u32(..3) > 0 { victim } else { rng.usize(..self.nodes) };
            let group = if rng.u32(..4) > 0 { node..node + 1 } else { self.draw_group(rng) };
            let fault = match rng.u32(..27) {
                0..3 => Fault::PowerLoss(group),
                3..8 => Fault::Cut(Cut::cable(group)),
                8..11 => Fault::Cut(draw_partial_cut(group, rng)),
                11 | 12 => Fault::Noise(Noise { loss: rng.f32() * 0.4, lateness: rng.f32() * 0.4 }),
                13 => Fault::ApiOutage,
                14 => Fault::KubeletStop(node),
                15 => Fault::AgentKill(node),
                16 => Fault::AgentStall(node),
                17 => Fault::Rollout(group),
                18 => Fault::ReplicaKill(rng.usize(..2)),
                19 => Fault::ReplicaStall(rng.usize(..2)),
                20 => Fault::SilentWatch(rng.usize(..2)),
                21 => Fault::ClassChange(node),
                22 => Fault::NewPod(node),
                23 => Fault::AgentHang(node),
                24 => Fault::ExternalDelete(node),
                25 if rng.bool() => Fault::SupervisorTermination(node),
                25 => Fault::AgentAndSupervisorKill(node),
                _ if rng.bool() => Fault::Pause,
                _ => Fault::Uninstall,
            };
            // Node 0 survives, so that an aggregator has somewhere to run.
            let fatal = matches!(&fault, Fault::PowerLoss(group) if group.start > 0) && rng.u32(..3) == 0;
            let length = if fatal { FOREVER } else { draw_millis(rng, 0..20_000) };
            let (start, is_cut) = (draw_millis(rng, 3_000..28_000), matches!(fault, Fault::Cut(_)));
            self.add(fault, start, length);
            match rng.u32(..6) {
                0 if is_cut => self.add_agent_fault(node, start, length, rng),
                1 if is_cut => {
                    self.add(Fault::ExternalDelete(node), start + draw_millis(rng, 4_000..12_000), Duration::ZERO)
                }
                _ => {}
            }
        }
    }

    fn draw_group(&self, rng: &mut Rng) -> Range<usize> {
        let first = rng.usize(..self.nodes);
        first..rng.usize(first..self.nodes) + 1
    }
}

fn draw_partial_cut(inside: Range<usize>, rng: &mut Rng) -> Cut {
    let direction = [None, Some(Direction::Inward), Some(Direction::Outward)][rng.usize(..3)];
    let only = [&[Traffic::Api][..], &[Traffic::Leader], &[Traffic::Leader, Traffic::Witness], &Traffic::ALL];
    Cut { inside, direction, traffic: only[rng.usize(..only.len())] }
}
