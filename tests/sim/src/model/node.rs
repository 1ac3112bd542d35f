//! The node's side: heartbeats, their answers, and the fence.

use std::sync::Arc;

use coroner_core::roster;
use coroner_protocol::{
    Epoch, Guard, Guidance, Heartbeat, Orders, PodCgroup, PodUid, Posture, Promise, Pulse, Report, Roster, Treatment,
};

use super::{
    Fault, Mutant,
    state::{Stage, State, Target},
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Message {
    Heartbeat(Target, Heartbeat),
    Guidance(Pulse, Guidance),
    Promise(Pulse, usize, Promise),
}

struct Cgroup<'a>(&'a PodUid);

impl PodCgroup for Cgroup<'_> {
    fn uid(&self) -> &PodUid {
        self.0
    }

    fn is_ours(&self) -> bool {
        false
    }

    fn is_on_host_network(&self) -> bool {
        false
    }
}

impl State {
    /// The follower is left out unless it would answer.
    pub fn targets(&self, stage: &Stage) -> Vec<Target> {
        let Some(terms) = self.guard.as_ref().and_then(|guard| guard.lease.terms()) else { return Vec::new() };
        let witnesses = (0..self.witnesses.len()).filter(|index| terms.witnesses.0.contains(&stage.witnesses[*index]));
        let follower_matters =
            stage.has(if self.leader == 0 { Mutant::FollowerPromises } else { Mutant::DeposedLeaderPromises });
        let replicas = (0..2).filter(|replica| *replica == self.leader || follower_matters);
        witnesses.map(Target::Witness).chain(replicas.map(Target::Replica)).collect()
    }

    pub fn send_heartbeat(&mut self, stage: &Stage, target: Target, delay: Option<Fault>) -> Option<()> {
        self.save_guard();
        let guard = self.guard.as_ref()?;
        let witness = if let Target::Witness(index) = target { Some(&stage.witnesses[index]) } else { None };
        // Always claiming to be witnessed only makes the leader readier to arm.
        let pulse = Pulse { witnessed: true, ..guard.lease.pulse(witness, self.now()) };
        let report = Arc::new(Report { coverage: guard.coverage(), ..Report::default() });
        let mut message = Message::Heartbeat(target, Heartbeat { pulse, report });
        if delay == Some(Fault::LateAnswer) {
            message = self.deliver(stage, message)?;
        }
        match delay {
            Some(_) if self.late_message.is_some() => return None,
            Some(_) => self.late_message = Some(message.into()),
            None => self.converse(stage, message),
        }
        Some(())
    }

    pub fn deliver_late_message(&mut self, stage: &Stage) -> Option<()> {
        let message = Arc::unwrap_or_clone(self.late_message.take()?);
        self.converse(stage, message);
        Some(())
    }

    pub fn disturb_agent(&mut self, stage: &Stage, fault: Fault) -> Option<()> {
        let now = self.now();
        let guard = Arc::make_mut(self.guard.as_mut()?);
        match fault {
            Fault::AgentGoodbye => {
                guard.lease.leave(now);
                if stage.has(Mutant::GoodbyeUnanswered) {
                    guard.lease.break_glass();
                }
            }
            Fault::AnnotationRead => {
                let mut orders = Orders::clone(&self.annotation);
                if stage.has(Mutant::AnnotationWithoutEpoch) {
                    orders.terms.epoch = Epoch(u64::MAX);
                }
                if stage.has(Mutant::AnnotationWithoutCondemned) {
                    orders.condemned.clear();
                }
                guard.obey(&orders, now);
                self.run_fence(stage);
                self.record_race(|deletion| deletion.races_with_annotation(&orders.terms));
            }
            _ => unreachable!("{fault:?} does not strike the agent"),
        }
        Some(())
    }

    pub fn run_fence(&mut self, stage: &Stage) {
        match self.guard.as_ref().map(|guard| guard.directive().treatment(&Cgroup(&stage.pod), self.now())) {
            Some(Treatment::Thaw) => self.pod.running = true,
            Some(Treatment::Freeze) if stage.has(Mutant::FreezeDelayNeverEnds) => {}
            Some(Treatment::Freeze | Treatment::Kill) => self.pod.running = false,
            Some(Treatment::Leave) | None => {}
        }
    }

    pub fn build_roster(&self, stage: &Stage) -> Roster {
        let mut roster = roster(&self.pods(stage), &stage.settings);
        if stage.has(Mutant::NoFreezeDelay) {
            roster.freeze_delays.clear();
        }
        roster
    }

    fn converse(&mut self, stage: &Stage, message: Message) {
        if let Some(answer) = self.deliver(stage, message) {
            self.deliver(stage, answer);
        }
    }

    /// Returns the answer, if there is one.
    fn deliver(&mut self, stage: &Stage, message: Message) -> Option<Message> {
        let now = self.now();
        let as_sent = |pulse| if stage.has(Mutant::LeaseFromAnswer) { Pulse { sent: now, ..pulse } } else { pulse };
        match message {
            Message::Heartbeat(Target::Replica(replica), heartbeat) => {
                return self.replica_hears(stage, replica, heartbeat);
            }
            Message::Heartbeat(Target::Witness(index), mut heartbeat) => {
                let (pulse, (incarnation, witness)) = (heartbeat.pulse.clone(), &mut self.witnesses[index]);
                if stage.has(Mutant::NoAddressee) {
                    heartbeat.pulse.addressee = Some(*incarnation);
                }
                return Some(Message::Promise(pulse, index, Arc::make_mut(witness).hear(heartbeat, now)));
            }
            Message::Guidance(pulse, mut guidance) => {
                if let Some(orders) = guidance.orders.as_mut().filter(|_| stage.has(Mutant::ThawNeverExpires)) {
                    orders.terms.stamp = now;
                }
                Arc::make_mut(self.guard.as_mut()?).hear_leader(&as_sent(pulse.clone()), &guidance, |_| true, now);
                if let Some(orders) = guidance.orders.filter(|_| self.pod.external_deletion.is_some()) {
                    self.run_fence(stage);
                    self.record_race(|deletion| deletion.races_with_response(&orders.terms, &pulse));
                }
            }
            Message::Promise(pulse, index, promise) => {
                let guard = Arc::make_mut(self.guard.as_mut()?);
                guard.hear_witness(&stage.witnesses[index], &as_sent(pulse), promise, now);
                if stage.has(Mutant::LapseNotSticky) && guard.lease.posture() == Posture::Fenced {
                    *guard = revived(guard);
                }
            }
        }
        None
    }

    fn replica_hears(&mut self, stage: &Stage, replica: usize, heartbeat: Heartbeat) -> Option<Message> {
        let (now, pulse) = (self.now(), heartbeat.pulse.clone());
        if replica == self.leader && !stage.has(Mutant::LeaderForgetsPromise) {
            Arc::make_mut(&mut self.signals).hear(heartbeat, now);
        }
        let has_led = replica == 0;
        let promises = replica == self.leader
            || stage.has(if has_led { Mutant::DeposedLeaderPromises } else { Mutant::FollowerPromises });
        let unstored = stage.has(Mutant::TermsNotStored).then(|| self.next_status(stage)).flatten();
        let orders = unstored.as_ref().unwrap_or(&self.record).orders();
        let mut guidance = Guidance { orders, roster: self.build_roster(stage).into(), ..Guidance::default() };
        if !stage.has(Mutant::ExpiredOrdersSent) {
            guidance = Arc::unwrap_or_clone(Arc::new(guidance).withhold_expired_orders(&pulse));
        }
        promises.then_some(Message::Guidance(pulse, guidance))
    }
}

fn revived(guard: &Guard) -> Guard {
    let stored = serde_json::to_string(guard).expect("a guard can be saved");
    serde_json::from_str(&stored.replace("Fenced", "Armed")).expect("only its posture differs")
}
