//! The leader's live pass over one node: read the record, hold an inquest, decide, store, act.

use std::{collections::VecDeque, rc::Rc, sync::Arc, time::Duration};

use coroner_core::{
    Class, DEAD_TAINT, Decision, Deposition, Inquest, OUT_OF_SERVICE_TAINT, PodFacts, PodId, Readiness, ReleasedPod,
    Step, decide,
};
use coroner_protocol::{Moment, PROBE_TIME, Probe, Testimony};

use super::{
    Sabotage,
    cluster::{Objects, Write},
    deletion::LeaderView,
    machine::Machine,
    network::{CONTROL_PLANE, Traffic},
    replica::Replica,
    timeline::{Time, draw_millis, millis, secs},
    world::{Message, World},
};

const INQUIRY_TIMEOUT: Duration = millis(1_500);
const PASS_TIMEOUT: Duration = secs(6);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PassId {
    pub slot: usize,
    pub node: usize,
    /// A replica begins one pass over a node at a time.
    pub began: Time,
}

pub struct Pass {
    id: PassId,
    record: Rc<Objects>,
    inquest: Inquest,
    /// How many have yet to testify; `None` once the inquest is over.
    awaited: Option<usize>,
    /// When the live reads were made.
    read: Time,
    /// Each with whether it presumes death.
    tasks: VecDeque<(Task, bool)>,
}

enum Task {
    Write(Write),
    ReadLeaseAgain,
}

/// What happens next in a pass.
pub enum Turn {
    Testimony(usize, Box<Testimony>),
    CloseInquest,
    NextTask,
    End,
}

impl World {
    pub(super) fn begin_pass(&mut self, slot: usize, node: usize) {
        let (id, record) = (PassId { slot, node, began: self.now() }, Rc::clone(&self.cluster.objects[node]));
        let Some(host) = self.host_of(slot).filter(|host| self.reaches_api(*host)) else { return };
        let Some(case) = self.case(slot, node, &record, None) else { return };
        let ignores_report = self.options.sabotage == Some(Sabotage::DeletedPodsIgnored);
        let inquest = Inquest {
            asked: case.now,
            skipped_pods: !case.needs_live_pods(),
            fenced_report: case
                .get_fenced_report()
                .map(|report| if ignores_report { Arc::default() } else { Arc::clone(report) }),
            ..Inquest::default()
        };
        let informants = case.informants();
        let awaited = Some(informants.len());
        let pass = Pass { id, record, inquest, awaited, read: id.began, tasks: VecDeque::new() };
        self.replicas[slot].as_mut().expect("it leads").dockets[node].pass = Some(pass);

        let timeout = if informants.is_empty() { millis(2) } else { INQUIRY_TIMEOUT };
        self.later(timeout, Message::Pass(id, Turn::CloseInquest));
        self.later(PASS_TIMEOUT, Message::Pass(id, Turn::End));
        for informant in informants.iter().map(World::index_of) {
            self.send(host, informant, Traffic::Leader, Message::Inquiry { informant, id });
        }
    }

    pub(super) fn probe(&mut self, informant: usize, id: PassId) {
        let answered = self.answers_probe(informant, id.node);
        self.later(if answered { millis(2) } else { PROBE_TIME }, Message::Probed { informant, id, answered });
    }

    pub(super) fn testify(&mut self, informant: usize, id: PassId, answered: bool) {
        let probe = if answered || self.answers_probe(informant, id.node) { Probe::Answered } else { Probe::Silent };
        let Some(Machine { agent: Some(agent), clock, .. }) = &self.machines[informant] else { return };
        let hearing = agent.witness.testify(&self.names[id.node], clock.read(self.now()));
        if let Some(host) = self.host_of(id.slot) {
            let turn = Turn::Testimony(informant, Box::new(Testimony { probe, hearing }));
            self.send(informant, host, Traffic::Leader, Message::Pass(id, turn));
        }
    }

    pub(super) fn land_write(&mut self, id: PassId, write: Write) {
        if self.faults.api_is_down {
            return;
        }
        self.audit_write(id.node, &write);
        let turn = if self.cluster.apply(id.node, write) { Turn::NextTask } else { Turn::End };
        if let Some(host) = self.host_of(id.slot) {
            self.send(CONTROL_PLANE, host, Traffic::Api, Message::Pass(id, turn));
        }
    }

    pub(super) fn continue_pass(&mut self, id: PassId, turn: Turn) {
        let time = self.now();
        let Some(replica) = &mut self.replicas[id.slot] else { return };
        let Some(mut pass) = replica.dockets[id.node].pass.take_if(|pass| pass.id == id) else { return };
        let now = replica.clock.read(time);
        let goes_on = match (turn, pass.awaited) {
            (Turn::Testimony(informant, testimony), Some(awaited)) => {
                pass.inquest
                    .depositions
                    .insert(self.names[informant].clone(), Deposition { testimony: *testimony, received: now });
                pass.awaited = Some(awaited - 1);
                awaited > 1 || self.judge(&mut pass, now).is_some()
            }
            (Turn::CloseInquest, Some(_)) => self.judge(&mut pass, now).is_some(),
            (Turn::Testimony(..) | Turn::CloseInquest, None) => true,
            (Turn::NextTask, _) => self.take_task(&mut pass).is_some(),
            (Turn::End, _) => false,
        };
        if let Some(replica) = self.replicas[id.slot].as_mut().filter(|_| goes_on) {
            replica.dockets[id.node].pass = Some(pass);
        }
    }

    fn answers_probe(&self, from: usize, node: usize) -> bool {
        let is_heeded = self.options.sabotage != Some(Sabotage::DeafProbes);
        is_heeded && self.machines[node].is_some() && self.network.connects(from, node, Traffic::Probe)
    }

    fn read_live(&self, id: PassId) -> Option<&Objects> {
        self.reaches_api(self.host_of(id.slot)?).then(|| &*self.cluster.objects[id.node])
    }

    /// `None` ends the pass.
    fn judge(&mut self, pass: &mut Pass, now: Moment) -> Option<()> {
        let PassId { slot, node, .. } = pass.id;
        let Objects { version, spec, status, .. } = &*pass.record;
        let objects = Objects { spec: spec.clone(), status: Rc::clone(status), ..self.read_live(pass.id)?.clone() };
        (pass.awaited, pass.read) = (None, self.now());
        (pass.inquest.read, pass.inquest.renewal) = (now, objects.renewal.clone());
        let Replica { observer, .. } = self.replicas[slot].as_mut()?;
        observer.signals_mut(&self.names[node], now).absorb(&pass.inquest, now);

        let falsified = self.options.sabotage.map(|sabotage| {
            let mut objects = objects.clone();
            objects.pods.iter_mut().for_each(|pod| sabotage.falsify_pod(pod));
            objects
        });
        let decision = decide(&self.case(slot, node, falsified.as_ref().unwrap_or(&objects), Some(&pass.inquest))?);
        let Decision::Proceed { status, mut steps, revisit } = decision else { return None };
        self.options.sabotage.into_iter().for_each(|sabotage| sabotage.falsify_steps(&mut steps, &objects));
        let docket = &mut self.replicas[slot].as_mut()?.dockets[node];
        (docket.inquire_at, docket.glance_at) = (revisit, docket.glance_at.min(revisit));
        let (heard, has_changed) = (docket.heard, *status != *objects.status);
        let objects = Objects { status: status.into(), ..objects };
        if has_changed {
            let status = Rc::clone(&objects.status);
            pass.tasks.push_back((Task::Write(Write::Status { version: *version, status }), false));
        }
        let signals = self.replicas[slot].as_ref()?.observer.signals(&self.names[node]);
        let view = Rc::new(LeaderView::new(pass.read, signals, &pass.inquest));
        for step in steps {
            self.audit_step(node, &step, &objects, heard);
            let presumes_death = step.presumes_death();
            pass.tasks.extend(tasks(step, &objects, &view).into_iter().map(|task| (task, presumes_death)));
        }
        self.take_task(pass)
    }

    /// `None` ends the pass.
    fn take_task(&mut self, pass: &mut Pass) -> Option<()> {
        let (id, (task, presumes_death)) = (pass.id, pass.tasks.pop_front()?);
        let replica = self.replicas[id.slot].as_ref()?;
        let (host, docket) = (replica.host, &replica.dockets[id.node]);
        if presumes_death {
            self.case(id.slot, id.node, &docket.cached, None)?.still_warrants(&pass.inquest).then_some(())?;
            self.audit_presumed_death(id, pass.read, &pass.inquest, docket.heard);
        }
        match task {
            Task::ReadLeaseAgain if self.read_live(id)?.renewal == pass.inquest.renewal => self.take_task(pass),
            Task::ReadLeaseAgain => None,
            Task::Write(write) => {
                let delay = self.network.transit(host, CONTROL_PLANE, Traffic::Api, &mut self.rng)?;
                let latency = draw_millis(&mut self.rng, 1..60);
                self.later(delay + latency, Message::Write(id, write));
                Some(())
            }
        }
    }
}

fn tasks(step: Step, objects: &Objects, view: &Rc<LeaderView>) -> Vec<Task> {
    let write = match step {
        Step::Release(pods) => return release(&pods, objects),
        Step::Taint => Write::Taint(DEAD_TAINT),
        Step::FreeVolumes => Write::Taint(OUT_OF_SERVICE_TAINT),
        Step::DeleteNode => {
            Write::DeleteNode { uid: objects.node.as_ref().expect("there is a Node to delete").profile.uid.clone() }
        }
        Step::MarkNotReady(pods) => return set_readiness(pods, Readiness::Withdrawn),
        Step::MarkReady(pods) => return set_readiness(pods, Readiness::Ready),
        Step::DetachVolumes(volumes) => {
            Write::DetachVolumes { kubelet_status_version: objects.kubelet_status_version, volumes }
        }
        Step::Power(_) => unreachable!("no simulated node has a BMC"),
        Step::Notify(pod, orders) => Write::Annotate(pod.uid, orders, Rc::clone(view)),
        Step::Finish(pod) => Write::DeleteGracefully(pod.uid),
        Step::Recreate(profile) => Write::CreateNode(profile),
        Step::Amend(profile) => Write::AmendNode(profile),
    };
    vec![Task::Write(write)]
}

fn set_readiness(pods: Vec<PodId>, readiness: Readiness) -> Vec<Task> {
    pods.into_iter().map(|pod| Task::Write(Write::SetReadiness { pod: pod.uid, readiness })).collect()
}

fn release(pods: &[ReleasedPod], objects: &Objects) -> Vec<Task> {
    let mut tasks = Vec::new();
    for ReleasedPod { id, proof, .. } in pods {
        if proof.condemns() {
            tasks.extend([Task::Write(Write::DeleteGracefully(id.uid.clone())), Task::ReadLeaseAgain]);
        }
        let exclusive = objects.pod(&id.uid).map(PodFacts::class) == Some(Class::Exclusive);
        tasks.push(Task::Write(Write::ForceDelete { pod: id.uid.clone(), exclusive }));
    }
    tasks
}
