//! One aggregator's memory of every node. Followers keep it too, so that a new leader starts informed.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use coroner_protocol::{Moment, NodeName, Vigil};

use crate::{
    Crowd, Peers, Phase, Settings, Signals, Status,
    brakes::{self, SilentNode},
    rush::{LONGEST_QUEUE, Rush},
    witnesses::Peer,
};

/// How long a witness may be silent before it is replaced. It outlasts the restart of an agent.
const WITNESS_PATIENCE: Duration = Duration::from_secs(20);

/// A node as the census sees it.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub name: &'a NodeName,
    pub status: Option<&'a Status>,
    /// `None` when there is no Node.
    pub ready: Option<bool>,
    pub zone: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observer {
    vigil: Vigil,
    nodes: HashMap<NodeName, Signals>,
    crowd: Crowd,
    rush: Rush,
    peers: Arc<Peers>,
}

/// For the model check, which tells states apart by their hashes.
impl Hash for Observer {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { vigil, nodes, crowd, rush, peers } = self;
        (vigil, BTreeMap::from_iter(nodes), crowd, rush, peers).hash(hasher);
    }
}

impl Observer {
    pub fn new(now: Moment) -> Self {
        Self {
            vigil: Vigil::new(now),
            nodes: HashMap::new(),
            crowd: Crowd::default(),
            rush: Rush::default(),
            peers: Arc::default(),
        }
    }

    pub fn signals(&self, node: &NodeName) -> Option<&Signals> {
        self.nodes.get(node)
    }

    pub fn signals_mut(&mut self, node: &NodeName, now: Moment) -> &mut Signals {
        self.nodes.entry(node.clone()).or_insert_with(|| Signals::new(now))
    }

    pub fn crowd(&self) -> &Crowd {
        &self.crowd
    }

    pub fn peers(&self) -> &Arc<Peers> {
        &self.peers
    }

    /// From when silence counts: a new leader does not know what the old one promised, and a stalled one was deaf.
    pub fn listening_since(&self, leading_since: Moment, now: Moment) -> Moment {
        self.vigil.attentive_since(now).max(leading_since)
    }

    /// Shows that the aggregator is not stalled, between two censuses.
    pub fn tick(&mut self, now: Moment) {
        self.vigil.tick(now);
    }

    /// Looks at all nodes together. Call it at least once a second, on followers too.
    pub fn census(&mut self, members: &[Member<'_>], leading_since: Option<Moment>, settings: &Settings, now: Moment) {
        self.tick(now);
        let attentive_since = self.vigil.attentive_since(now);
        let listening_since = self.listening_since(leading_since.unwrap_or(now), now);
        let patience = if self.rush.is_on(now) { LONGEST_QUEUE } else { WITNESS_PATIENCE }.max(settings.lease);
        let (mut silent, mut peers, mut total, mut unheard) = (Vec::new(), Vec::new(), 0, 0);
        for member in members {
            let signals = self.signals_mut(member.name, now);
            note_progress(signals, member, now);
            let phase = member.status.map(|status| status.phase);
            if phase == Some(Phase::Removed) {
                continue;
            }
            total += 1;
            unheard += usize::from(signals.heard().is_none_or(|(at, _)| now.since(*at) > settings.lease / 2));
            if is_silent(signals, member, attentive_since, settings, now) {
                // The death of a node that was found dead before we started is not news.
                let fell = signals.last_seen().or((phase != Some(Phase::Dead)).then_some(signals.first_seen));
                silent.push(SilentNode { name: member.name.clone(), fell });
            } else if signals.grouped_at < signals.last_life() {
                signals.grouped_at = None;
            }
            if member.ready.is_some() {
                peers.extend(peer(signals, member, listening_since, patience, settings, now));
            }
        }
        let grouped = brakes::groups(&silent);
        self.rush.count(unheard, now);
        self.crowd = Crowd { silent: silent.len(), total, is_rushing: self.rush.is_on(now) };
        for node in &silent {
            let signals = self.nodes.get_mut(&node.name).expect("every member was given signals");
            // The mark stays when the rest of the crowd comes back, for the last to return must not be taken for
            // dead. But to an aggregator that has only just started, everyone is a crowd.
            let earlier = signals.grouped_at;
            signals.grouped_at = match (self.crowd.is_majority(), grouped.contains(&node.name)) {
                (true, _) if signals.last_seen().is_some() => Some(now),
                (_, true) => earlier.or(Some(now)),
                _ => earlier.filter(|_| signals.last_seen().is_some()),
            };
        }
        if !self.peers.is_made_of(&peers) {
            self.peers = Arc::new(Peers::new(&peers));
        }
    }

    /// Drops what is known of nodes that are no longer members, once no promise to them can be outstanding.
    pub fn forget_others(&mut self, is_member: impl Fn(&NodeName) -> bool, now: Moment) {
        const LONGER_THAN_ANY_LEASE: Duration = Duration::from_secs(600);
        self.nodes.retain(|name, signals| {
            is_member(name) || now.since(signals.last_life().unwrap_or(signals.first_seen)) < LONGER_THAN_ANY_LEASE
        });
    }
}

/// Starts the timers that run from a change in the Node or the record.
fn note_progress(signals: &mut Signals, member: &Member<'_>, now: Moment) {
    signals.not_ready_since = (member.ready == Some(false)).then(|| signals.not_ready_since.unwrap_or(now));
    let incident = member.status.and_then(Status::open_incident).map(|incident| incident.id);
    if signals.incident_seen.map(|(id, _)| id) != incident {
        signals.incident_seen = incident.map(|id| (id, now));
        signals.verdict_seen = None;
    }
    if member.status.is_some_and(|status| status.phase.has_verdict()) {
        signals.verdict_seen.get_or_insert(now);
    }
    let lapse = member.status.and_then(|status| Some(status.open_incident()?.lapse.as_ref()?.epoch));
    if signals.lapse_seen.map(|(epoch, _)| epoch) != lapse {
        signals.lapse_seen = lapse.map(|epoch| (epoch, now));
    }
}

/// Half a lease, so that all of a group are counted before the first of them can be judged.
fn is_silent(
    signals: &Signals,
    member: &Member<'_>,
    attentive_since: Moment,
    settings: &Settings,
    now: Moment,
) -> bool {
    let grace = settings.lease / 2;
    let heard = signals.last_life().unwrap_or(signals.first_seen).max(attentive_since);
    // Without an agent, signs of life come only as often as the kubelet renews its Lease.
    let never_had_agent = member.status.is_none_or(|status| status.charter.is_none()) && signals.heard.is_none();
    let lives_by_kubelet = signals.outlived_agent(grace) || (never_had_agent && member.ready == Some(true));
    now.since(heard) > grace && !(lives_by_kubelet && now < signals.renewal_missed_at())
}

fn peer<'a>(
    signals: &Signals,
    member: &Member<'a>,
    listening_since: Moment,
    patience: Duration,
    settings: &Settings,
    now: Moment,
) -> Option<Peer<'a>> {
    let heard = signals.heard.as_ref();
    let enrolled = heard.is_some() || member.status.is_some_and(|status| status.charter.is_some());
    let silent_for = now.since(heard.map_or(signals.first_seen, |(at, _)| *at).max(listening_since));
    let available = heard.is_some_and(|(at, heartbeat)| now.since(*at) < settings.lease && !heartbeat.pulse.leaving);
    (enrolled && silent_for < patience).then_some(Peer { name: member.name, zone: member.zone, available })
}
