//! A force-delete of the frozen pod by someone else, and the orders that may still thaw it.

use coroner_protocol::{Epoch, Moment, Pulse, Terms};

use super::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct ExternalDeletion {
    time: Moment,
    /// The epochs of the record and of the annotation at `time`.
    stored_epoch: Epoch,
    annotated_epoch: Epoch,
    /// An order that was in flight at `time` has thawed the pod, which nothing can prevent.
    pub has_raced: bool,
}

impl ExternalDeletion {
    /// Returns true if `terms` or the heartbeat that they answer predate the deletion, and `pulse` was sent less than a
    /// lease after it.
    pub fn races_with_response(&self, terms: &Terms, pulse: &Pulse) -> bool {
        (terms.epoch <= self.stored_epoch || terms.stamp < self.time) && pulse.sent < self.time + terms.lease
    }

    /// Returns true if the annotation with `terms` was written before the deletion.
    pub fn races_with_annotation(&self, terms: &Terms) -> bool {
        terms.epoch <= self.annotated_epoch
    }
}

impl State {
    pub fn delete_frozen_pod(&mut self) -> Option<()> {
        self.pod.external_deletion = Some(ExternalDeletion {
            time: self.now(),
            stored_epoch: self.record.charter.as_ref()?.terms.epoch,
            annotated_epoch: self.annotation.terms.epoch,
            has_raced: false,
        });
        (!self.pod.running && !self.pod.deleted).then_some(())
    }

    /// Call it after the fence has followed an order. `is_race` says whether that order was in flight at the deletion.
    pub fn record_race(&mut self, is_race: impl FnOnce(&ExternalDeletion) -> bool) {
        if let Some(deletion) = self.pod.external_deletion.as_mut().filter(|_| self.pod.running) {
            deletion.has_raced |= is_race(deletion);
        }
    }
}
