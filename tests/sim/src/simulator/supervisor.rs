//! The supervisor's program, around the real [`AgentMonitor`]: takeover, handover and exit.
//!
//! Keepalives are simulated only while the agent stalls, since they have no effect before.

use std::time::Duration;

use coroner_protocol::{AGENT_FREEZE_TIMEOUT, AgentMonitor, Keepalive, Moment, PodUid, Posture, TIME_TO_FREEZE};

use super::{
    Sabotage,
    machine::Machine,
    timeline::{Time, draw_millis, millis, secs},
    world::{Message, World},
};

const LINGER: Duration = secs(3);
/// Both are shorter than in the product, so that a run reaches them.
const SUCCESSOR_TIMEOUT: Duration = secs(10);
const GOODBYE_TIMEOUT: Duration = secs(10);
/// The part of [`TIME_TO_FREEZE`] that the agent does not get, less an allowance for clock drift.
const MAX_TAKEOVER_TIME: Duration = TIME_TO_FREEZE.saturating_sub(AGENT_FREEZE_TIMEOUT).saturating_sub(millis(20));

/// Which process keeps the lease.
#[derive(PartialEq, Eq)]
pub enum Role {
    Agent(PodUid),
    Supervisor { started_at: Time, goodbye_at: Option<Time>, terminated_at: Option<Time> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StallScope {
    AllButFenceThread,
    AllThreads,
}

pub struct Stall {
    pub scope: StallScope,
    monitor: AgentMonitor,
}

impl World {
    /// SIGKILL, which the supervisor survives.
    pub(super) fn kill_agent(&mut self, node: usize) {
        if self.get_agent(node).is_some_and(|agent| matches!(agent.role, Role::Agent(_))) {
            self.stop_fence(node);
            self.end_process(node);
            if self.options.sabotage != Some(Sabotage::NoTakeover) {
                let delay = draw_millis(&mut self.rng, 0..MAX_TAKEOVER_TIME.as_millis() as u64);
                self.get_machine_mut(node).takeover_at = Some(self.now() + delay);
                self.later(delay, Message::Takeover(node));
            }
        }
    }

    pub(super) fn stall_agent(&mut self, node: usize, scope: StallScope) {
        if self.get_agent(node).is_none_or(|agent| !matches!(agent.role, Role::Agent(_)) || agent.is_hung()) {
            return;
        }
        if scope == StallScope::AllThreads {
            self.stop_fence(node);
        }
        let (keepalive, now) = (self.build_keepalive(node), self.read_clock(node));
        let mut monitor = AgentMonitor::new(now);
        monitor.record_keepalive(keepalive, now);
        self.start_stall(node, Stall { scope, monitor });
    }

    /// The agent has the lock, and hangs before its fence thread sends a keepalive.
    pub(super) fn hang_starting_agent(&mut self, node: usize) {
        self.stop_fence(node);
        let (now, lease) = (self.read_clock(node), self.get_agent_mut(node).guard.directive().get_lease());
        let mut monitor = AgentMonitor::new(now);
        monitor.record_keepalive(Keepalive::new_resuming(lease, now), now);
        self.start_stall(node, Stall { scope: StallScope::AllThreads, monitor });
    }

    /// Ends the stall of an agent that the supervisor has not killed.
    pub(super) fn resume_agent(&mut self, node: usize) {
        let agent = self.machines[node].as_mut().and_then(|machine| machine.agent.as_mut());
        if agent.and_then(|agent| agent.stall.take()).is_some() {
            self.run_fence(node);
        }
    }

    pub(super) fn check_keepalive(&mut self, node: usize) {
        let Some(scope) = self.get_agent(node).and_then(|agent| Some(agent.stall.as_ref()?.scope)) else { return };
        self.run_fence(node);
        let keepalive = (scope == StallScope::AllButFenceThread).then(|| self.build_keepalive(node));
        let now = self.read_clock(node);
        let monitor = &mut self.get_agent_mut(node).stall.as_mut().expect("the agent is stalled").monitor;
        keepalive.into_iter().for_each(|keepalive| monitor.record_keepalive(keepalive, now));
        match monitor.check_agent(now) {
            // Clocks advance in whole milliseconds of true time.
            Some(due) => self.later(due.since(now).max(millis(1)), Message::KeepaliveDue(node)),
            None => self.kill_agent(node),
        }
    }

    pub(super) fn take_over(&mut self, node: usize) {
        let now = self.now();
        if self.machines[node].as_mut().and_then(|machine| machine.takeover_at.take_if(|at| *at <= now)).is_some() {
            self.start_supervisor(node);
            self.send_heartbeats(node);
            self.run_fence(node);
        }
    }

    /// SIGTERM. The supervisor takes over first, if the agent runs.
    pub(super) fn terminate_supervisor(&mut self, node: usize) {
        let now = self.now();
        self.kill_agent(node);
        if self.machines[node].as_mut().and_then(|machine| machine.takeover_at.take()).is_some() {
            self.start_supervisor(node);
        }
        let agent = self.machines[node].as_mut().and_then(|machine| machine.agent.as_mut());
        if let Some(Role::Supervisor { terminated_at, .. }) = agent.map(|agent| &mut agent.role) {
            terminated_at.get_or_insert(now);
        }
    }

    /// Outside the fault model, unless a quorum of witnesses sees the connections close.
    pub(super) fn kill_agent_and_supervisor(&mut self, node: usize) {
        self.run_fence(node);
        let (now, has_process) = (self.now(), self.get_agent(node).is_some());
        let is_exit_seen = has_process && self.end_process(node);
        if let Some(machine) = self.machines[node].as_mut()
            && (machine.takeover_at.take().is_some() || has_process)
        {
            (machine.crashed, machine.abandoned) = (Some(now), (!is_exit_seen).then_some(now));
            machine.freeze_deadline = Moment::NEVER;
        }
    }

    /// Returns true if a new agent may have the lock, which a supervisor then gives up.
    pub(super) fn request_lock(&mut self, node: usize) -> bool {
        let Some(Machine { agent, clock, takeover_at, .. }) = &self.machines[node] else { return false };
        let Some(agent) = agent else { return takeover_at.is_none() };
        let may_hand_over = matches!(agent.role, Role::Supervisor { .. })
            && (self.options.sabotage == Some(Sabotage::UnconditionalHandover)
                || agent.guard.directive().may_hand_over(clock.read(self.now())));
        if may_hand_over {
            self.save_guard(node);
            self.end_process(node);
        }
        may_hand_over
    }

    /// Says goodbye when no successor comes or on SIGTERM, and exits once unarmed. After SIGTERM it also exits once
    /// fenced, or at the goodbye's timeout.
    pub(super) fn run_supervisor(&mut self, node: usize) {
        let (now, sabotage) = (self.now(), self.options.sabotage);
        let Some(Machine { agent: Some(agent), clock, .. }) = &mut self.machines[node] else { return };
        let Role::Supervisor { started_at, goodbye_at, terminated_at } = &mut agent.role else { return };
        let is_armed = agent.guard.lease.posture() != Posture::Unarmed;
        if goodbye_at.is_none() && (!is_armed || terminated_at.is_some() || now >= *started_at + SUCCESSOR_TIMEOUT) {
            *goodbye_at = Some(now);
            agent.guard.lease.leave(clock.read(now));
            if sabotage != Some(Sabotage::NoStandingPromise) {
                agent.witness.leave();
            }
        }
        let is_done = !is_armed || (terminated_at.is_some() && agent.guard.lease.posture() == Posture::Fenced);
        let has_lingered = goodbye_at.is_some_and(|since| now >= since + LINGER);
        if (is_done && has_lingered) || terminated_at.is_some_and(|since| now >= since + GOODBYE_TIMEOUT) {
            if sabotage != Some(Sabotage::NoForfeit) {
                agent.guard.forfeit();
            }
            self.save_guard(node);
            self.end_process(node);
            self.get_machine_mut(node).abandoned = is_armed.then_some(now);
        }
    }

    fn start_supervisor(&mut self, node: usize) {
        self.audit.count_takeover(self.now(), node);
        self.start_process(node, Role::Supervisor { started_at: self.now(), goodbye_at: None, terminated_at: None });
        self.run_fence(node);
    }

    fn start_stall(&mut self, node: usize, stall: Stall) {
        self.get_agent_mut(node).stall = Some(stall);
        if self.options.sabotage != Some(Sabotage::KeepalivesIgnored) {
            self.check_keepalive(node);
        }
    }

    /// Runs the fence for the last time in this process, and records by when another must run it.
    fn stop_fence(&mut self, node: usize) {
        self.run_fence(node);
        let now = self.read_clock(node);
        let Some(Machine { agent: Some(agent), freeze_deadline, .. }) = &mut self.machines[node] else { return };
        if !agent.is_hung() {
            *freeze_deadline =
                agent.guard.directive().get_next_freeze_time(now - agent.time_to_freeze) + TIME_TO_FREEZE;
        }
    }

    fn build_keepalive(&self, node: usize) -> Keepalive {
        let (agent, now) = (self.get_agent(node).expect("an agent runs"), self.read_clock(node));
        let keepalive = Keepalive::new(&agent.guard.directive(), agent.directed_at, now - agent.time_to_freeze, now);
        match self.options.sabotage {
            Some(Sabotage::NoFreezeDue) => Keepalive { freeze_due: Moment::NEVER, ..keepalive },
            Some(Sabotage::NoHeartbeatDue) => Keepalive::new(&agent.guard.directive(), now, now, now),
            _ => keepalive,
        }
    }
}
