//! The live read of what a batch of deletions would cascade to. All the tasks of a batch share one read.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use coroner_sweep::{Cascades, DependentSearch, Hindrance, Kind, ListOutcome, OwnershipGraph, Plan, Survey, Task};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    SweepError, Sweeper,
    discovery::list_served_kinds,
    follow::{Selection, resource},
};
use crate::kubernetes::ApiError;

const MAX_CONCURRENT_LISTS: usize = 8;
/// How long a snapshot serves its batch. A slower read serves for as long as it took, so that a large cluster makes
/// progress. A longer time saves lists, but a `keep` that is set on a dependent during it is not seen.
const MIN_SNAPSHOT_LIFETIME: Duration = Duration::from_secs(2);
/// How long a 403 response is cached, which keeps repeated denials out of the audit log.
const DENIAL_LIFETIME: Duration = Duration::from_secs(60);

pub struct CascadeSnapshot {
    cascades: Cascades,
    /// The UID and version of each task. A task that became due after the read must not rely on it.
    batch: HashSet<(String, String)>,
    /// When the read ended.
    pub read_time: Instant,
    expires_at: Instant,
    /// The kinds that were not searched, since the sweep may not list them.
    pub forbidden_kinds: Vec<String>,
}

/// The expiry time of each cached 403 response, by kind and namespace.
#[derive(Default)]
pub struct DenialCache(RefCell<HashMap<(Kind, String), Instant>>);

impl CascadeSnapshot {
    pub fn is_valid_for(&self, task: &Task) -> bool {
        Instant::now() < self.expires_at && self.batch.contains(&get_version(task))
    }

    pub fn find_hindrance(&self, plan: &Plan, task: &Task) -> Option<Hindrance> {
        self.cascades.find_hindrance(plan, task)
    }
}

impl Sweeper {
    pub(super) async fn read_cascades(&self, survey: &Survey, tasks: &[Task]) -> Result<CascadeSnapshot, SweepError> {
        let start = Instant::now();
        self.denials.0.borrow_mut().retain(|_, expires_at| start < *expires_at);
        // The plan's kinds can be outdated: it is replaced only when its watches change.
        let served = list_served_kinds(&self.client).await?;
        let search = DependentSearch::new(&self.plan, tasks);
        let graph = RefCell::new(OwnershipGraph::new(served.kinds.clone(), survey.kept_namespaces.clone()));
        served.unknown_groups.iter().for_each(|group| graph.borrow_mut().record_unknown_group(group));

        let lists =
            served.kinds.iter().flat_map(|kind| search.list_namespaces(kind).into_iter().map(move |it| (kind, it)));
        let mut forbidden = self.list_into_graph(&graph, tasks, lists.collect()).await;
        let cluster_wide = forbidden.iter().filter(|(kind, namespace)| kind.is_namespaced && namespace.is_empty());
        let fallbacks =
            cluster_wide.flat_map(|&(kind, _)| search.fallback_namespaces.iter().map(move |it| (kind, &**it)));
        self.list_into_graph(&graph, tasks, fallbacks.collect()).await;

        let volumes =
            served.kinds.iter().find(|it| it.is("", "persistentvolumes") && search.list_namespaces(it).is_empty());
        if let Some(volumes) = volumes.filter(|_| graph.borrow().deletes_claim(tasks)) {
            forbidden.extend(self.list_into_graph(&graph, tasks, vec![(volumes, "")]).await);
        }

        let mut forbidden_kinds: Vec<_> = forbidden.iter().map(|(kind, _)| kind.to_string()).collect();
        forbidden_kinds.sort();
        forbidden_kinds.dedup();
        Ok(CascadeSnapshot {
            cascades: graph.into_inner().into_cascades(),
            batch: tasks.iter().map(get_version).collect(),
            read_time: Instant::now(),
            expires_at: Instant::now() + start.elapsed().max(MIN_SNAPSHOT_LIFETIME),
            forbidden_kinds,
        })
    }

    /// Each of `lists` is a kind and a namespace. Returns those that are forbidden.
    async fn list_into_graph<'a>(
        &self,
        graph: &RefCell<OwnershipGraph>,
        tasks: &[Task],
        lists: Vec<(&'a Kind, &'a str)>,
    ) -> Vec<(&'a Kind, &'a str)> {
        let reads = stream::iter(lists).map(async |(kind, namespace)| {
            let outcome = self.list_kind(graph, tasks, kind, namespace).await;
            let is_forbidden = matches!(outcome, ListOutcome::Forbidden);
            graph.borrow_mut().record_list(kind, namespace, outcome);
            is_forbidden.then_some((kind, namespace))
        });
        reads.buffer_unordered(MAX_CONCURRENT_LISTS).collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    async fn list_kind(
        &self,
        graph: &RefCell<OwnershipGraph>,
        tasks: &[Task],
        kind: &Kind,
        namespace: &str,
    ) -> ListOutcome {
        let cache_key = (kind.clone(), namespace.to_owned());
        if self.denials.0.borrow().contains_key(&cache_key) {
            return ListOutcome::Forbidden;
        }
        let selection = Selection::new(resource(kind)).within(namespace);
        let selection = if OwnershipGraph::needs_contents(kind, tasks) { selection.whole() } else { selection };
        match selection.list(&self.client, |object| graph.borrow_mut().insert_object(kind, &object)).await {
            Ok(()) => ListOutcome::Complete,
            Err(SweepError::Unreadable { cause: ApiError::Refused(status), .. }) if status.code == 403 => {
                // Helm updates the rules before the roles, so the denial of a watched kind can end at any moment.
                if !self.plan.sources.iter().any(|source| self.plan.kinds[source.kind] == *kind) {
                    self.denials.0.borrow_mut().insert(cache_key, Instant::now() + DENIAL_LIFETIME);
                }
                ListOutcome::Forbidden
            }
            Err(error) => ListOutcome::Failed(error.to_string()),
        }
    }
}

fn get_version(task: &Task) -> (String, String) {
    (task.subject.uid.clone(), task.subject.version.clone())
}
