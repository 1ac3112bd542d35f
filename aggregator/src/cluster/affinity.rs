//! Which Nodes a pod or a volume may be on. It follows the scheduler's rules for labels, and ignores taints and capacity.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use coroner_protocol::NodeName;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, PodSpec};

use super::{Cluster, index::Searchable};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The only field that `matchFields` can name.
const NAME_FIELD: &str = "metadata.name";

/// A Node satisfies it if it meets every requirement of any one term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeAffinity {
    terms: Vec<Vec<Requirement>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl From<NodeSelectorRequirement> for Requirement {
    fn from(NodeSelectorRequirement { key, operator, values }: NodeSelectorRequirement) -> Self {
        Self { key, operator, values: values.unwrap_or_default() }
    }
}

impl Requirement {
    fn is_met(&self, name: &NodeName, labels: &BTreeMap<String, String>) -> bool {
        let value =
            if self.key == NAME_FIELD { Some(name.as_str()) } else { labels.get(&self.key).map(String::as_str) };
        let is_listed = || self.values.iter().any(|listed| Some(listed.as_str()) == value);
        let compare = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => compare().is_some_and(|order| order.is_gt()),
            "Lt" => compare().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }

    fn is_inclusion(&self) -> bool {
        self.operator == "In"
    }
}

impl From<NodeSelector> for NodeAffinity {
    fn from(selector: NodeSelector) -> Self {
        let terms = selector.node_selector_terms.into_iter().map(|term| {
            term.match_expressions.into_iter().chain(term.match_fields).flatten().map(Into::into).collect::<Vec<_>>()
        });
        // An empty term matches no Node.
        Self { terms: terms.filter(|term| !term.is_empty()).collect() }
    }
}

impl NodeAffinity {
    /// Combines a pod's `nodeSelector` and required node affinity. Returns `None` if it has neither.
    pub fn from_pod(spec: &PodSpec) -> Option<Self> {
        let required = spec.affinity.as_ref().and_then(|affinity| {
            affinity.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.clone()
        });
        let selector = spec.node_selector.clone().into_iter().flatten();
        let selector: Vec<_> =
            selector.map(|(key, value)| Requirement { key, operator: "In".into(), values: vec![value] }).collect();
        match required.map(Self::from) {
            Some(Self { terms }) => {
                Some(Self { terms: terms.into_iter().map(|term| [term, selector.clone()].concat()).collect() })
            }
            None => (!selector.is_empty()).then(|| Self { terms: vec![selector] }),
        }
    }

    pub fn is_satisfied_by(&self, name: &NodeName, labels: &BTreeMap<String, String>) -> bool {
        self.terms.iter().any(|term| term.iter().all(|requirement| requirement.is_met(name, labels)))
    }

    /// Returns true if it admits no Node but `node`, whichever Nodes join the cluster later.
    ///
    /// Each driver of local storage has a label of its own, but the label's value is the node's name.
    pub fn admits_only(&self, node: &NodeName) -> bool {
        self.list_mandatory_inclusions().any(|Requirement { key, values, .. }| {
            matches!(&values[..], [value] if value == node.as_str() || key == HOSTNAME_LABEL || key == NAME_FIELD)
        })
    }

    /// Returns the label values and node names that any term asks for.
    pub fn list_values(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().flatten().filter(|it| it.is_inclusion()).flat_map(|it| &it.values).map(String::as_str)
    }

    /// Returns the `In` requirements that every satisfying Node meets.
    fn list_mandatory_inclusions(&self) -> impl Iterator<Item = &Requirement> {
        self.terms.iter().filter(|_| self.terms.len() == 1).flatten().filter(|requirement| requirement.is_inclusion())
    }
}

/// The hashes of a Node's name and label values, under which it is indexed.
#[derive(PartialEq)]
pub struct LabelHashes(BTreeSet<u64>);

impl LabelHashes {
    pub fn new(name: &NodeName, labels: &BTreeMap<String, String>) -> Self {
        Self(labels.values().map(String::as_str).chain([name.as_str()]).map(hash_value).collect())
    }
}

impl Searchable for LabelHashes {
    type Term = u64;

    fn terms(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied()
    }
}

fn hash_value(value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Cluster {
    /// Returns true if a Node other than `node` satisfies all of `affinities`.
    pub(super) fn has_other_node(&self, node: &NodeName, affinities: &[&NodeAffinity]) -> bool {
        /// A requirement with this many candidates is no more selective than any other.
        const MAX_COUNTED_CANDIDATES: usize = 4;
        let is_alternative = |name: &NodeName| {
            let satisfies = |labels| affinities.iter().all(|affinity| affinity.is_satisfied_by(name, labels));
            name != node && self.nodes.get(name).is_some_and(|other| satisfies(&other.profile.labels))
        };
        // Thousands of pods may each be tied to one of thousands of Nodes, so the index is tried before a scan.
        let inclusions = affinities.iter().flat_map(|affinity| affinity.list_mandatory_inclusions());
        match inclusions.min_by_key(|it| self.list_candidates(it).take(MAX_COUNTED_CANDIDATES).count()) {
            Some(narrowest) => self.list_candidates(narrowest).any(|name| is_alternative(&name.into())),
            None => self.nodes.keys().any(is_alternative),
        }
    }

    fn list_candidates(&self, inclusion: &Requirement) -> impl Iterator<Item = &str> {
        inclusion.values.iter().flat_map(|value| self.node_labels.under(hash_value(value)))
    }
}
