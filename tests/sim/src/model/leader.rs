//! The leader's side: inquests, decisions, and the writes that follow.

use std::sync::Arc;

use coroner_core::{
    Case, Crowd, Decision, Deposition, Explanation, Inquest, NodeFacts, NodeProfile, Phase, PodFacts, PodId, PodKind,
    Signals, Spec, Status, Step, decide,
};
use coroner_protocol::{Coverage, Hearing, Orders, Probe, Testimony};

use super::{
    Fault, Mutant, Workload,
    state::{RELEASE_AFTER_ANNOTATIONS, RELEASE_DELAY, Stage, State, TICK, first_pulse, moment, renewal},
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct OpenInquest {
    leader: usize,
    /// As read before the evidence was gathered.
    record: Arc<Status>,
    signals: Arc<Signals>,
    inquest: Inquest,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Write {
    Status { read: Arc<Status>, next: Arc<Status> },
    DeleteGracefully,
    ReadLeaseAgain { rebooted: bool },
    ForceDelete,
    Annotate(Arc<Orders>),
}

impl State {
    /// `None` when nothing comes of it.
    pub fn pass(&mut self, stage: &Stage, present: u8, twist: Option<Fault>) -> Option<()> {
        let mut open = self.new_inquest(stage);
        let probe = if twist == Some(Fault::ProbesAnswered) { Probe::Answered } else { Probe::Silent };
        for witness in (0..self.witnesses.len()).filter(|index| present >> index & 1 == 1) {
            self.depose(stage, &mut open.inquest, witness, probe);
        }
        let writes = self.conclude(stage, open).filter(|writes| !writes.is_empty())?;
        if twist == Some(Fault::LateWrites) {
            self.late_writes = writes;
        } else {
            self.land_all(stage, writes);
        }
        Some(())
    }

    /// No inquest is held on a node that has just been heard.
    pub fn open_inquest(&mut self, stage: &Stage) -> Option<()> {
        self.inquest = Some(self.new_inquest(stage).into());
        self.signals.heard().is_none_or(|(heard, _)| *heard < self.now()).then_some(())
    }

    pub fn hear_late_testimony(&mut self, stage: &Stage, witness: usize) -> Option<()> {
        let mut open =
            self.inquest.take().filter(|it| !it.inquest.depositions.contains_key(&stage.witnesses[witness]))?;
        self.depose(stage, &mut Arc::make_mut(&mut open).inquest, witness, Probe::Silent);
        self.inquest = Some(open);
        Some(())
    }

    pub fn close_inquest(&mut self, stage: &Stage) -> Option<()> {
        let open = self.inquest.take().filter(|open| open.leader == self.leader)?;
        let writes = self.conclude(stage, Arc::unwrap_or_clone(open))?;
        self.land_all(stage, writes);
        Some(())
    }

    pub fn land_write(&mut self, stage: &Stage) {
        let write = self.late_writes.remove(0);
        if !self.land(stage, write) {
            self.late_writes.clear();
        }
    }

    /// What the leader would store with no testimony.
    pub fn next_status(&self, stage: &Stage) -> Option<Status> {
        let inquest = Inquest { read: self.now(), ..self.new_inquest(stage).inquest };
        self.decide(stage, &self.record, &self.signals, Some(&inquest)).map(|(status, _)| status)
    }

    pub fn pods(&self, stage: &Stage) -> Vec<PodFacts> {
        let pod = |uid, kind| PodFacts { id: PodId { uid, ..PodId::default() }, kind, ..PodFacts::default() };
        let kind = match stage.check.workload {
            _ if self.pod.replaceable => PodKind::Replica,
            Workload::Bare => PodKind::Bare,
            Workload::MovableStatefulSet | Workload::NodeBoundStatefulSet => PodKind::Other,
        };
        let workload = PodFacts {
            terminating: self.pod.terminating,
            is_tied_to_node: stage.check.workload == Workload::NodeBoundStatefulSet
                && !stage.has(Mutant::NoReleaseDelay),
            release_after: RELEASE_AFTER_ANNOTATIONS[usize::from(self.pod.delay_change_count)].map(Into::into),
            ..pod(stage.pod.clone(), kind)
        };
        let exists = !self.pod.deleted && self.pod.external_deletion.is_none();
        let agent = stage.check.faults.contains(&Fault::AnnotationRead).then(|| pod("an-agent".into(), PodKind::Agent));
        agent.into_iter().chain(exists.then_some(workload)).collect()
    }

    fn new_inquest(&self, stage: &Stage) -> OpenInquest {
        let fenced_report = self
            .evaluate_case(stage, &self.record, &self.signals, None, |case| case.get_fenced_report().cloned())
            .map(|report| if stage.has(Mutant::DeletedPodsIgnored) { Arc::default() } else { report });
        let (leader, inquest) = (self.leader, Inquest { asked: self.now(), fenced_report, ..Inquest::default() });
        OpenInquest { leader, record: Arc::clone(&self.record), signals: Arc::clone(&self.signals), inquest }
    }

    fn depose(&self, stage: &Stage, inquest: &mut Inquest, witness: usize, probe: Probe) {
        let now = self.now();
        let mut hearing = self.witnesses[witness].1.testify(&stage.node, now);
        if stage.has(Mutant::WitnessCountsEarlier) {
            let (ago, pulse) = (now.since(moment(0)), first_pulse(stage));
            hearing.get_or_insert(Hearing { ago, pulse, coverage: Coverage::default(), attested: Some(ago) });
        }
        if let Some(hearing) = hearing.as_mut().filter(|_| stage.has(Mutant::NoCoverage)) {
            hearing.coverage = Coverage::default();
        }
        if let Some(hearing) = hearing.as_mut().filter(|_| stage.has(Mutant::LongerDelayNotAnnounced)) {
            hearing.coverage.freeze_delays.values_mut().for_each(|seconds| *seconds = TICK.as_secs());
        }
        let received = if stage.has(Mutant::NoCommonInstant) { inquest.asked } else { now };
        let probe = if self.unnoticed { Probe::Answered } else { probe };
        let deposition = Deposition { testimony: Testimony { probe, hearing }, received };
        if stage.has(Mutant::MinorityAttests) {
            inquest.depositions.entry(stage.witnesses[1].clone()).or_insert_with(|| deposition.clone());
        }
        inquest.depositions.insert(stage.witnesses[witness].clone(), deposition);
    }

    fn conclude(&mut self, stage: &Stage, open: OpenInquest) -> Option<Vec<Write>> {
        let now = self.now();
        let read = if stage.has(Mutant::RecordReadLate) { Arc::clone(&self.record) } else { open.record };
        let signals = if stage.has(Mutant::DeafDuringInquest) { &open.signals } else { &self.signals };
        let mut signals = Signals::clone(signals);
        let inquest = Inquest { read: now, renewal: Some(renewal(self.rebooted)), ..open.inquest };
        signals.absorb(&inquest, now);
        if stage.has(Mutant::ChangesPileUp) {
            self.feign_acknowledgement(&mut signals);
        }
        let (mut status, steps) = self.decide(stage, &read, &signals, Some(&inquest))?;
        strip_words(&mut status);
        // What an inquest found is otherwise forgotten, which makes the leader bolder and the states fewer.
        if read.open_incident().is_some() && status.open_incident().is_none() {
            Arc::make_mut(&mut self.signals).absorb(&inquest, now);
        }
        if let Some(charter) = status.charter.as_mut().filter(|_| stage.has(Mutant::FormerWitnessesForgotten)) {
            charter.former = None;
        }
        if stage.has(Mutant::SilentAgentStaysArmed) && status.phase == Phase::AgentDown {
            status.charter.clone_from(&read.charter);
        }
        let store = (status != *read).then(|| Write::Status { read, next: status.into() });
        Some(store.into_iter().chain(steps.into_iter().flat_map(|step| self.writes(stage, step))).collect())
    }

    /// Only for the second change of witnesses, so that the first keeps its former set.
    fn feign_acknowledgement(&self, signals: &mut Signals) {
        if let Some((at, mut heartbeat)) = signals.heard().cloned()
            && let Some(charter) =
                self.record.charter.as_ref().filter(|it| self.panel == 2 && it.terms.witnesses.0.len() == 2)
        {
            heartbeat.pulse.epoch = charter.terms.epoch;
            signals.hear(heartbeat, at);
        }
    }

    fn decide(
        &self,
        stage: &Stage,
        status: &Status,
        signals: &Signals,
        inquest: Option<&Inquest>,
    ) -> Option<(Status, Vec<Step>)> {
        let decision = self.evaluate_case(stage, status, signals, inquest, decide);
        if let Decision::Proceed { status, steps, .. } = decision { Some((*status, steps)) } else { None }
    }

    fn evaluate_case<T>(
        &self,
        stage: &Stage,
        status: &Status,
        signals: &Signals,
        inquest: Option<&Inquest>,
        evaluate: impl FnOnce(&Case<'_>) -> T,
    ) -> T {
        let boot = if self.rebooted && !stage.has(Mutant::NewBootIgnored) { "second" } else { "first" };
        let profile = Arc::new(NodeProfile { boot: boot.into(), ..NodeProfile::default() });
        evaluate(&Case {
            now: self.now(),
            timestamp: "",
            settings: &stage.settings,
            paused: false,
            name: &stage.node,
            spec: &Spec::default(),
            status,
            node: Some(&NodeFacts { profile, ..NodeFacts::default() }),
            pods: &self.pods(stage),
            attachments: &[],
            listening_since: self.leading_since,
            signals,
            // One silent probe is then enough, so that only the lease protects the pod.
            crowd: Crowd { silent: 1, total: 2, is_rushing: false },
            peers: &stage.panels[self.panel],
            inquest,
        })
    }

    fn writes(&self, stage: &Stage, step: Step) -> Vec<Write> {
        match step {
            Step::Release(pods) if !self.pod.replaceable && pods.iter().any(|pod| pod.id.uid == stage.pod) => {
                let graceful = (!stage.has(Mutant::NoGracefulDelete)).then_some(Write::DeleteGracefully);
                let reread = Some(Write::ReadLeaseAgain { rebooted: self.rebooted });
                let reread = reread.filter(|_| !stage.has(Mutant::NoSecondLeaseRead));
                [graceful, reread, Some(Write::ForceDelete)].into_iter().flatten().collect()
            }
            Step::Finish(_) => vec![Write::DeleteGracefully],
            Step::Notify(_, orders) => vec![Write::Annotate(orders.into())],
            _ => Vec::new(),
        }
    }

    fn land_all(&mut self, stage: &Stage, writes: Vec<Write>) {
        for write in writes {
            if !self.land(stage, write) {
                break;
            }
        }
    }

    /// Says whether the pass goes on.
    fn land(&mut self, stage: &Stage, write: Write) -> bool {
        match write {
            Write::Status { read, .. } if read != self.record && !stage.has(Mutant::NoCompareAndSwap) => return false,
            Write::Status { next, .. } => {
                self.unnoticed &= next.phase != Phase::AgentDown;
                self.record = next;
                // A swap that is bound to fail may as well fail now.
                if matches!(self.late_writes[..], [Write::Status { .. }, ..]) && !stage.has(Mutant::NoCompareAndSwap) {
                    self.late_writes.clear();
                }
            }
            Write::DeleteGracefully => self.pod.terminating = true,
            Write::ReadLeaseAgain { rebooted } => return rebooted == self.rebooted,
            Write::ForceDelete => {
                let is_delayed =
                    stage.check.workload != Workload::MovableStatefulSet && self.pod.delay_change_count == 0;
                let was_heard = self.signals.heard().is_some_and(|(heard, _)| self.now() < *heard + RELEASE_DELAY);
                (self.pod.deleted, self.pod.was_released_early) = (true, is_delayed && was_heard);
            }
            Write::Annotate(orders) => self.annotation = orders,
        }
        true
    }
}

/// Drops what is stored only for people, so that it does not multiply the states.
fn strip_words(status: &mut Status) {
    (status.why, status.history) = (Explanation::default(), Vec::new());
    if let Some(incident) = &mut status.incident {
        incident.held.clear();
        incident.evidence.probed_by.clear();
        incident.lapse.iter_mut().for_each(|lapse| lapse.attested_by.clear());
    }
}
