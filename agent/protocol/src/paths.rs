//! How well an agent's heartbeats are answered. It is shown to people and decides nothing.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Lease, Moment, NodeName};

/// A longer gap is an outage, which no sensible lease would ride out, unless the lease is itself that long.
const OUTAGE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Paths {
    /// The witnesses that have not answered for a lease.
    pub silent_witnesses: BTreeSet<NodeName>,
    /// The longest gap that the leader may not know of, or else the last that it was told.
    pub gap: Option<Gap>,
}

/// A time in which neither the leader nor a quorum of witnesses renewed the lease. Any shorter lease would have lapsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub ended: Moment,
    #[serde(with = "crate::duration")]
    pub length: Duration,
}

/// Only the agent can measure a gap: the leader sees neither lost answers nor what the witnesses make up for.
#[derive(Default)]
pub struct GapMeter {
    renewed: Option<Moment>,
    gap: Option<Gap>,
}

impl GapMeter {
    /// Call it after every change to `lease`, with the interval between heartbeats.
    pub fn observe(&mut self, lease: &Lease, interval: Duration, now: Moment) {
        // A lease that has no witnesses is never armed, and one with a quorum of standing promises cannot lapse.
        let witnessed = lease.witnessed_up_to().filter(|moment| *moment != Moment::NEVER);
        let Some((witnessed, terms)) = witnessed.zip(lease.terms()) else {
            self.renewed = None;
            return;
        };
        let renewed = witnessed.max(lease.led_up_to());
        let before = *self.renewed.get_or_insert(renewed);
        if renewed <= before {
            return;
        }
        self.renewed = Some(renewed);
        let length = Duration::from_millis(now.since(before).as_millis() as u64);
        let is_notable = length > interval.saturating_mul(3) / 2 && length <= OUTAGE.max(terms.lease.saturating_mul(2));
        if is_notable && self.gap.is_none_or(|gap| gap.length < length || gap.ended < lease.led_up_to()) {
            self.gap = Some(Gap { ended: now, length });
        }
    }

    pub fn paths(&self, lease: &Lease, now: Moment) -> Paths {
        Paths { silent_witnesses: lease.silent_witnesses(now), gap: self.gap }
    }
}
