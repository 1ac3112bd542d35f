//! Whether a second copy of a pod does harm, and what the agent is told of each pod.

use coroner_protocol::Roster;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Delay, PodFacts, PodKind, Settings, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Replaceable,
    Exclusive,
}

impl PodFacts {
    pub fn class(&self) -> Class {
        let replaceable = match (self.kind, self.class.as_deref()) {
            // These are never frozen, whatever an annotation says.
            (PodKind::Agent | PodKind::Aggregator | PodKind::Mirror, _) => true,
            // A misspelt class is exclusive.
            (_, Some(class)) => class == "replaceable",
            (PodKind::Daemon, None) => true,
            (PodKind::Replica, None) => self.volumes.iter().all(|volume| volume.shared || !volume.writable),
            (
                PodKind::RecreatedReplica | PodKind::Job | PodKind::DisruptibleJob | PodKind::Bare | PodKind::Other,
                None,
            ) => false,
        };
        if replaceable { Class::Replaceable } else { Class::Exclusive }
    }

    /// Whether it needs more proof or a longer wait than it did as `earlier`.
    pub fn is_stricter_than(&self, earlier: &Self, settings: &Settings) -> bool {
        let get_wait = |pod: &Self| pod.get_release_delay(settings).map(|delay| delay.wait);
        (earlier.class(), self.class()) == (Class::Replaceable, Class::Exclusive) || get_wait(self) > get_wait(earlier)
    }
}

/// What the agent must know of its node's pods.
pub fn roster(pods: &[PodFacts], settings: &Settings) -> Roster {
    let mut roster = Roster::default();
    for pod in pods {
        let uid = &pod.id.uid;
        let Delay::After(freeze_delay) = pod.get_freeze_delay(settings) else {
            roster.replaceable.insert(uid.clone());
            continue;
        };
        roster.exclusive.insert(uid.clone());
        if pod.stage == Stage::Finished {
            continue;
        }
        if !freeze_delay.is_zero() {
            roster.freeze_delays.insert(uid.clone(), freeze_delay.as_secs());
        }
        for volume in pod.volumes.iter().filter(|volume| volume.writable && volume.location.is_host_path()) {
            roster.host_paths.entry(uid.clone()).or_default().insert(volume.name.clone());
        }
    }
    roster
}
