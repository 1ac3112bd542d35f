//! Which pods a freeze passes over, for ever or for a time.
//!
//! A pod's class can change, and the leader that listed it can die with the node. So the agent spares a pod only
//! once a quorum of witnesses has been told that it will: any majority that proves a lapse then reveals the pod.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Coverage, Moment, PodUid, Roster};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Exemptions {
    /// Every heartbeat sent after the moment has named the pod.
    announced: BTreeMap<PodUid, Moment>,
    in_force: Coverage,
}

impl Exemptions {
    pub fn learn(&mut self, roster: &Roster, now: Moment) {
        let get_limit = |delays: &BTreeMap<_, _>, pod: &PodUid| delays.get(pod).copied().unwrap_or(u64::MAX);
        // A longer freeze delay is a new exemption, which the witnesses have not been told of.
        self.announced.retain(|pod, _| {
            (roster.replaceable.contains(pod) || roster.freeze_delays.contains_key(pod))
                && get_limit(&roster.freeze_delays, pod) <= get_limit(&self.in_force.freeze_delays, pod)
        });
        self.in_force.spared.retain(|pod| self.announced.contains_key(pod));
        self.in_force.freeze_delays.clone_from(&roster.freeze_delays);
        self.in_force.pinned.extend(roster.exclusive.iter().cloned());
        for pod in roster.replaceable.iter().chain(roster.freeze_delays.keys()) {
            self.announced.entry(pod.clone()).or_insert(now);
        }
    }

    /// Ends the exemptions that have a time limit.
    pub fn cancel_freeze_delays(&mut self) {
        for pod in std::mem::take(&mut self.in_force.freeze_delays).keys() {
            self.announced.remove(pod);
            self.in_force.spared.remove(pod);
        }
    }

    pub fn count_announced(&self) -> usize {
        self.announced.len()
    }

    /// Puts in force what the witnesses know from the heartbeats sent up to `witnessed`.
    pub fn settle(&mut self, witnessed: Option<Moment>) {
        let known = self.announced.iter().filter(|(_, since)| Some(**since) < witnessed);
        self.in_force.spared = known.map(|(pod, _)| pod.clone()).collect();
    }

    /// A pod stays pinned for as long as it exists, because an old testimony may still say that it is.
    pub fn retain_pinned(&mut self, exists: impl Fn(&PodUid) -> bool) {
        self.in_force.pinned.retain(exists);
    }

    pub fn announcement(&self) -> Coverage {
        Coverage { spared: self.announced.keys().cloned().collect(), ..self.in_force.clone() }
    }

    pub fn in_force(&self) -> &Coverage {
        &self.in_force
    }
}
