//! The aggregator's program, around the real [`Observer`], [`Tenure`] and [`decide`].

use std::{rc::Rc, sync::Arc, time::Duration};

use coroner_core::{Case, Decision, Inquest, Member, Observer, Tenure, decide};
use coroner_protocol::{Heartbeat, Moment};

use super::{
    Sabotage,
    agent::{Answer, Caller},
    cluster::{Lock, Objects},
    network::{CONTROL_PLANE, Traffic},
    pass::Pass,
    timeline::{Clock, Time, secs},
    world::{Message, World},
};

/// How often a node with nothing happening to it is looked at.
const GLANCE: Duration = secs(1);

pub struct Replica {
    pub run: u64,
    pub host: usize,
    pub clock: Clock,
    pub observer: Observer,
    pub tenure: Tenure,
    pub dockets: Vec<Docket>,
    campaign_at: Moment,
}

/// What a replica has on one node, besides its signals.
#[derive(Default)]
pub struct Docket {
    pub cached: Rc<Objects>,
    pub pass: Option<Pass>,
    pub inquire_at: Moment,
    pub glance_at: Moment,
    /// For the audit only.
    pub heard: Option<Time>,
}

/// A write to the leader's Lease.
pub struct Bid {
    slot: usize,
    run: u64,
    version: u64,
    sent: Moment,
}

impl World {
    pub(super) fn run_replica(&mut self, slot: usize) {
        self.start_replica(slot);
        let Some(replica) = self.replicas[slot].as_ref().filter(|_| !self.faults.stalled_replicas[slot]) else {
            return;
        };
        if self.reaches_api(replica.host) {
            self.watch(slot);
            self.campaign(slot);
        }
        self.take_census(slot);
        for node in 0..self.names.len() {
            if self.needs_pass(slot, node) {
                self.begin_pass(slot, node);
            }
        }
    }

    pub(super) fn replica_hears(&mut self, slot: usize, caller: Caller, heartbeat: Heartbeat) {
        let time = self.now();
        let Some(replica) = &mut self.replicas[slot] else { return };
        let (now, host, pulse) = (replica.clock.read(time), replica.host, heartbeat.pulse.clone());
        replica.observer.signals_mut(&pulse.node, now).hear(heartbeat, now);
        let docket = &mut replica.dockets[caller.node];
        docket.heard = Some(time);
        if replica.tenure.leading_since(now).is_some() {
            let guidance = Arc::clone(&docket.cached.guidance);
            let answer = Answer::Leader(match self.options.sabotage {
                Some(Sabotage::ExpiredOrdersSent) => guidance,
                _ => guidance.withhold_expired_orders(&pulse),
            });
            self.send(host, caller.node, Traffic::Leader, Message::Answer { caller, pulse, answer });
        }
    }

    pub(super) fn land_bid(&mut self, bid: Bid) {
        if self.faults.api_is_down || self.cluster.lock.version != bid.version {
            return;
        }
        self.cluster.lock = Lock { holder: Some(bid.run), version: bid.version + 1 };
        if let Some(host) = self.replicas[bid.slot].as_ref().map(|replica| replica.host) {
            self.send(CONTROL_PLANE, host, Traffic::Api, Message::Won { slot: bid.slot, bid });
        }
    }

    pub(super) fn win(&mut self, bid: &Bid) {
        let now = self.now();
        if let Some(replica) = self.replicas[bid.slot].as_mut().filter(|replica| replica.run == bid.run) {
            replica.tenure.won(bid.sent, replica.clock.read(now));
        }
    }

    /// `None` unless the replica leads.
    pub(super) fn case<'a>(
        &'a self,
        slot: usize,
        node: usize,
        objects: &'a Objects,
        inquest: Option<&'a Inquest>,
    ) -> Option<Case<'a>> {
        let Replica { clock, observer, tenure, .. } = self.replicas[slot].as_ref()?;
        let (now, name) = (clock.read(self.now()), &self.names[node]);
        Some(Case {
            now,
            timestamp: "",
            settings: &self.settings,
            paused: self.faults.paused,
            name,
            spec: &objects.spec,
            status: &objects.status,
            node: objects.node.as_ref(),
            pods: &objects.pods,
            attachments: &objects.attachments,
            listening_since: observer.listening_since(tenure.leading_since(now)?, now),
            signals: observer.signals(name)?,
            crowd: *observer.crowd(),
            peers: observer.peers(),
            inquest,
        })
    }

    fn start_replica(&mut self, slot: usize) {
        if self.replicas[slot].is_some() || self.faults.killed_replicas[slot] || self.faults.uninstalled {
            return;
        }
        let host = self.rng.usize(..self.names.len());
        let is_taken = self.replicas.iter().flatten().any(|replica| replica.host == host);
        let Some(machine) = self.machines[host].as_ref().filter(|_| !is_taken && self.reaches_api(host)) else {
            return;
        };
        let (clock, now) = (machine.clock, machine.clock.read(self.now()));
        self.replicas[slot] = Some(Replica {
            run: self.rng.u64(..),
            host,
            clock,
            observer: Observer::new(now),
            tenure: Tenure::default(),
            dockets: self.names.iter().map(|_| Docket::default()).collect(),
            campaign_at: now,
        });
        self.list(slot);
    }

    fn watch(&mut self, slot: usize) {
        if !self.faults.silent_watches[slot] {
            self.list(slot);
        }
    }

    fn list(&mut self, slot: usize) {
        let time = self.now();
        let Some(Replica { clock, observer, dockets, .. }) = &mut self.replicas[slot] else { return };
        for ((docket, live), name) in dockets.iter_mut().zip(&self.cluster.objects).zip(&self.names) {
            if Rc::ptr_eq(&docket.cached, live) {
                continue;
            }
            if let Some(renewal) = live.renewal.as_ref().filter(|_| live.renewal != docket.cached.renewal) {
                let now = clock.read(time);
                observer.signals_mut(name, now).watch_renewal(renewal.clone(), now);
            }
            docket.cached = Rc::clone(live);
        }
    }

    fn campaign(&mut self, slot: usize) {
        let (time, Lock { holder, version }) = (self.now(), self.cluster.lock);
        let Some(replica) = &mut self.replicas[slot] else { return };
        let (now, run, host) = (replica.clock.read(time), replica.run, replica.host);
        if now < replica.campaign_at {
            return;
        }
        if holder.is_none_or(|holder| holder == run) || replica.tenure.rival_has_expired(&version.to_string(), now) {
            replica.campaign_at = now + Tenure::RENEW_EVERY;
            self.send(host, CONTROL_PLANE, Traffic::Api, Message::Bid(Bid { slot, run, version, sent: now }));
        } else {
            replica.campaign_at = now + Tenure::RENEW_EVERY / 5;
        }
    }

    fn take_census(&mut self, slot: usize) {
        let time = self.now();
        let Some(Replica { clock, observer, tenure, dockets, .. }) = &mut self.replicas[slot] else { return };
        let member = |(node, name): (usize, _)| {
            let Objects { status, node: facts, .. } = &*dockets[node].cached;
            let zone =
                ["a", "b", "c", "d"].get(node % self.scenario.zones).copied().filter(|_| self.scenario.zones > 1);
            Member { name, status: Some(status), ready: facts.as_ref().map(|facts| facts.ready), zone }
        };
        let members: Vec<_> = self.names.iter().enumerate().map(member).collect();
        let now = clock.read(time);
        observer.census(&members, tenure.leading_since(now), &self.settings, now);
    }

    /// Decides on cached facts, which only ever leads to a live pass.
    fn needs_pass(&mut self, slot: usize, node: usize) -> bool {
        let Some(replica) = &self.replicas[slot] else { return false };
        let (now, docket) = (replica.clock.read(self.now()), &replica.dockets[node]);
        if docket.pass.is_some() || now < docket.glance_at {
            return false;
        }
        let Some(case) = self.case(slot, node, &docket.cached, None) else { return false };
        let (is_needed, again) = match decide(&case) {
            Decision::Wait(until) => (false, until),
            Decision::Inquire => (now >= docket.inquire_at, docket.inquire_at),
            Decision::Proceed { status, steps, .. } => (*status != *case.status || !steps.is_empty(), Moment::NEVER),
            Decision::Forget => (false, Moment::NEVER),
        };
        if let Some(replica) = &mut self.replicas[slot] {
            replica.dockets[node].glance_at = again.min(now + GLANCE);
        }
        is_needed
    }
}
