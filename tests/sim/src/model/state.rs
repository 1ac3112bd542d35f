//! What stays the same during a check, what changes, and the faults that change it.

use std::{sync::Arc, time::Duration};

use coroner_core::{Charter, Delay, Member, Observer, Peers, Renewal, Settings, Signals, Status};
use coroner_protocol::{
    Epoch, Guard, Guidance, Heartbeat, Incarnation, Moment, NodeName, Orders, PodUid, Posture, Pulse, Terms, Witness,
    Witnesses,
};

use super::{
    Check, Fault, Mutant,
    deletion::ExternalDeletion,
    leader::{OpenInquest, Write},
    node::Message,
    supervisor::Supervisor,
};

/// The longest that an observer's tick can be. A promise is then good in the tick after it is asked for, and both
/// the freeze and its proof fall in the one after that, with no slack.
pub const TICK: Duration = Duration::from_secs(2);
const LEASE: Duration = Duration::from_secs(3);
/// It gives a bare pod a freeze delay of one tick.
pub const RELEASE_DELAY: Duration = Duration::from_secs(8);
/// The pod's `release-after` annotation at first, and after each change. The second gives a freeze delay of two ticks.
pub const RELEASE_AFTER_ANNOTATIONS: [Option<&str>; 3] = [None, Some("10s"), Some("0s")];
/// The witnesses at first, and after each change.
const PANELS: [&[usize]; 3] = [&[0, 1], &[0, 2], &[0, 1, 2]];

pub struct Stage {
    pub check: Check,
    pub settings: Settings,
    pub node: NodeName,
    pub pod: PodUid,
    pub witnesses: [NodeName; 3],
    pub panels: [Arc<Peers>; 3],
}

impl Stage {
    pub fn new(check: Check) -> Self {
        let settings = Settings {
            lease: LEASE,
            group_delay: Duration::ZERO,
            node_bound_release_after: Delay::After(RELEASE_DELAY),
            ..Settings::default()
        };
        let witnesses = ["a", "b", "c"].map(NodeName::from);
        let panels = PANELS.map(|panel| peers(panel.iter().map(|index| &witnesses[*index]), &settings));
        Self { check, settings, node: "node".into(), pod: "the-pod".into(), witnesses, panels }
    }

    pub fn has(&self, mutant: Mutant) -> bool {
        self.check.mutants.contains(&mutant)
    }
}

fn peers<'a>(names: impl Iterator<Item = &'a NodeName>, settings: &Settings) -> Arc<Peers> {
    let (mut observer, now) = (Observer::new(Moment::BOOT), Moment::BOOT);
    let members: Vec<_> = names.map(|name| Member { name, status: None, ready: Some(true), zone: None }).collect();
    for Member { name, .. } in &members {
        let pulse = Guard::new(NodeName::clone(name), "boot".into()).lease.pulse(None, now);
        observer.signals_mut(name, now).hear(Heartbeat { pulse, report: Arc::default() }, now);
    }
    observer.census(&members, None, settings, now);
    Arc::clone(observer.peers())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Replica(usize),
    Witness(usize),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct State {
    pub tick: u8,
    pub heartbeats_left: u8,
    pub faults_left: Vec<Fault>,
    /// `None` when neither an agent nor a supervisor keeps the lease.
    pub guard: Option<Arc<Guard>>,
    pub supervisor: Supervisor,
    pub pod: Pod,
    pub rebooted: bool,
    /// Both processes were killed, and the leader has yet to find the machine alive.
    pub unnoticed: bool,
    pub witnesses: Vec<(Incarnation, Arc<Witness>)>,
    pub panel: usize,
    pub late_message: Option<Arc<Message>>,

    /// The leader's.
    pub signals: Arc<Signals>,
    pub leader: usize,
    pub leading_since: Moment,
    pub inquest: Option<Arc<OpenInquest>>,
    pub late_writes: Vec<Write>,
    pub record: Arc<Status>,
    pub annotation: Arc<Orders>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Pod {
    pub running: bool,
    pub replaceable: bool,
    pub terminating: bool,
    pub deleted: bool,
    /// An index into [`RELEASE_AFTER_ANNOTATIONS`].
    pub delay_change_count: u8,
    pub was_released_early: bool,
    pub external_deletion: Option<ExternalDeletion>,
}

pub fn moment(tick: u8) -> Moment {
    Moment::BOOT + Duration::from_secs(100) + TICK * tick.into()
}

/// With no period, the kubelet has missed a renewal in the tick after each one.
pub fn renewal(rebooted: bool) -> Renewal {
    Renewal { token: rebooted.to_string(), period: Duration::ZERO }
}

/// A leader that knows only that the kubelet has long been silent.
fn uninformed() -> Arc<Signals> {
    let mut signals = Signals::new(Moment::BOOT);
    signals.watch_renewal(renewal(false), Moment::BOOT);
    signals.into()
}

impl State {
    /// Everyone has just heard the node, even a witness that served it before and may again.
    pub fn armed(stage: &Stage) -> Self {
        let now = moment(0);
        let witnesses = Witnesses(PANELS[0].iter().map(|index| stage.witnesses[*index].clone()).collect());
        let terms = Terms { epoch: Epoch(2), boot: "first".into(), stamp: now, armed: true, witnesses, lease: LEASE };
        let earlier = Terms { epoch: Epoch(1), armed: false, ..terms.clone() };
        let mut guard = Guard::new(stage.node.clone(), terms.boot.clone());
        guard.lease.adopt(&terms, now);
        let charter = Charter { armed_since: Some(terms.epoch), terms, former: None };
        let witness = |_| {
            let mut witness = Witness::new(Incarnation(0), now);
            witness.hear(Heartbeat { pulse: first_pulse(stage), report: Arc::default() }, now);
            (Incarnation(0), Arc::new(witness))
        };
        let witness_count = if stage.check.faults.contains(&Fault::WitnessChange) { 3 } else { 2 };
        let mut state = Self {
            tick: 0,
            heartbeats_left: stage.check.heartbeats,
            faults_left: stage.check.faults.clone(),
            guard: Some(guard.into()),
            supervisor: Supervisor::default(),
            pod: Pod { running: true, ..Pod::default() },
            rebooted: false,
            unnoticed: false,
            witnesses: (0..witness_count).map(witness).collect(),
            panel: 0,
            late_message: None,
            signals: uninformed(),
            leader: 0,
            leading_since: Moment::BOOT,
            inquest: None,
            late_writes: Vec::new(),
            record: Status { armed: true, charter: Some(charter), ..Status::default() }.into(),
            annotation: Orders::from(earlier).into(),
        };
        // An exemption takes effect only once a later heartbeat has been witnessed.
        let guidance = Guidance { roster: state.build_roster(stage).into(), ..Guidance::default() };
        let guard = Arc::make_mut(state.guard.as_mut().expect("it was just set"));
        guard.hear_leader(&first_pulse(stage), &guidance, |_| true, now - TICK);
        let round = [Target::Witness(0), Target::Witness(1), Target::Replica(0)];
        for target in [round, round].concat() {
            state.send_heartbeat(stage, target, None);
        }
        state
    }

    pub fn now(&self) -> Moment {
        moment(self.tick)
    }

    pub fn advance(&mut self, stage: &Stage) {
        self.tick += 1;
        self.run_monitor(stage, moment(self.tick - 1));
        let now = self.now();
        self.witnesses.iter_mut().for_each(|(_, witness)| Arc::make_mut(witness).tick(now));
        self.guard.iter_mut().for_each(|guard| Arc::make_mut(guard).lease.tick(now));
    }

    pub fn spending(&mut self, fault: Option<Fault>) -> &mut Self {
        if let Some(index) = self.faults_left.iter().position(|left| Some(*left) == fault) {
            self.faults_left.remove(index);
        }
        self
    }

    /// `None` when the fault cannot happen now. Of the two witnesses it strikes the first, for they are alike.
    pub fn suffer(&mut self, stage: &Stage, fault: Fault) -> Option<()> {
        let now = self.now();
        match fault {
            Fault::LeaderChange => {
                (self.leader, self.signals) = (1 - self.leader, uninformed());
                if !stage.has(Mutant::NewLeaderCountsEarlier) {
                    self.leading_since = now;
                }
            }
            Fault::WitnessRestart => {
                let incarnation = Incarnation(self.witnesses[0].0.0 + 1);
                self.witnesses[0] = (incarnation, Witness::new(incarnation, now).into());
            }
            Fault::WitnessGoodbye => Arc::make_mut(&mut self.witnesses[0].1).leave(),
            Fault::WitnessChange => self.panel += 1,
            Fault::ClassChange => self.pod.replaceable ^= true,
            Fault::DelayChange => self.pod.delay_change_count += 1,
            Fault::ExternalDelete => return self.delete_frozen_pod(),
            Fault::AgentRestart => return self.restart_agent(stage),
            Fault::AgentKill => return self.kill_agent(stage),
            Fault::AgentHang => return self.hang_agent(stage),
            Fault::SupervisorTermination => return self.terminate_supervisor(stage),
            Fault::AgentAndSupervisorKill => {
                self.guard.take().filter(|_| self.record.incident.is_none())?;
                self.unnoticed = true;
            }
            Fault::Reboot => {
                (self.guard, self.supervisor, self.rebooted) = (None, Supervisor::default(), true);
                self.pod.running = !self.pod.terminating && !self.pod.deleted;
                Arc::make_mut(&mut self.signals).watch_renewal(renewal(true), now);
            }
            _ => return self.disturb_agent(stage, fault),
        }
        Some(())
    }
}

/// What every witness has heard at the start.
pub fn first_pulse(stage: &Stage) -> Pulse {
    Pulse {
        node: stage.node.clone(),
        boot: "first".into(),
        sent: moment(0),
        epoch: Epoch(2),
        posture: Posture::Armed,
        leaving: false,
        witnessed: true,
        addressee: Some(Incarnation(0)),
    }
}
