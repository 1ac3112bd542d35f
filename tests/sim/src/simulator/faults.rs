//! Starting and ending the faults of a scenario.

use coroner_core::{Class, PodKind};

use super::{
    machine::Machine,
    network::Network,
    scenario::{Fault, Scenario},
    supervisor::StallScope,
    timeline::Time,
    world::World,
};

/// The faults that are in force.
#[derive(Default)]
pub struct Faults {
    pub api_is_down: bool,
    pub uninstalled: bool,
    pub paused: bool,
    pub stopped_kubelets: Vec<usize>,
    /// No new agent starts on these nodes.
    pub killed_agents: Vec<usize>,
    /// Those that are killed or stall at any time. Only they need to pay for a state file before each heartbeat.
    pub doomed_agents: Vec<usize>,
    pub stalled_agents: Vec<usize>,
    pub hung_agents: Vec<usize>,
    pub killed_replicas: [bool; 2],
    pub stalled_replicas: [bool; 2],
    pub silent_watches: [bool; 2],
    unpowered: Vec<usize>,
}

impl Faults {
    pub fn at(now: Time, scenario: &Scenario) -> (Self, Network) {
        let (mut faults, mut network) = (Self::default(), Network::default());
        for spell in &scenario.spells {
            if let Fault::AgentKill(node)
            | Fault::AgentStall(node)
            | Fault::AgentHang(node)
            | Fault::SupervisorTermination(node)
            | Fault::AgentAndSupervisorKill(node) = spell.fault
            {
                faults.doomed_agents.push(node);
            }
            match &spell.fault {
                _ if !spell.during.contains(&now) => {}
                Fault::PowerLoss(nodes) => faults.unpowered.extend(nodes.clone()),
                Fault::Cut(cut) => network.cuts.push(cut.clone()),
                Fault::Noise(noise) => network.noise = Some(*noise),
                Fault::ApiOutage => faults.api_is_down = true,
                Fault::KubeletStop(node) => faults.stopped_kubelets.push(*node),
                Fault::AgentKill(node) | Fault::SupervisorTermination(node) | Fault::AgentAndSupervisorKill(node) => {
                    faults.killed_agents.push(*node)
                }
                Fault::AgentHang(node) => faults.hung_agents.push(*node),
                Fault::AgentStall(node) => faults.stalled_agents.push(*node),
                Fault::Uninstall => faults.uninstalled = true,
                Fault::ReplicaKill(slot) => faults.killed_replicas[*slot] = true,
                Fault::ReplicaStall(slot) => faults.stalled_replicas[*slot] = true,
                Fault::SilentWatch(slot) => faults.silent_watches[*slot] = true,
                Fault::Pause => faults.paused = true,
                Fault::Rollout(_) | Fault::ClassChange(_) | Fault::NewPod(_) | Fault::ExternalDelete(_) => {}
            }
        }
        (faults, network)
    }
}

impl World {
    /// What a fault does once, as it begins.
    pub(super) fn strike(&mut self, fault: Fault) {
        self.audit.note(self.now(), format_args!("begins: {fault:?}"));
        match fault {
            Fault::AgentKill(node) => self.kill_agent(node),
            Fault::AgentStall(node) => self.stall_agent(node, StallScope::AllButFenceThread),
            Fault::AgentHang(node) => self.stall_agent(node, StallScope::AllThreads),
            Fault::SupervisorTermination(node) => self.terminate_supervisor(node),
            Fault::AgentAndSupervisorKill(node) => self.kill_agent_and_supervisor(node),
            Fault::ExternalDelete(node) if !self.faults.api_is_down => self.delete_pods_externally(node),
            Fault::ReplicaKill(slot) => self.replicas[slot] = None,
            Fault::Rollout(nodes) => nodes.for_each(|node| self.cluster.remove_agent_pod(node)),
            Fault::Uninstall => {
                self.replicas = [None, None];
                (0..self.names.len()).for_each(|node| self.cluster.remove_agent_pod(node));
            }
            Fault::NewPod(node) if self.cluster.objects[node].node.is_some() => {
                self.bind_exclusive_pod(node, PodKind::Other, false);
            }
            Fault::ClassChange(node) => self.cluster.edit(node, |objects| {
                for pod in objects.pods.iter_mut().filter(|_| self.rng.u32(..4) > 0) {
                    pod.class = Some(if pod.class() == Class::Exclusive { "replaceable" } else { "exclusive" }.into());
                }
            }),
            _ => {}
        }
        self.review_faults();
    }

    pub(super) fn review_faults(&mut self) {
        let now = self.now();
        (self.faults, self.network) = Faults::at(now, &self.scenario);
        for (node, machine) in self.machines.iter_mut().enumerate() {
            if self.faults.unpowered.contains(&node) {
                *machine = None;
                self.replicas.iter_mut().for_each(|slot| drop(slot.take_if(|replica| replica.host == node)));
            } else {
                machine.get_or_insert_with(|| Machine::boot(now, &mut self.rng));
            }
        }
        for node in 0..self.names.len() {
            if !self.faults.stalled_agents.contains(&node) && !self.faults.hung_agents.contains(&node) {
                self.resume_agent(node);
            }
        }
    }
}
