//! Agent kills and hangs, the supervisor's takeover from the state file, and the exit of the last process.

use std::sync::Arc;

use coroner_protocol::{AgentMonitor, Guard, Keepalive, Moment};

use super::{
    Fault, Mutant,
    node::Message,
    state::{Stage, State},
};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Supervisor {
    /// The guard in the state file. It is tracked only while a takeover can still happen, to keep the states few.
    saved_guard: Option<Arc<Guard>>,
    /// `Some` while the agent hangs.
    monitor: Option<AgentMonitor>,
    has_taken_over: bool,
}

impl State {
    /// The guard is saved before each heartbeat, so the state file lacks the responses to the latest one.
    pub fn save_guard(&mut self) {
        let may_fail = self.faults_left.iter().any(|fault| matches!(fault, Fault::AgentKill | Fault::AgentHang));
        self.supervisor.saved_guard = self.guard.clone().filter(|_| may_fail);
    }

    /// The witnesses do not see the connections close, which is the worst case.
    pub fn kill_agent(&mut self, stage: &Stage) -> Option<()> {
        self.guard.take().filter(|_| !self.supervisor.has_taken_over)?;
        if !stage.has(Mutant::NoTakeover) {
            self.take_over(stage);
        }
        Some(())
    }

    pub fn hang_agent(&mut self, stage: &Stage) -> Option<()> {
        let (now, guard) = (self.now(), self.guard.take().filter(|_| !self.supervisor.has_taken_over)?);
        let mut monitor = AgentMonitor::new(now);
        monitor.record_keepalive(Keepalive::new(&guard.directive(), now, now, now), now);
        self.supervisor.monitor = (!stage.has(Mutant::KeepalivesIgnored)).then_some(monitor);
        Some(())
    }

    /// Runs each check of the monitor from `previous_tick` until now.
    pub fn run_monitor(&mut self, stage: &Stage, previous_tick: Moment) {
        let (now, mut wakeup) = (self.now(), previous_tick);
        let Some(monitor) = &mut self.supervisor.monitor else { return };
        while let Some(due) = monitor.check_agent(wakeup) {
            if due > now {
                return;
            }
            wakeup = due;
        }
        self.take_over(stage);
    }

    /// A new agent gets the guard from its predecessor or from the supervisor, which saves it first.
    pub fn restart_agent(&mut self, stage: &Stage) -> Option<()> {
        let guard = self.guard.take()?;
        let was_supervisor = std::mem::take(&mut self.supervisor.has_taken_over);
        (!was_supervisor || guard.directive().may_hand_over(self.now())).then_some(())?;
        self.resume_guard(stage, guard);
        Some(())
    }

    /// The supervisor is terminated, kills any agent, and exits before anyone acknowledges its goodbye.
    pub fn terminate_supervisor(&mut self, stage: &Stage) -> Option<()> {
        let guard = Arc::make_mut(self.guard.as_mut()?);
        if stage.has(Mutant::ForfeitKeepsFreezeDelays) {
            guard.lease.tick(Moment::NEVER);
        } else if !stage.has(Mutant::NoForfeit) {
            guard.forfeit();
        }
        self.run_fence(stage);
        (self.guard, self.supervisor) = (None, Supervisor::default());
        Some(())
    }

    fn take_over(&mut self, stage: &Stage) {
        let mut guard = self.supervisor.saved_guard.take().expect("the guard is saved while a takeover can happen");
        if stage.has(Mutant::StateFileIgnored) {
            guard = Guard::new(stage.node.clone(), "first".into()).into();
        }
        self.supervisor = Supervisor { has_taken_over: true, ..Supervisor::default() };
        self.resume_guard(stage, guard);
    }

    fn resume_guard(&mut self, stage: &Stage, mut guard: Arc<Guard>) {
        // Answers come back over connections, which die with the process.
        self.late_message.take_if(|message| !matches!(**message, Message::Heartbeat(..)));
        let (now, lease) = (self.now(), &mut Arc::make_mut(&mut guard).lease);
        lease.restart();
        if stage.has(Mutant::RestartRenewsLease) {
            lease.leader_promised(&lease.pulse(None, now), now);
        }
        self.guard = Some(guard);
        self.save_guard();
    }
}
