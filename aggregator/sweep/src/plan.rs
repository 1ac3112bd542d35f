//! What must be watched for these rules on this cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::{Kind, Rules, Topic, claim::CLAIMANTS, rules::Rule, workload::can_be_active};

/// Each is a connection to the API server.
const MOST_WATCHES: usize = 1000;

#[derive(Debug, thiserror::Error)]
#[error("the rules need more than {MOST_WATCHES} watches, one for each kind in each namespace that they list")]
pub struct TooManyWatches;

/// One watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub kind: usize,
    /// With none, the whole cluster.
    pub namespace: Option<String>,
}

pub struct Plan {
    pub rules: Rc<Rules>,
    /// All that the cluster serves. Other types name a kind by its index here.
    pub kinds: Vec<Kind>,
    pub sources: Vec<Source>,
    /// The names in the rules that match nothing here, each with the reason.
    pub unserved: Vec<String>,
    /// Coroner's own namespaces.
    pub homes: Vec<String>,
    /// For each kind, the rules that sweep it.
    pub(crate) sweepers: Vec<Vec<usize>>,
    pub(crate) topics: BTreeSet<Topic>,
}

impl Plan {
    pub fn new(rules: Rc<Rules>, kinds: Vec<Kind>, homes: Vec<String>) -> Result<Self, TooManyWatches> {
        let sweepers = |kind| (0..rules.list.len()).filter(|&rule| rules.list[rule].sweeps(kind)).collect();
        let mut plan = Self {
            sweepers: kinds.iter().map(sweepers).collect(),
            unserved: rules.list.iter().flat_map(|rule| unserved(rule, &kinds)).collect(),
            rules: rules.clone(),
            kinds,
            homes,
            sources: Vec::new(),
            topics: BTreeSet::new(),
        };
        let mut places: BTreeMap<usize, BTreeSet<&str>> = BTreeMap::new();
        for kind in 0..plan.kinds.len() {
            for rule in plan.sweepers[kind].iter().map(|&rule| &rules.list[rule]) {
                let topics = plan.topics_of(rule, &plan.kinds[kind]);
                // A Namespace's pods and namesakes can be anywhere.
                let is_anywhere = !plan.kinds[kind].is_namespaced;
                let namespaces = rule.namespaces.iter().map(|name| if is_anywhere { "*" } else { name });
                for kind in topics.iter().flat_map(|&topic| plan.kinds_behind(topic)).chain([kind]) {
                    places.entry(kind).or_default().extend(namespaces.clone());
                }
                plan.topics.extend(topics);
            }
        }
        // For the keep annotation.
        places.extend(plan.find("", "namespaces").filter(|_| !places.is_empty()).map(|kind| (kind, ["*"].into())));
        for (kind, namespaces) in places {
            if namespaces.contains("*") || !plan.kinds[kind].is_namespaced {
                plan.sources.push(Source { kind, namespace: None });
            } else {
                plan.sources.extend(namespaces.into_iter().map(|name| Source { kind, namespace: Some(name.into()) }));
            }
            if plan.sources.len() > MOST_WATCHES {
                return Err(TooManyWatches);
            }
        }
        Ok(plan)
    }

    pub fn find(&self, group: &str, plural: &str) -> Option<usize> {
        self.kinds.iter().position(|kind| kind.is(group, plural))
    }

    /// Otherwise metadata is enough, and the contents of a Secret never reach this process.
    pub fn needs_contents(&self, kind: usize) -> bool {
        let reads_contents =
            |rule: &Rule| rule.query.is_some() || (rule.pods_finished && can_be_active(&self.kinds[kind]));
        self.kinds[kind].is("", "pods")
            || self.sweepers[kind].iter().any(|&rule| reads_contents(&self.rules.list[rule]))
            || (self.topics.contains(&Topic::Unreferenced) && self.kinds_behind(Topic::Unreferenced).contains(&kind))
    }

    /// The kinds whose objects answer a lookup. Empty if any of them is not served.
    pub fn kinds_behind(&self, topic: Topic) -> Vec<usize> {
        let kinds: Option<_> = match topic {
            Topic::NoNamesake(kind) => Some(vec![kind]),
            Topic::PodsFinished | Topic::Unmounted => self.find("", "pods").map(|pods| vec![pods]),
            Topic::Unanswerable => None,
            Topic::Unreferenced => CLAIMANTS.iter().map(|(group, plural, _)| self.find(group, plural)).collect(),
        };
        kinds.unwrap_or_default()
    }

    /// Whether both would watch the same things.
    pub fn watches_as(&self, other: &Self) -> bool {
        let watched = |plan: &Self| -> Vec<_> {
            plan.sources.iter().map(|source| (plan.kinds[source.kind].clone(), source.namespace.clone())).collect()
        };
        watched(self) == watched(other)
    }

    pub(crate) fn namesake_kind(&self, rule: &Rule) -> Option<usize> {
        let name = rule.no_namesake.as_ref()?;
        self.kinds.iter().position(|kind| name.names(kind))
    }

    fn topics_of(&self, rule: &Rule, kind: &Kind) -> Vec<Topic> {
        let claims = [Topic::Unmounted, Topic::Unreferenced].into_iter().filter(|_| asks_about_claim(rule, kind));
        let pods = rule.pods_finished.then_some(Topic::PodsFinished);
        claims.chain(pods).chain(self.namesake_kind(rule).map(Topic::NoNamesake)).collect()
    }
}

pub(crate) fn asks_about_claim(rule: &Rule, kind: &Kind) -> bool {
    kind.is("", "persistentvolumeclaims") && rule.query.as_ref().is_some_and(|query| query.reads_context())
}

fn unserved(rule: &Rule, kinds: &[Kind]) -> Vec<String> {
    let idle = rule.resources.iter().filter(|name| !kinds.iter().any(|kind| name.sweeps(kind) && rule.sweeps(kind)));
    let unknown = rule.no_namesake.iter().filter(|name| !kinds.iter().any(|kind| name.names(kind)));
    let describe = |name: &crate::KindName| {
        let cause = match kinds.iter().find(|kind| name.names(kind)) {
            None => "the cluster does not serve it (a kind is named by its lower-case plural)",
            Some(kind) if kind.is_never_swept() => "it is never swept",
            Some(kind) if kind.is_namespaced => "it cannot be deleted",
            Some(_) => "a cluster-wide kind is swept only if named with its group, and with no namespaces",
        };
        format!("rule `{}` matches nothing for `{name}`: {cause}", rule.id)
    };
    idle.chain(unknown).map(describe).collect()
}
