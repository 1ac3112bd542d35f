//! The cluster's worst heartbeat gaps, in bounded space.
//!
//! They ride on the leader's Lease, which is written anyway and outlives every pod. A gap is kept for as long as it is
//! among the worst of some period that ends now, so any such period can be asked about.

use std::{cmp::Reverse, time::Duration};

use coroner_protocol::NodeName;
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::words::whole_seconds;

const ANNOTATION: &str = "coroner.dev/gaps";
/// How many nodes are ranked for a period.
const RANKED: usize = 5;
/// About 4 kB. Gaps of random length need about 50 places for each 100,000.
const MOST_KEPT: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gaps {
    /// When measuring began.
    pub since: Timestamp,
    /// Newest first.
    worst: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub node: NodeName,
    pub at: Timestamp,
    pub millis: u64,
}

impl Gap {
    pub fn length(&self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

impl Gaps {
    pub fn new(now: Timestamp) -> Self {
        Self { since: whole_seconds(now), worst: Vec::new() }
    }

    pub fn read(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(ANNOTATION)?).ok()
    }

    /// Takes what an earlier leader left on `lease`, and puts the whole in its place.
    pub fn merge_onto(&mut self, lease: &mut Lease) {
        if let Some(stored) = Self::read(lease).filter(|stored| stored != self) {
            self.since = self.since.min(stored.since);
            stored.worst.into_iter().for_each(|gap| self.insert(gap));
        }
        lease.annotations_mut().extend(serde_json::to_string(self).map(|text| (ANNOTATION.into(), text)));
    }

    pub fn note(&mut self, node: &NodeName, length: Duration, at: Timestamp) {
        // Rounded up, since equal gaps displace each other.
        let millis = u64::try_from(length.as_millis().next_multiple_of(100)).unwrap_or(u64::MAX);
        self.insert(Gap { node: node.clone(), at: whole_seconds(at), millis });
    }

    /// The worst gap of each of the worst nodes since `start`, longest first.
    pub fn worst_since(&self, start: Timestamp) -> Vec<Gap> {
        let mut ranking = Vec::new();
        self.worst.iter().take_while(|gap| gap.at >= start).for_each(|gap| _ = rank(&mut ranking, gap));
        ranking
    }

    fn insert(&mut self, gap: Gap) {
        self.worst.push(gap);
        self.worst.sort_by(|a, b| (b.at, b.millis, &a.node).cmp(&(a.at, a.millis, &b.node)));
        let (mut ranking, mut places) = (Vec::new(), Vec::new());
        self.worst.retain(|gap| rank(&mut ranking, gap).inspect(|place| places.push(*place)).is_some());
        if self.worst.len() > MOST_KEPT {
            let least = (0..places.len()).max_by_key(|&index| (places[index], Reverse(self.worst[index].millis)));
            self.worst.remove(least.expect("there are too many"));
        }
    }
}

/// Enters a gap into the ranking of later ones, and returns its place if it gets one.
fn rank(ranking: &mut Vec<Gap>, gap: &Gap) -> Option<usize> {
    let place = ranking.partition_point(|later| later.millis >= gap.millis);
    if place >= RANKED || ranking[..place].iter().any(|later| later.node == gap.node) {
        return None;
    }
    ranking.retain(|later| later.node != gap.node);
    ranking.insert(place, gap.clone());
    ranking.truncate(RANKED);
    Some(place)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second as i64).unwrap()
    }

    /// One gap a second, of so many tenths of a second.
    fn noted(history: &[(NodeName, u64)]) -> Gaps {
        let mut gaps = Gaps::new(at(0));
        for (second, (node, tenths)) in history.iter().enumerate() {
            gaps.note(node, Duration::from_millis(100 * tenths), at(second));
        }
        gaps
    }

    #[test]
    fn every_period_that_ends_now_has_the_worst_gaps_that_a_full_history_would_give() {
        let mut random = StdRng::seed_from_u64(1);
        for nodes in [1, 8, 5000] {
            let gap = |_| (format!("n{}", random.random_range(0..nodes)).into(), random.random_range(15..300));
            let history: Vec<(NodeName, u64)> = (0..5000).map(gap).collect();
            let gaps = noted(&history);
            for start in [0, 2500, 4900, 4998, 5000] {
                let mut by_node = BTreeMap::<_, u64>::new();
                for (node, tenths) in &history[start..] {
                    by_node.entry(node).and_modify(|worst| *worst = (*worst).max(*tenths)).or_insert(*tenths);
                }
                let mut expected: Vec<_> = by_node.into_values().map(|tenths| 100 * tenths).collect();
                expected.sort_by_key(|millis| Reverse(*millis));
                expected.truncate(RANKED);
                assert_eq!(Vec::from_iter(gaps.worst_since(at(start)).iter().map(|gap| gap.millis)), expected);
            }
        }
    }

    #[test]
    fn ever_shorter_gaps_on_five_thousand_nodes_stay_small_and_keep_the_worst() {
        let history: Vec<_> = (0..5000).map(|index| (format!("worker-{index}").into(), 6000 - index)).collect();
        let (mut gaps, mut lease) = (noted(&history), Lease::default());
        gaps.merge_onto(&mut lease);
        assert!(lease.annotations()[ANNOTATION].len() < 5000);
        assert_eq!(gaps.worst_since(at(0))[0].millis, 600_000);
    }

    #[test]
    fn a_new_leader_keeps_the_old_ones_gaps_and_counts_none_twice() {
        let mut lease = Lease::default();
        noted(&[("a".into(), 30), ("b".into(), 20)]).merge_onto(&mut lease);
        let mut successor = Gaps::new(at(100));
        successor.note(&"b".into(), Duration::from_secs(2), at(1));
        successor.merge_onto(&mut lease);
        assert_eq!(Gaps::read(&lease), Some(noted(&[("a".into(), 30), ("b".into(), 20)])));
    }

    #[test]
    fn an_unreadable_annotation_is_replaced() {
        let mut lease = Lease::default();
        lease.annotations_mut().insert(ANNOTATION.into(), "{".into());
        Gaps::new(at(0)).merge_onto(&mut lease);
        assert_eq!(Gaps::read(&lease), Some(Gaps::new(at(0))));
    }
}
