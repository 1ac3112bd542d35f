//! The agent's lease.
//!
//! A promise for a heartbeat lasts one lease from when the heartbeat was *sent*, so it runs out here before it does
//! for whoever gave it. The lease holds while the leader's promise does, or a quorum of the witnesses'. Once it has
//! lapsed no promise revives it, because the leader may have proved that instant; only new terms do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{BootId, Epoch, Incarnation, Moment, NodeName, Posture, Promise, Pulse, Terms};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lease {
    node: NodeName,
    boot: BootId,
    terms: Option<Terms>,
    posture: Posture,
    /// When the latest heartbeat that the leader answered was sent.
    leader: Moment,
    pledges: BTreeMap<NodeName, Pledge>,
    /// The deadline that was missed. Freeze delays count from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expired_at: Option<Moment>,
    #[serde(skip)]
    leaving: bool,
}

/// What one witness has promised.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Pledge {
    incarnation: Option<Incarnation>,
    /// When the latest heartbeat that it answered was sent; [`Moment::NEVER`] for a standing promise.
    answered: Option<Moment>,
    /// That heartbeat named its incarnation, so it is able to attest.
    introduced: bool,
    #[serde(skip)]
    took_goodbye: bool,
}

impl Pledge {
    fn is_standing(&self) -> bool {
        self.answered == Some(Moment::NEVER)
    }
}

impl Lease {
    pub fn new(node: NodeName, boot: BootId) -> Self {
        let (posture, leader) = (Posture::Unarmed, Moment::BOOT);
        Self { node, boot, terms: None, posture, leader, pledges: BTreeMap::new(), expired_at: None, leaving: false }
    }

    pub fn terms(&self) -> Option<&Terms> {
        self.terms.as_ref()
    }

    pub fn posture(&self) -> Posture {
        self.posture
    }

    pub(crate) fn boot(&self) -> &BootId {
        &self.boot
    }

    pub fn is_for(&self, node: &NodeName, boot: &BootId) -> bool {
        self.node == *node && self.boot == *boot
    }

    /// When the pods must be frozen, unless more promises arrive.
    pub fn deadline(&self) -> Moment {
        match (self.posture, &self.terms) {
            (Posture::Armed, Some(terms)) => {
                self.witnessed_up_to().unwrap_or(self.leader).max(self.leader) + terms.lease
            }
            (Posture::Fenced, _) => Moment::BOOT,
            _ => Moment::NEVER,
        }
    }

    /// Returns when the lease will expire or, if it has, when it did.
    pub(crate) fn get_expiry(&self) -> Moment {
        self.expired_at.filter(|_| self.posture == Posture::Fenced).unwrap_or_else(|| self.deadline())
    }

    /// When the latest heartbeat that a quorum of witnesses has answered was sent.
    pub fn witnessed_up_to(&self) -> Option<Moment> {
        let quorum = self.terms.as_ref()?.witnesses.quorum();
        let mut answered: Vec<_> = self.pledges.values().filter_map(|pledge| pledge.answered).collect();
        answered.sort_unstable_by(|a, b| b.cmp(a));
        answered.get(quorum.checked_sub(1)?).copied()
    }

    pub(crate) fn led_up_to(&self) -> Moment {
        self.leader
    }

    /// One that has left counts at once, and a new one only when it has had a lease in which to answer.
    pub(crate) fn silent_witnesses(&self, now: Moment) -> BTreeSet<NodeName> {
        let Some(terms) = &self.terms else { return BTreeSet::new() };
        let is_silent =
            |pledge: &Pledge| pledge.is_standing() || now >= pledge.answered.unwrap_or(terms.stamp) + terms.lease;
        self.pledges.iter().filter(|(_, pledge)| is_silent(pledge)).map(|(name, _)| name.clone()).collect()
    }

    pub fn tick(&mut self, now: Moment) {
        if self.posture == Posture::Armed && now >= self.deadline() {
            self.expired_at = Some(self.deadline());
            self.posture = Posture::Fenced;
        }
    }

    /// The pulse to send now to `witness`, or to an aggregator. The lease must be saved before it is sent.
    pub fn pulse(&self, witness: Option<&NodeName>, now: Moment) -> Pulse {
        let witnessed = self.terms.as_ref().is_some_and(|terms| {
            let able = |pledge: &&Pledge| {
                pledge.introduced
                    && !pledge.is_standing()
                    && pledge.answered.is_some_and(|sent| now < sent + terms.lease)
            };
            self.pledges.values().filter(able).count() >= terms.witnesses.majority()
        });
        Pulse {
            node: self.node.clone(),
            boot: self.boot.clone(),
            sent: now,
            epoch: self.epoch(),
            posture: self.posture,
            leaving: self.leaving,
            witnessed,
            addressee: witness.and_then(|name| self.pledges.get(name)?.incarnation),
        }
    }

    pub fn leader_promised(&mut self, pulse: &Pulse, now: Moment) {
        self.tick(now);
        self.leader = self.leader.max(pulse.sent);
    }

    pub fn witness_promised(&mut self, witness: &NodeName, pulse: &Pulse, promise: Promise, now: Moment) {
        self.tick(now);
        // The witness may have been dropped and chosen again since, and a later run of it forgotten.
        if pulse.addressee.is_none() && pulse.epoch != self.epoch() {
            return;
        }
        // An answer that was overtaken by one from the witness's successor must not restore a standing promise.
        let Some(pledge) = self.pledges.get_mut(witness).filter(|pledge| pledge.incarnation == pulse.addressee) else {
            return;
        };
        if pledge.incarnation != Some(promise.incarnation) {
            *pledge = Pledge { incarnation: Some(promise.incarnation), ..Pledge::default() };
        }
        pledge.answered = pledge.answered.max(Some(if promise.standing { Moment::NEVER } else { pulse.sent }));
        pledge.introduced |= pulse.addressee == pledge.incarnation;
        pledge.took_goodbye |= pulse.leaving;
        self.tick(now);
        self.disarm_if_dismissed();
    }

    /// Follows `terms` if they are newer. This is the only way out of a lapse.
    pub fn adopt(&mut self, terms: &Terms, now: Moment) {
        self.tick(now);
        let usable = !terms.armed || (now < terms.stamp + terms.lease && !self.leaving);
        if terms.boot != self.boot || terms.epoch <= self.epoch() || !usable {
            return;
        }
        self.posture = if terms.armed { Posture::Armed } else { Posture::Unarmed };
        self.expired_at = None;
        self.leader = self.leader.max(terms.stamp);
        let pledge = |name| self.pledges.get(name).cloned().unwrap_or_default();
        self.pledges = terms.witnesses.0.iter().map(|name| (name.clone(), pledge(name))).collect();
        self.terms = Some(terms.clone());
    }

    /// Starts the goodbye.
    pub fn leave(&mut self, now: Moment) {
        self.tick(now);
        self.leaving = true;
        self.disarm_if_dismissed();
    }

    /// Gives up the lease early: an armed agent that exits can no longer keep its deadline.
    pub(crate) fn forfeit(&mut self) {
        if self.posture == Posture::Armed {
            self.posture = Posture::Fenced;
        }
    }

    /// Disarms on an operator's word alone.
    pub fn break_glass(&mut self) {
        self.posture = Posture::Unarmed;
    }

    /// What a restart leaves of the lease: everything but the goodbye. It is not extended.
    pub fn restart(&mut self) {
        self.leaving = false;
        self.pledges.values_mut().for_each(|pledge| pledge.took_goodbye = false);
    }

    fn epoch(&self) -> Epoch {
        self.terms.as_ref().map(|terms| terms.epoch).unwrap_or_default()
    }

    /// With a quorum that will not attest, no later lapse can be proved. An earlier one may have been.
    fn disarm_if_dismissed(&mut self) {
        let Some(terms) = &self.terms else { return };
        let dismissals = self.pledges.values().filter(|pledge| pledge.took_goodbye || pledge.is_standing()).count();
        if self.leaving && self.posture == Posture::Armed && dismissals >= terms.witnesses.quorum() {
            self.posture = Posture::Unarmed;
        }
    }
}
