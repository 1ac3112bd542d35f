//! What is watched, and where each change goes.

use std::fmt::Debug;

use coroner_link::now;
use coroner_protocol::NodeName;
use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, join_all},
    stream::FuturesUnordered,
};
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    batch::v1::Job,
    coordination::v1::Lease,
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Resource,
    core::{DeserializeGuard, PartialObjectMeta},
};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::state::Aggregator;
use crate::{
    cluster::{AttachmentEntry, Binding, Key, NodeEntry, PodEntry, Wishes, mirror, renewal},
    kubernetes::KUBELET_LEASES,
    record::NodeRecord,
};

/// Returns a future that runs the watches, and one that ends when each has delivered its first list.
pub fn start(aggregator: &Aggregator) -> (impl Future<Output = !>, impl Future<Output = ()>) {
    let client = || aggregator.client.clone();
    let mut all = Watches { aggregator, running: FuturesUnordered::new(), synced: Vec::new() };
    all.add(Api::all(client()), None, on_record);
    all.add(Api::all(client()), None, on_node);
    all.add(Api::namespaced(client(), KUBELET_LEASES), None, on_lease);
    all.add(Api::all(client()), Some("spec.nodeName!="), on_pod);
    all.add(Api::all(client()), None, on_namespace);
    all.add(Api::all(client()), None, on_job);
    all.add(Api::all(client()), None, on_deployment);
    all.add(Api::all(client()), None, on_replica_set);
    all.add(Api::all(client()), None, on_claim);
    all.add(Api::all(client()), None, on_volume);
    all.add(Api::all(client()), None, on_attachment);
    let Watches { mut running, synced, .. } = all;
    (async move { running.next().await.expect("there are watches") }, join_all(synced).map(drop))
}

struct Watches<'a> {
    aggregator: &'a Aggregator,
    running: FuturesUnordered<LocalBoxFuture<'a, !>>,
    synced: Vec<oneshot::Receiver<()>>,
}

impl Watches<'_> {
    fn add<K>(&mut self, api: Api<K>, fields: Option<&'static str>, apply: fn(&Aggregator, Key, Option<K>))
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (aggregator, (sender, synced)) = (self.aggregator, oneshot::channel());
        self.running.push(mirror(api, fields, sender, move |key, object| apply(aggregator, key, object)).boxed_local());
        self.synced.push(synced);
    }
}

/// Sets or removes an entry of a map.
macro_rules! put {
    ($map:expr, $key:expr, $value:expr) => {
        match $value {
            Some(value) => $map.insert($key, value),
            None => $map.remove(&$key),
        }
    };
}

/// One unreadable record must not stop the watch. Its node is left alone, since a live read of it fails too.
fn on_record(aggregator: &Aggregator, (_, name): Key, record: Option<DeserializeGuard<NodeRecord>>) {
    let name = NodeName::from(name);
    let record =
        record.and_then(|it| it.0.inspect_err(|error| tracing::error!(node = %name, %error, "unreadable record")).ok());
    let is_news = match record {
        Some(record) => aggregator.cluster.write().set_record(record.into()),
        None => aggregator.cluster.write().remove_record(&name),
    };
    if is_news {
        aggregator.wake(name);
    }
}

fn on_node(aggregator: &Aggregator, (_, name): Key, node: Option<Node>) {
    let (name, node) = (NodeName::from(name), node.map(NodeEntry::from));
    let is_news = aggregator.cluster.write().set_node(&name, node, &aggregator.settings);
    if is_news {
        aggregator.wake(name);
    }
}

fn on_lease(aggregator: &Aggregator, (_, name): Key, lease: Option<Lease>) {
    if let Some(lease) = lease {
        let now = now();
        aggregator.observer.lock().signals_mut(&name.into(), now).watch_renewal(renewal(lease), now);
    }
}

fn on_pod(aggregator: &Aggregator, key: Key, pod: Option<Pod>) {
    let entry = pod.and_then(|pod| PodEntry::read(pod, &aggregator.replica.namespace));
    aggregator.cluster.write().set_pod(key, entry);
}

fn on_namespace(aggregator: &Aggregator, (_, name): Key, namespace: Option<Namespace>) {
    put!(
        aggregator.cluster.write().revise().namespaces,
        name.to_string(),
        namespace.map(|it| Wishes::from(&it.metadata))
    );
}

fn on_job(aggregator: &Aggregator, key: Key, job: Option<Job>) {
    put!(aggregator.cluster.write().revise().owners.jobs, key, job.map(Into::into));
}

fn on_deployment(aggregator: &Aggregator, key: Key, deployment: Option<Deployment>) {
    put!(aggregator.cluster.write().revise().owners.deployments, key, deployment.map(Into::into));
}

fn on_replica_set(aggregator: &Aggregator, key: Key, set: Option<PartialObjectMeta<ReplicaSet>>) {
    put!(aggregator.cluster.write().revise().owners.replica_sets, key, set.map(|set| set.metadata.into()));
}

fn on_claim(aggregator: &Aggregator, key: Key, claim: Option<PersistentVolumeClaim>) {
    put!(aggregator.cluster.write().revise().storage.claims, key, claim.and_then(Binding::of));
}

fn on_volume(aggregator: &Aggregator, (_, name): Key, volume: Option<PersistentVolume>) {
    aggregator.cluster.write().revise().storage.volumes.set(name, volume.map(Into::into));
}

fn on_attachment(aggregator: &Aggregator, (_, name): Key, attachment: Option<VolumeAttachment>) {
    let entry = attachment.map(|it| AttachmentEntry {
        node: it.spec.node_name.into(),
        volume: it.spec.source.persistent_volume_name.unwrap_or_else(|| name.to_string()),
    });
    aggregator.cluster.write().storage.attachments.set(name, entry);
}
