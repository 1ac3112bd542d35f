//! An exhaustive check of "never twice" on the real lease, witness and verdict state machines.
//!
//! There is one armed node with one exclusive pod, its witnesses, and two aggregators. In each tick, in any order,
//! the node reaches any of them or none, and the leader decides on the word of any of the witnesses. The kubelet and
//! the probes are silent throughout, which is the worst case. Each [`Fault`] of a [`Check`] may happen once, anywhere.

mod deletion;
mod invariant;
mod leader;
mod mutant;
mod node;
mod state;
mod supervisor;

use coroner_protocol::Epoch;
pub use invariant::Invariant;
pub use mutant::Mutant;
use state::{Stage, State, Target};
use stateright::{Checker, Model, Property};

const RELEASED: &str = "a pod is released";
/// Four changes of terms. A leader that forgets its inquests could otherwise change its mind for ever.
const LAST_EPOCH: Epoch = Epoch(6);
/// A search that takes more transitions than this is a mistake, and must not use up the memory.
const MOST_TRANSITIONS: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// It arrives at any later time, or never. So do the next three.
    LateHeartbeat,
    LateAnswer,
    /// Each testimony of one inquest.
    LateTestimony,
    /// Each write of one pass, even if its sender is deposed.
    LateWrites,
    LeaderChange,
    /// A new agent replaces the old one, or the supervisor that took over from it.
    AgentRestart,
    AgentKill,
    /// Every thread stops, the fence's too.
    AgentHang,
    /// The last process exits while the node may be armed.
    SupervisorTermination,
    /// Only the survivable case: the machine answers probes until the leader has found it alive.
    AgentAndSupervisorKill,
    AgentGoodbye,
    WitnessRestart,
    WitnessGoodbye,
    WitnessChange,
    /// The kubelet comes back for long enough to start the pod; the agent does not.
    Reboot,
    ClassChange,
    /// The pod's `release-after` annotation first lengthens its delay, and then removes it.
    DelayChange,
    /// Someone else force-deletes the pod while it is frozen.
    ExternalDelete,
    /// For one inquest.
    ProbesAnswered,
    /// The agent reads its pod's annotation, however old.
    AnnotationRead,
}

/// What the exclusive pod is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// It has no delay.
    MovableStatefulSet,
    /// It is frozen at the lease, and released after four ticks.
    NodeBoundStatefulSet,
    /// It is frozen one tick after the lease, and released after four.
    Bare,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub workload: Workload,
    /// A lease lasts two.
    pub ticks: u8,
    /// How many arrive, at most. Any number may be lost.
    pub heartbeats: u8,
    pub faults: Vec<Fault>,
    pub mutants: Vec<Mutant>,
}

#[derive(Debug)]
pub struct Outcome {
    pub states: usize,
    /// The shortest way to violate an invariant. The search stops at it.
    pub counterexample: Option<(Invariant, Vec<Action>)>,
    /// Whether any behaviour released the pod: otherwise there was nothing to get wrong.
    pub releases: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Tick,
    /// With the fault, if any, that makes it or its answer late.
    Heartbeat(Target, Option<Fault>),
    DeliverLateMessage,
    /// A whole pass, in which the witnesses whose bits are set testify.
    Pass(u8, Option<Fault>),
    OpenInquest,
    Testify(usize),
    CloseInquest,
    LandLateWrite,
    Suffer(Fault),
}

impl Check {
    pub fn run(self) -> Outcome {
        let stop = stateright::HasDiscoveries::AnyFailures;
        let checker =
            Stage::new(self).checker().finish_when(stop).target_state_count(MOST_TRANSITIONS).spawn_bfs().join();
        assert!(checker.state_count() < MOST_TRANSITIONS, "the search was cut short");
        Outcome {
            states: checker.unique_state_count(),
            counterexample: Invariant::ALL
                .into_iter()
                .find_map(|invariant| Some((invariant, checker.discovery(invariant.get_name())?.into_actions()))),
            releases: checker.discovery(RELEASED).is_some(),
        }
    }
}

impl Model for Stage {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::armed(self)]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let possible = |faults: [Fault; 2]| {
            faults.into_iter().filter(|fault| state.faults_left.contains(fault)).map(Some).chain([None])
        };
        actions.extend((state.tick < self.check.ticks).then_some(Action::Tick));
        for target in state.targets(self).into_iter().filter(|_| state.heartbeats_left > 0) {
            let delays = possible([Fault::LateHeartbeat, Fault::LateAnswer]);
            actions.extend(delays.map(|fault| Action::Heartbeat(target, fault)));
        }
        for present in 0..1 << state.witnesses.len() {
            let twists = possible([Fault::LateWrites, Fault::ProbesAnswered]);
            actions.extend(twists.map(|fault| Action::Pass(present, fault)));
        }
        actions.extend(state.late_message.as_ref().map(|_| Action::DeliverLateMessage));
        actions.extend(state.late_writes.first().map(|_| Action::LandLateWrite));
        if state.inquest.is_some() {
            actions.extend((0..state.witnesses.len()).map(Action::Testify).chain([Action::CloseInquest]));
        }
        actions.extend(state.faults_left.iter().filter_map(|fault| match fault {
            Fault::LateHeartbeat | Fault::LateAnswer | Fault::LateWrites | Fault::ProbesAnswered => None,
            Fault::LateTestimony => Some(Action::OpenInquest),
            _ => Some(Action::Suffer(*fault)),
        }));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Tick => next.advance(self),
            Action::Heartbeat(target, delay) => {
                next.spending(delay).send_heartbeat(self, target, delay)?;
                next.heartbeats_left = (next != *state).then(|| state.heartbeats_left - 1)?;
            }
            Action::DeliverLateMessage => next.deliver_late_message(self)?,
            Action::Pass(present, twist) => next.spending(twist).pass(self, present, twist)?,
            Action::OpenInquest => next.spending(Some(Fault::LateTestimony)).open_inquest(self)?,
            Action::Testify(witness) => next.hear_late_testimony(self, witness)?,
            Action::CloseInquest => next.close_inquest(self)?,
            Action::LandLateWrite => next.land_write(self),
            Action::Suffer(fault) => next.spending(Some(fault)).suffer(self, fault)?,
        }
        next.run_fence(self);
        Some(next)
    }

    fn within_boundary(&self, state: &State) -> bool {
        state.record.charter.as_ref().is_none_or(|charter| charter.terms.epoch <= LAST_EPOCH)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let released = Property::sometimes(RELEASED, |_, state: &State| state.pod.deleted);
        Invariant::ALL.into_iter().map(Invariant::build_property).chain([released]).collect()
    }
}
