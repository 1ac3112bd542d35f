//! The live read that comes before each round of deletions. It needs no aggregator, and no Coroner in the cluster.

use std::collections::{BTreeMap, BTreeSet};

use coroner_sweep::{Hindrance, Survey, Task, Trouble, identity, is_kept, is_silent};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Namespace, Node, Pod},
    },
    jiff::Timestamp,
};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{
    SweepError, Sweeper,
    follow::Selection,
    lineage::{Foundling, Tracer},
};
use crate::{
    cluster::{Hold, Wishes},
    kubernetes::{ApiError, KUBELET_LEASES, server_time},
    record::NodeRecord,
};

const MOST_LISTS_AT_ONCE: usize = 4;
/// In any other phase, one that is new to this program included, Coroner has doubts about the node.
const HEARD: [&str; 2] = ["Alive", "AgentDown"];

impl Sweeper {
    /// As much as these tasks need.
    pub(super) async fn survey(&self, tasks: &[Task]) -> Result<Survey, SweepError> {
        let now = server_time(&self.client).await?;
        let ((is_paused, kept_namespaces), mut nodes, held_nodes, (doubted, held_pods)) =
            tokio::try_join!(self.namespaces(), self.leases(now), self.holds(now), self.records())?;
        nodes.extend(doubted.into_iter().map(|node| (node, Some(Trouble::Silent))));
        for (node, is_held) in held_nodes {
            let trouble = nodes.entry(node).or_insert(Some(Trouble::Silent));
            *trouble = is_held.then_some(Trouble::Held).or(*trouble);
        }

        let troubled = nodes.iter().filter(|(_, trouble)| trouble.is_some()).map(|(node, _)| self.pods_on(node, tasks));
        let pods: Vec<_> = stream::iter(troubled).buffer_unordered(MOST_LISTS_AT_ONCE).try_concat().await?;
        let (mut tracer, mut stranded) = (Tracer::new(self, |_| true), Vec::new());
        for pod in pods {
            stranded.push(tracer.trace(pod).await);
        }
        Ok(Survey { now, halt: is_paused.then_some(Hindrance::Paused), kept_namespaces, nodes, held_pods, stranded })
    }

    async fn namespaces(&self) -> Result<(bool, BTreeSet<String>), SweepError> {
        let (mut paused, mut kept) = (false, BTreeSet::new());
        let visit = |namespace: Value| {
            paused |= self.plan.homes.contains(&name(&namespace)) && Wishes::from(&metadata(&namespace)).paused;
            kept.extend(is_kept(&namespace).then(|| name(&namespace)));
        };
        Selection::of::<Namespace>().list(&self.client, visit).await?;
        Ok((paused, kept))
    }

    async fn leases(&self, now: Timestamp) -> Result<BTreeMap<String, Option<Trouble>>, SweepError> {
        let mut nodes = BTreeMap::new();
        let visit = |lease: Value| _ = nodes.insert(name(&lease), is_silent(&lease, now).then_some(Trouble::Silent));
        Selection::of::<Lease>().within(KUBELET_LEASES).whole().list(&self.client, visit).await?;
        Ok(nodes)
    }

    async fn holds(&self, now: Timestamp) -> Result<Vec<(String, bool)>, SweepError> {
        let mut nodes = Vec::new();
        let visit = |node: Value| {
            let hold = Hold::read(&metadata(&node).annotations.unwrap_or_default(), now);
            nodes.push((name(&node), hold.is_some()));
        };
        Selection::of::<Node>().list(&self.client, visit).await?;
        Ok(nodes)
    }

    /// The nodes that Coroner does not hear, and the pods that it holds.
    async fn records(&self) -> Result<(Vec<String>, BTreeSet<String>), SweepError> {
        let (mut doubted, mut held) = (Vec::new(), BTreeSet::new());
        let visit = |record: Value| {
            doubted.extend((!HEARD.iter().any(|phase| record["status"]["phase"] == *phase)).then(|| name(&record)));
            let pods = record["status"]["incident"]["held"].as_array().into_iter().flatten();
            held.extend(pods.filter_map(|pod| pod["uid"].as_str().map(String::from)));
        };
        match Selection::of::<NodeRecord>().whole().list(&self.client, visit).await {
            // Coroner is not installed.
            Err(SweepError::Unreadable { cause: ApiError::Refused(status), .. }) if status.code == 404 => {}
            outcome => outcome?,
        }
        Ok((doubted, held))
    }

    async fn pods_on(&self, node: &str, tasks: &[Task]) -> Result<Vec<Foundling>, SweepError> {
        let mut pods = Vec::new();
        let is_wanted = |pod: &Foundling| tasks.iter().any(|task| pod.is_within_reach(&task.key));
        let visit = |pod: Value| pods.extend(Some(Foundling::from(&pod)).filter(is_wanted));
        Selection::of::<Pod>().whole().with_field("spec.nodeName", node).list(&self.client, visit).await?;
        Ok(pods)
    }
}

fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).expect("it was written from this type")
}

fn name(object: &Value) -> String {
    identity(object, "name").into()
}
