//! Choosing who witnesses, and who probes, a node.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use coroner_protocol::{NodeName, Witnesses};

const MOST_WITNESSES: usize = 5;
/// With five witnesses, the loss of one zone then leaves both a quorum and a majority.
const MOST_PER_ZONE: usize = 2;
/// With fewer there is no quorum that tolerates the loss of one.
pub(crate) const FEWEST_WITNESSES: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Peer<'a> {
    pub name: &'a NodeName,
    pub zone: Option<&'a str>,
    /// Heard just now. A peer that is not keeps the duties that it has, but is given no more.
    pub available: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Standing {
    zone: Option<String>,
    available: bool,
}

/// The nodes that can serve as witnesses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Peers {
    by_name: BTreeMap<NodeName, Standing>,
    /// The available peers by a hash of their names, since neighbours by name tend to share a chassis.
    ring: Vec<(u64, NodeName)>,
    available_per_zone: BTreeMap<String, usize>,
}

fn ring_position(name: &NodeName) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

impl Peers {
    pub(crate) fn new(peers: &[Peer<'_>]) -> Self {
        let available = || peers.iter().filter(|peer| peer.available);
        let mut ring: Vec<_> = available().map(|peer| (ring_position(peer.name), peer.name.clone())).collect();
        ring.sort_unstable();
        let mut available_per_zone = BTreeMap::new();
        for zone in available().filter_map(|peer| peer.zone) {
            *available_per_zone.entry(zone.into()).or_default() += 1;
        }
        let standing = |peer: &Peer<'_>| Standing { zone: peer.zone.map(Into::into), available: peer.available };
        Self { ring, available_per_zone, by_name: peers.iter().map(|it| (it.name.clone(), standing(it))).collect() }
    }

    pub(crate) fn is_made_of(&self, peers: &[Peer<'_>]) -> bool {
        let ours =
            self.by_name.iter().map(|(name, it)| Peer { name, zone: it.zone.as_deref(), available: it.available });
        ours.eq(peers.iter().copied())
    }

    /// The available peers other than `subject`, in an order that spreads the load.
    pub(crate) fn around<'a>(&'a self, subject: &'a NodeName) -> impl Iterator<Item = &'a NodeName> {
        let position = ring_position(subject);
        let (before, after) = self.ring.split_at(self.ring.partition_point(|(other, _)| *other < position));
        after.iter().chain(before).map(|(_, name)| name).filter(move |name| *name != subject)
    }

    /// The best witnesses for `subject`, changing as little of `current` as possible.
    pub(crate) fn choose(&self, subject: &NodeName, current: &Witnesses) -> Witnesses {
        let kept: Vec<_> = current.0.iter().filter(|name| self.by_name.contains_key(name)).collect();
        let candidates = || kept.iter().copied().chain(self.around(subject));
        let mut chosen = BTreeSet::new();
        let mut per_zone = BTreeMap::new();
        // Stopping at what the zones can offer saves a walk around a large ring.
        let spread = self.best_spread(subject).max(kept.len().min(MOST_PER_ZONE));
        for name in candidates() {
            if chosen.len() >= spread {
                break;
            }
            let count = self.by_name[name].zone.as_ref().map(|zone| per_zone.entry(zone).or_insert(0));
            if count.as_ref().is_none_or(|count| **count < MOST_PER_ZONE) && chosen.insert(name.clone()) {
                count.into_iter().for_each(|count| *count += 1);
            }
        }
        for name in candidates() {
            if chosen.len() >= MOST_WITNESSES {
                break;
            }
            chosen.insert(name.clone());
        }
        Witnesses(chosen)
    }

    /// How many witnesses `subject` can have without too many in one zone.
    fn best_spread(&self, subject: &NodeName) -> usize {
        let own = self.by_name.get(subject).filter(|peer| peer.available);
        let excess = |(zone, count): (&String, &usize)| {
            let others = count - usize::from(own.is_some_and(|peer| peer.zone.as_ref() == Some(zone)));
            others.saturating_sub(MOST_PER_ZONE)
        };
        let others = self.ring.len() - usize::from(own.is_some());
        (others - self.available_per_zone.iter().map(excess).sum::<usize>()).min(MOST_WITNESSES)
    }
}
