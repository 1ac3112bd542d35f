//! An agent's other role: remembering when it last heard the nodes that it witnesses.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Hearing, Heartbeat, Incarnation, Moment, NodeName, Promise, Vigil};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Witness {
    incarnation: Incarnation,
    vigil: Vigil,
    leaving: bool,
    /// Kept in memory only, so a restarted witness attests to nothing that came before.
    subjects: BTreeMap<NodeName, (Moment, Heartbeat)>,
    /// Subjects whose agents have exited since they were last heard.
    exited: BTreeSet<NodeName>,
}

impl Witness {
    pub fn new(incarnation: Incarnation, now: Moment) -> Self {
        Self { incarnation, vigil: Vigil::new(now), leaving: false, subjects: BTreeMap::new(), exited: BTreeSet::new() }
    }

    pub fn tick(&mut self, now: Moment) {
        self.vigil.tick(now);
    }

    pub fn hear(&mut self, heartbeat: Heartbeat, now: Moment) -> Promise {
        let latest = match self.subjects.remove(&heartbeat.pulse.node) {
            Some((_, known)) if !heartbeat.supersedes(&known) => known,
            _ => {
                self.exited.remove(&heartbeat.pulse.node);
                heartbeat
            }
        };
        self.subjects.insert(latest.pulse.node.clone(), (now, latest));
        Promise { incarnation: self.incarnation, standing: self.leaving }
    }

    /// Takes the news that the subject's kernel closed its agent's connection. A cut or a power loss sends none, so
    /// the machine has outlived its agent, and nothing may be left there to freeze it. The supervisor's first heartbeat
    /// shows otherwise.
    pub fn hear_exit(&mut self, subject: &NodeName) {
        self.exited.insert(subject.clone());
    }

    pub fn testify(&self, subject: &NodeName, now: Moment) -> Option<Hearing> {
        let (heard, Heartbeat { pulse, report }) = self.subjects.get(subject)?;
        // Until the subject names this run, it may still rely on the standing promise of the one before.
        let free_to_attest = !self.leaving && pulse.addressee == Some(self.incarnation);
        Some(Hearing {
            ago: now.since(*heard),
            pulse: pulse.clone(),
            coverage: report.coverage.clone(),
            attested: (free_to_attest && !self.exited.contains(subject))
                .then(|| now.since(self.vigil.attentive_since(now).max(*heard))),
        })
    }

    /// From now on every promise is a standing one, and the witness attests to nothing.
    pub fn leave(&mut self) {
        self.leaving = true;
    }
}
