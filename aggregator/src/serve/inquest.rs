//! Gathering evidence: the testimonies, and live reads of all that a step could depend on.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use coroner_core::{Deposition, Inquest, Renewal};
use coroner_link::{AGENT_PORT, CallError, Connection, INQUIRY_PATH, Principal, now};
use coroner_protocol::{Inquiry, NodeName};
use futures::{
    FutureExt,
    future::{join_all, try_join_all},
};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Node, Pod},
    storage::v1::CSINode,
};
use kube::{Api, api::ListParams};

use super::{
    error::HearingError,
    state::{Aggregator, Facts},
};
use crate::{
    cluster::{DEFAULT_KUBELET_PORT, NodeEntry, PodEntry, Wishes, csi_drivers, renewal},
    kubernetes::{ApiError, KUBELET_LEASES, bounded},
    record::NodeRecord,
};

pub struct Findings {
    pub facts: Facts,
    pub inquest: Inquest,
    /// As read, so that changes to it can be bound to this version.
    pub node: Option<Node>,
    /// Only those that were read live, so that no other can be deleted.
    pub pods: Vec<PodEntry>,
}

pub async fn hold(aggregator: &Aggregator, record: Arc<NodeRecord>) -> Result<Findings, HearingError> {
    let name = record.node();
    let cached = Facts { record: record.clone(), ..aggregator.cached_facts(&name) };
    let plan = aggregator
        .consider(&cached, None, |case| (case.informants(), case.needs_live_pods(), case.get_fenced_report().cloned()));
    let (informants, needs_pods, fenced_report) = plan.ok_or(HearingError::Deposed)?;
    let inquiry = inquiry(aggregator, &record);

    let asked = now();
    let depositions = join_all(informants.into_iter().map(|informant| depose(aggregator, informant, &inquiry)));
    let pods = async { if needs_pods { read_pods(aggregator, &name).await } else { Ok(Vec::new()) } };
    // The list can take as long as the probes do.
    let (depositions, pods) = tokio::try_join!(depositions.map(Ok), pods)?;
    // Signs of life and brakes are read last.
    let read = now();
    let (renewal, node, drivers, namespaces) = tokio::try_join!(
        read_renewal(aggregator, &name),
        get::<Node>(aggregator, name.as_str()),
        get::<CSINode>(aggregator, name.as_str()),
        read_namespaces(aggregator, &pods),
    )?;

    let depositions = depositions.into_iter().flatten().collect();
    let mut inquest = Inquest { asked, depositions, read, renewal, skipped_pods: !needs_pods, fenced_report };
    let mut entry = node.clone().map(NodeEntry::from);
    if let Some(entry) = &mut entry {
        Arc::make_mut(&mut entry.profile).csi_drivers = drivers.map(csi_drivers).unwrap_or_default();
        if entry.addresses != inquiry.addresses {
            // The probes went to where the node used to be.
            inquest.depositions.clear();
        }
    }
    let cluster = aggregator.cluster.read();
    let facts = Facts {
        record,
        attachments: cluster.storage.attachments(&name, entry.as_ref()),
        node: entry.map(|entry| cluster.facts_with_storage(&name, &entry, &aggregator.settings)),
        pods: match needs_pods {
            true => pods.iter().map(|pod| cluster.pod_facts(pod, namespaces.get(&pod.facts.id.namespace))).collect(),
            false => cluster.pods_on(&name),
        },
        paused: namespaces.get(&aggregator.replica.namespace).is_some_and(|namespace| namespace.paused),
    };
    let now = now();
    aggregator.observer.lock().signals_mut(&name, now).absorb(&inquest, now);
    aggregator.audits.note_inquest(&name, &inquest);
    Ok(Findings { facts, inquest, node, pods })
}

pub async fn read_renewal(aggregator: &Aggregator, name: &NodeName) -> Result<Option<Renewal>, ApiError> {
    let leases = Api::<Lease>::namespaced(aggregator.client.clone(), KUBELET_LEASES);
    Ok(bounded(leases.get_opt(name.as_str())).await?.map(renewal))
}

fn inquiry(aggregator: &Aggregator, record: &NodeRecord) -> Inquiry {
    let subject = record.node();
    let cluster = aggregator.cluster.read();
    let node = cluster.nodes().get(&subject);
    Inquiry {
        addresses: node.map_or(&record.status.addresses, |node| &node.addresses).clone(),
        ports: vec![AGENT_PORT, node.map_or(DEFAULT_KUBELET_PORT, |node| node.kubelet_port)],
        subject,
    }
}

/// An informant that does not answer has said nothing, which the verdict allows for.
async fn depose(aggregator: &Aggregator, informant: NodeName, inquiry: &Inquiry) -> Option<(NodeName, Deposition)> {
    let address = aggregator.cluster.read().agent_address(&informant)?;
    let config = aggregator.authority().credentials.client.clone();
    let ask = async {
        let mut connection = Connection::open(address, &Principal::Agent(informant.clone()), config).await?;
        let testimony = connection.call(INQUIRY_PATH, inquiry).await?;
        Ok::<_, CallError>(Deposition { testimony, received: now() })
    };
    let deposition = ask.await.inspect_err(|_| aggregator.metrics.inquiry_failures.inc()).ok()?;
    Some((informant, deposition))
}

async fn get<K>(aggregator: &Aggregator, name: &str) -> Result<Option<K>, ApiError>
where
    K: kube::Resource<DynamicType = ()> + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    bounded(Api::<K>::all(aggregator.client.clone()).get_opt(name)).await
}

async fn read_pods(aggregator: &Aggregator, node: &NodeName) -> Result<Vec<PodEntry>, ApiError> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let pods = bounded(Api::<Pod>::all(aggregator.client.clone()).list(&on_node)).await?;
    Ok(pods.into_iter().filter_map(|pod| PodEntry::read(pod, &aggregator.replica.namespace)).collect())
}

/// Those of `pods`, and our own.
async fn read_namespaces(aggregator: &Aggregator, pods: &[PodEntry]) -> Result<HashMap<String, Wishes>, ApiError> {
    let names: BTreeSet<_> =
        pods.iter().map(|pod| &pod.facts.id.namespace).chain([&aggregator.replica.namespace]).collect();
    let namespaces = try_join_all(names.into_iter().map(|name| get::<Namespace>(aggregator, name))).await?;
    let wishes = |namespace: Namespace| Some((namespace.metadata.name.clone()?, Wishes::from(&namespace.metadata)));
    Ok(namespaces.into_iter().flatten().filter_map(wishes).collect())
}
