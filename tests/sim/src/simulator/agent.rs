//! The work of the agent, or of a supervisor that has taken over, around the real [`Guard`] and [`Witness`].

use std::{rc::Rc, sync::Arc, time::Duration};

use coroner_protocol::{
    AGENT_FREEZE_TIMEOUT, Guard, Guidance, Heartbeat, Incarnation, Moment, PodUid, Promise, Pulse, Report,
    TIME_TO_FREEZE, Treatment, Unfit, Witness,
};

use super::{
    Sabotage, Violation,
    machine::{Machine, State},
    network::Traffic,
    supervisor::{Role, Stall, StallScope},
    timeline::{draw_millis, secs},
    world::{Message, World},
};

const PROBATION: Duration = secs(60);

/// The process that holds the lock on the state directory.
pub struct Agent {
    pub role: Role,
    pub guard: Guard,
    pub witness: Witness,
    /// Answers come back over connections, which die with the process.
    run: u64,
    pub time_to_freeze: Duration,
    /// When the heartbeat loop last gave the fence a directive.
    pub directed_at: Moment,
    pub stall: Option<Stall>,
}

impl Agent {
    /// Returns true if not even its fence thread runs.
    pub fn is_hung(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.scope == StallScope::AllThreads)
    }
}

/// Where the answer to a heartbeat goes.
#[derive(Clone, Copy)]
pub struct Caller {
    pub node: usize,
    run: u64,
}

pub enum Answer {
    Leader(Arc<Guidance>),
    Witness(usize, Promise),
}

impl World {
    pub(super) fn run_agent(&mut self, node: usize) {
        self.start_agent(node);
        if !self.is_agent_stalled(node) {
            self.read_annotation(node);
            self.stop_agent(node);
            self.run_supervisor(node);
            self.send_heartbeats(node);
        }
        self.run_fence(node);
        self.reset_if_abandoned(node);
    }

    pub(super) fn get_agent(&self, node: usize) -> Option<&Agent> {
        self.machines[node].as_ref()?.agent.as_ref()
    }

    pub(super) fn get_agent_mut(&mut self, node: usize) -> &mut Agent {
        self.get_machine_mut(node).agent.as_mut().expect("a process keeps the lease")
    }

    pub(super) fn is_agent_stalled(&self, node: usize) -> bool {
        self.get_agent(node).is_some_and(|agent| agent.stall.is_some())
    }

    fn reset_if_abandoned(&mut self, node: usize) {
        let is_doomed = |machine: &Machine| {
            let is_abandoned = |agent: &Agent| !agent.is_hung() && agent.guard.directive().is_abandoned();
            !machine.gate.guarded.is_empty() && machine.agent.as_ref().is_some_and(is_abandoned)
        };
        if self.machines[node].as_ref().is_some_and(is_doomed) {
            self.power_cycle(node);
        }
    }

    /// Starts a process from the state file.
    pub(super) fn start_process(&mut self, node: usize, role: Role) {
        let now = self.read_clock(node);
        let machine = self.machines[node].as_mut().expect("the machine has power");
        let fresh = || Guard::new(self.names[node].clone(), machine.boot.clone());
        let mut guard = machine.state_file.clone().unwrap_or_else(fresh);
        guard.lease.restart();
        guard.lease.tick(now);
        let run = self.rng.u64(..);
        let witness = Witness::new(Incarnation(run), now);
        // An agent that takes longer counts as hung.
        let freeze_timeout = if matches!(role, Role::Agent(_)) { AGENT_FREEZE_TIMEOUT } else { TIME_TO_FREEZE };
        let time_to_freeze = draw_millis(&mut self.rng, 0..freeze_timeout.as_millis() as u64);
        machine.agent = Some(Agent { role, guard, witness, run, time_to_freeze, directed_at: now, stall: None });
        machine.abandoned = None;
    }

    /// Returns true if a quorum of witnesses sees the process's connections close.
    pub(super) fn end_process(&mut self, node: usize) -> bool {
        let agent = self.get_machine_mut(node).agent.take().expect("a process keeps the lease");
        let witnesses = agent.guard.lease.terms().map(|terms| terms.witnesses.clone()).unwrap_or_default();
        witnesses.0.iter().filter(|name| self.tell_of_exit(node, World::index_of(name))).count() >= witnesses.quorum()
    }

    /// The fence follows the guard before the state file does.
    pub(super) fn save_guard(&mut self, node: usize) {
        self.run_fence(node);
        let machine = self.get_machine_mut(node);
        machine.state_file = machine.agent.as_ref().map(|agent| agent.guard.clone());
    }

    /// Whether the witness sees the connection close. Noise is left out: here it reorders messages, as TCP cannot.
    fn tell_of_exit(&mut self, node: usize, witness: usize) -> bool {
        let is_clear = self.network.noise.is_none() && self.network.connects(node, witness, Traffic::Witness);
        let agent = self.machines[witness].as_mut().and_then(|machine| machine.agent.as_mut()).filter(|_| is_clear);
        agent.map(|agent| agent.witness.hear_exit(&self.names[node])).is_some()
    }

    pub(super) fn run_fence(&mut self, node: usize) {
        self.audit_volume_stall(node);
        let (now, sabotage) = (self.now(), self.options.sabotage);
        let Some(Machine { agent, cgroups, clock, gate, freeze_deadline, .. }) = &mut self.machines[node] else {
            return;
        };
        let Some(agent) = agent.as_ref().filter(|agent| !agent.is_hung()) else { return };
        if clock.read(now) > std::mem::replace(freeze_deadline, Moment::NEVER) {
            self.audit.fail(Violation::LateFreeze { node });
        }
        let (directive, lagging) = (agent.guard.directive(), clock.read(now) - agent.time_to_freeze);
        gate.follow(&directive, cgroups, agent.time_to_freeze, clock.read(now));
        let skips_freeze = |pod: &PodUid| match sabotage {
            Some(Sabotage::FreezeDelayNeverEnds) => agent.guard.coverage().freeze_delays.contains_key(pod),
            _ => sabotage == Some(Sabotage::NoFreeze),
        };
        let mut frozen = Vec::new();
        for cgroup in cgroups {
            let state = match directive.treatment(cgroup, lagging) {
                Treatment::Thaw => State::Running,
                Treatment::Kill => State::Killed,
                Treatment::Freeze if !skips_freeze(&cgroup.uid) => State::Frozen,
                Treatment::Freeze | Treatment::Leave => cgroup.state,
            };
            if std::mem::replace(&mut cgroup.state, state) != state {
                self.audit.pod_changed(now, node, cgroup);
                frozen.extend((state == State::Frozen).then(|| cgroup.uid.clone()));
            }
        }
        frozen.iter().for_each(|pod| self.audit_freeze(node, pod));
    }

    pub(super) fn witness_hears(&mut self, node: usize, caller: Caller, heartbeat: Heartbeat) {
        let now = self.now();
        let Some(Machine { agent: Some(agent), clock, .. }) = &mut self.machines[node] else { return };
        let pulse = heartbeat.pulse.clone();
        let answer = Answer::Witness(node, agent.witness.hear(heartbeat, clock.read(now)));
        self.send(node, caller.node, Traffic::Witness, Message::Answer { caller, pulse, answer });
    }

    pub(super) fn agent_hears(&mut self, caller: Caller, pulse: &Pulse, answer: Answer) {
        let now = self.now();
        let Some(Machine { agent: Some(agent), cgroups, clock, .. }) = &mut self.machines[caller.node] else { return };
        match answer {
            _ if agent.run != caller.run => {}
            Answer::Witness(from, promise) => {
                agent.guard.hear_witness(&self.names[from], pulse, promise, clock.read(now));
            }
            Answer::Leader(mut guidance) => {
                if self.options.sabotage == Some(Sabotage::NoReset) {
                    Arc::make_mut(&mut guidance).orders.iter_mut().for_each(|orders| orders.abandoned = None);
                }
                if self.options.sabotage == Some(Sabotage::NoFreezeDelay) {
                    Arc::make_mut(&mut Arc::make_mut(&mut guidance).roster).freeze_delays.clear();
                }
                let has_cgroup = |pod: &PodUid| cgroups.iter().any(|cgroup| cgroup.uid == *pod);
                agent.guard.hear_leader(pulse, &guidance, has_cgroup, clock.read(now));
                let terms = guidance.orders.as_ref().map(|orders| &orders.terms);
                self.excuse_races(caller.node, |clock, _, time| {
                    terms.is_some_and(|it| it.stamp <= clock.read(time) && pulse.sent < clock.read(time) + it.lease)
                });
            }
        }
    }

    /// An agent that hangs is restarted after a backoff, and its successor hangs as it starts.
    fn start_agent(&mut self, node: usize) {
        let is_running = self.get_agent(node).is_some_and(|agent| matches!(agent.role, Role::Agent(_)));
        let is_blocked = self.faults.killed_agents.contains(&node) || self.faults.stopped_kubelets.contains(&node);
        let machine = self.machines[node].as_ref().filter(|_| !is_running && !is_blocked);
        let Some(pod) = machine.and_then(|machine| machine.kubelet.agent_pod.clone()) else { return };
        let is_handover = self.get_agent(node).is_some();
        let will_hang = self.faults.hung_agents.contains(&node);
        if (!will_hang || self.rng.bool()) && self.request_lock(node) {
            self.start_process(node, Role::Agent(pod));
            if will_hang {
                self.hang_starting_agent(node);
                // With no predecessor, nothing has kept the lease, and no margin was left for a hang.
                if !is_handover {
                    self.get_machine_mut(node).freeze_deadline = Moment::NEVER;
                }
            }
        }
    }

    /// The supervisor cannot read the pod's volumes, and so gets no annotation.
    fn read_annotation(&mut self, node: usize) {
        let (now, objects) = (self.now(), &self.cluster.objects[node]);
        let is_synced = self.reaches_api(node) && !self.faults.stopped_kubelets.contains(&node);
        if let Some((orders, view)) = objects.annotation.as_ref().filter(|_| is_synced)
            && let Some(Machine { agent: Some(agent), clock, .. }) = &mut self.machines[node]
            && matches!(&agent.role, Role::Agent(pod) if objects.agent_pod() == Some(pod))
        {
            agent.guard.obey(orders, clock.read(now));
            let view = Rc::clone(view);
            self.excuse_races(node, |_, pod, time| view.misses_deletion(pod, time));
        }
    }

    /// SIGTERM comes when the kubelet learns that the agent's pod has gone. The agent leaves the lease to its supervisor.
    fn stop_agent(&mut self, node: usize) {
        let Some(Machine { agent: Some(agent), kubelet, .. }) = &self.machines[node] else { return };
        if matches!(&agent.role, Role::Agent(pod) if kubelet.agent_pod.as_ref() != Some(pod)) {
            self.save_guard(node);
            self.kill_agent(node);
        }
    }

    pub(super) fn send_heartbeats(&mut self, node: usize) {
        let time = self.now();
        let Some(machine) = self.machines[node].as_mut().filter(|machine| machine.agent.is_some()) else { return };
        let (now, inventory) = (machine.clock.read(time), Some(machine.inventory()));
        self.run_fence(node);
        let machine = self.machines[node].as_mut().expect("it is running an agent");
        let Some(Agent { guard, witness, run, directed_at, .. }) = &mut machine.agent else { return };
        *directed_at = now;
        witness.tick(now);
        guard.lease.tick(now);
        if self.faults.doomed_agents.contains(&node) {
            machine.state_file = Some(guard.clone());
        }

        let unfit = machine.crashed.filter(|crashed| time < *crashed + PROBATION).map(|_| Unfit::RecentCrash);
        let report = Arc::new(Report {
            inventory,
            coverage: machine.gate.announce(guard.coverage()),
            unfit,
            ..Report::default()
        });
        let heartbeat = |witness| Heartbeat { pulse: guard.lease.pulse(witness, now), report: Arc::clone(&report) };
        let caller = Caller { node, run: *run };
        let witnesses = guard.lease.terms().into_iter().flat_map(|terms| &terms.witnesses.0);
        let to_witnesses: Vec<_> = witnesses.map(|name| (World::index_of(name), heartbeat(Some(name)))).collect();
        let to_replicas = heartbeat(None);

        for (witness, heartbeat) in to_witnesses {
            self.send(node, witness, Traffic::Witness, Message::ToWitness { witness, caller, heartbeat });
        }
        for slot in 0..self.replicas.len() {
            if let Some(host) = self.replicas[slot].as_ref().map(|replica| replica.host) {
                self.send(
                    node,
                    host,
                    Traffic::Leader,
                    Message::ToReplica { slot, caller, heartbeat: to_replicas.clone() },
                );
            }
        }
    }
}
