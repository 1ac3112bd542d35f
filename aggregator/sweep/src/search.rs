//! The lists that find the dependents of a batch of tasks.

use std::collections::BTreeSet;

use crate::{Kind, Plan, Task};

/// Above this number of namespaces, one cluster-wide list of a kind replaces the lists in each namespace.
const MAX_NAMESPACE_LISTS: usize = 8;

pub struct DependentSearch {
    /// A namespaced object has dependents only in its namespace. A cluster-wide object can have them anywhere.
    has_cluster_wide_task: bool,
    /// An empty name is the whole cluster.
    namespaces: BTreeSet<String>,
    /// Where to list a namespaced kind if its cluster-wide list is forbidden, since a Role may permit that.
    pub fallback_namespaces: BTreeSet<String>,
}

impl DependentSearch {
    pub fn new(plan: &Plan, tasks: &[Task]) -> Self {
        let has_cluster_wide_task = tasks.iter().any(|task| task.key.namespace.is_empty());
        let of_tasks = tasks.iter().map(|task| task.key.place(&plan.kinds[task.key.kind]));
        let of_tasks: BTreeSet<_> = of_tasks.filter(|name| !name.is_empty()).map(String::from).collect();
        let is_small = of_tasks.len() <= MAX_NAMESPACE_LISTS;
        let of_rules = plan.rules.list.iter().flat_map(|rule| &rule.namespaces).filter(|name| *name != "*");
        let of_rules = of_rules.filter(|name| has_cluster_wide_task || of_tasks.contains(*name));
        let fallback_namespaces = of_rules.chain(of_tasks.iter().filter(|_| is_small)).cloned().collect();
        let namespaces = if is_small && !has_cluster_wide_task { of_tasks } else { [String::new()].into() };
        Self { has_cluster_wide_task, namespaces, fallback_namespaces }
    }

    /// The namespaces in which to list `kind`. An empty name is the whole cluster.
    pub fn list_namespaces(&self, kind: &Kind) -> Vec<&str> {
        // The API server expires Events by itself, so none can be kept.
        let is_event = kind.is("", "events") || kind.is("events.k8s.io", "events");
        if is_event || !kind.is_deletable {
            Vec::new()
        } else if kind.is_namespaced {
            self.namespaces.iter().map(String::as_str).collect()
        } else {
            self.has_cluster_wide_task.then_some("").into_iter().collect()
        }
    }
}
