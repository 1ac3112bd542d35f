//! What the leader has stored for a node, and the node must follow.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BootId, Epoch, Moment, NodeName, PodUid, Posture, Pulse};

/// The nodes that also receive a node's heartbeats. Any quorum overlaps any majority.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Witnesses(pub BTreeSet<NodeName>);

impl Witnesses {
    /// How many promises extend a lease.
    pub fn quorum(&self) -> usize {
        self.0.len().div_ceil(2)
    }

    /// How many testimonies prove a lapse.
    pub fn majority(&self) -> usize {
        self.0.len() / 2 + 1
    }
}

/// The conditions of a node's lease. Arming, disarming, thawing and changing witnesses are each new terms, stored
/// by a compare-and-swap before they are sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    pub epoch: Epoch,
    pub boot: BootId,
    /// When the agent sent the heartbeat that these terms answer. Armed terms are a promise for that heartbeat and
    /// expire with it, so a late copy thaws nothing.
    pub stamp: Moment,
    pub armed: bool,
    pub witnesses: Witnesses,
    #[serde(with = "crate::duration")]
    #[schemars(with = "String")]
    pub lease: Duration,
}

impl Terms {
    /// Returns true if `pulse` is from a fenced node, and was sent a lease or more after the heartbeat that these
    /// terms answer.
    pub fn is_too_old_to_thaw(&self, pulse: &Pulse) -> bool {
        pulse.posture == Posture::Fenced && pulse.sent >= self.stamp + self.lease
    }
}

/// Terms never travel without what was released, or a thaw would let those pods run and those volumes be written.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Orders {
    pub terms: Terms,
    pub condemned: BTreeSet<PodUid>,
    /// Pods that someone else has deleted, in orders whose sender cannot tell whether the node is fenced. They are
    /// condemned only if it is; otherwise they keep their grace period.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deleted: BTreeSet<PodUid>,
    /// The boot whose volumes have been given to other nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandoned: Option<BootId>,
}

impl From<Terms> for Orders {
    fn from(terms: Terms) -> Self {
        Self { terms, condemned: BTreeSet::new(), deleted: BTreeSet::new(), abandoned: None }
    }
}
