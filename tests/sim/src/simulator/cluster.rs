//! What the API server stores, and the writes that the leader makes to it.

use std::{rc::Rc, sync::Arc};

use coroner_core::{
    Attachment, Delay, Location, NodeFacts, NodeProfile, Owner, PodFacts, PodId, PodKind, Readiness, Renewal, Spec,
    Stage, Status, Taint, Volume, roster,
};
use coroner_protocol::{Guidance, Orders, PodUid};

use super::{Scenario, deletion::LeaderView, timeline::secs};

/// Every object that concerns one node.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// The record's.
    pub version: u64,
    pub spec: Spec,
    pub status: Rc<Status>,
    pub node: Option<NodeFacts>,
    pub renewal: Option<Renewal>,
    pub pods: Vec<PodFacts>,
    pub attachments: Vec<Attachment>,
    /// It rises when the kubelet changes the Node's `volumesInUse`.
    pub kubelet_status_version: u64,
    /// On the agent's pod. The view is for the audit only.
    pub annotation: Option<(Orders, Rc<LeaderView>)>,
    /// Derived from the rest, once for all the heartbeats that it answers.
    pub guidance: Arc<Guidance>,
}

impl Objects {
    pub fn pod(&self, uid: &PodUid) -> Option<&PodFacts> {
        self.pods.iter().find(|pod| pod.id.uid == *uid)
    }

    pub fn agent_pod(&self) -> Option<&PodUid> {
        self.pods.iter().find(|pod| pod.kind == PodKind::Agent).map(|pod| &pod.id.uid)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &PodFacts> {
        self.pods.iter().filter(|pod| pod.kind != PodKind::Agent)
    }

    fn pod_mut(&mut self, uid: &PodUid) -> Option<&mut PodFacts> {
        self.pods.iter_mut().find(|pod| pod.id.uid == *uid)
    }
}

/// The audit's own definition, independent of the core's.
pub fn is_node_bound(pod: &PodFacts) -> bool {
    pod.is_tied_to_node || matches!(pod.kind, PodKind::Bare | PodKind::Job)
}

/// What a controller chooses about a new pod.
#[derive(Default)]
pub struct PodTemplate {
    pub kind: PodKind,
    pub host_network: bool,
    pub has_volume: bool,
    pub is_tied_to_node: bool,
}

#[derive(Clone, Debug)]
pub enum Write {
    Status { version: u64, status: Rc<Status> },
    Taint(&'static str),
    DeleteGracefully(PodUid),
    ForceDelete { pod: PodUid, exclusive: bool },
    DeleteNode { uid: String },
    SetReadiness { pod: PodUid, readiness: Readiness },
    DetachVolumes { kubelet_status_version: u64, volumes: Vec<String> },
    Annotate(PodUid, Orders, Rc<LeaderView>),
    CreateNode(Arc<NodeProfile>),
    AmendNode(Arc<NodeProfile>),
}

/// The leader's Lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lock {
    /// The run of an aggregator.
    pub holder: Option<u64>,
    pub version: u64,
}

pub struct Cluster {
    pub lock: Lock,
    /// Shared with the caches that have seen them, and copied on write.
    pub objects: Vec<Rc<Objects>>,
    uids: u64,
}

impl Cluster {
    pub fn new(nodes: usize) -> Self {
        Self { lock: Lock::default(), objects: (0..nodes).map(|_| Rc::default()).collect(), uids: 0 }
    }

    pub fn edit<T>(&mut self, node: usize, change: impl FnOnce(&mut Objects) -> T) -> T {
        let objects = Rc::make_mut(&mut self.objects[node]);
        let outcome = change(objects);
        let (orders, roster) = (objects.status.orders(), roster(&objects.pods, &Scenario::settings()).into());
        objects.guidance = Arc::new(Guidance { orders, roster, ..Guidance::default() });
        outcome
    }

    pub fn create_node(&mut self, node: usize, profile: NodeProfile) {
        let profile = Arc::new(NodeProfile { uid: self.uid(), ..profile });
        self.edit(node, |objects| objects.node = Some(NodeFacts { profile, ready: true, ..NodeFacts::default() }));
    }

    pub fn bind(&mut self, node: usize, template: PodTemplate) {
        let PodTemplate { kind, host_network, has_volume, is_tied_to_node } = template;
        let id = PodId { uid: self.uid().into(), ..PodId::default() };
        let ignores_taint = kind == PodKind::Agent;
        let owner = ignores_taint.then(|| Owner {
            api_version: "apps/v1".into(),
            kind: "DaemonSet".into(),
            name: "coroner-agent".into(),
            uid: "agents".into(),
        });
        let volume = || Volume { name: id.uid.to_string(), writable: true, shared: false, location: Location::Network };
        let volumes = has_volume.then(volume).into_iter().collect();
        let pod = PodFacts {
            id,
            owner,
            kind,
            host_network,
            is_tied_to_node,
            ignores_taint,
            tolerates_unreachable: Some(Delay::After(secs(300))),
            volumes,
            stage: Stage::Pending,
            ..PodFacts::default()
        };
        self.edit(node, |objects| objects.pods.push(pod));
    }

    pub fn remove_agent_pod(&mut self, node: usize) {
        self.edit(node, |objects| {
            objects.pods.retain(|pod| pod.kind != PodKind::Agent);
            objects.annotation = None;
        });
    }

    /// Says whether the write succeeded.
    pub fn apply(&mut self, node: usize, write: Write) -> bool {
        let current = &self.objects[node];
        let node_uid = current.node.as_ref().map(|node| &node.profile.uid);
        match write {
            Write::Status { version, status } if version == current.version => {
                self.edit(node, |objects| (objects.version, objects.status) = (version + 1, status));
            }
            Write::Taint(key) if node_uid.is_some() => self.edit_profile(node, |profile| {
                profile.taints.retain(|taint| taint.key != key);
                profile.taints.push(Taint::ours(key));
            }),
            Write::DeleteGracefully(uid) => {
                self.edit(node, |objects| objects.pod_mut(&uid).into_iter().for_each(|pod| pod.terminating = true));
            }
            Write::ForceDelete { pod, .. } if current.agent_pod() == Some(&pod) => self.remove_agent_pod(node),
            Write::ForceDelete { pod, .. } => self.edit(node, |objects| objects.pods.retain(|it| it.id.uid != pod)),
            Write::DeleteNode { uid } if node_uid == Some(&uid) => {
                self.edit(node, |objects| (objects.node, objects.renewal) = (None, None));
            }
            Write::SetReadiness { pod, readiness } => {
                self.edit(node, |objects| objects.pod_mut(&pod).into_iter().for_each(|pod| pod.readiness = readiness));
            }
            Write::DetachVolumes { kubelet_status_version, volumes }
                if kubelet_status_version == current.kubelet_status_version =>
            {
                self.edit(node, |objects| {
                    objects.attachments.iter_mut().for_each(|it| it.in_use &= !volumes.contains(&it.volume))
                });
            }
            Write::Annotate(uid, orders, view) if current.agent_pod() == Some(&uid) => self.edit(node, |objects| {
                objects.pod_mut(&uid).into_iter().for_each(|pod| pod.notified = Some(orders.terms.epoch));
                objects.annotation = Some((orders, view));
            }),
            Write::CreateNode(profile) if node_uid.is_none() => self.create_node(node, NodeProfile::clone(&profile)),
            Write::AmendNode(amended) if node_uid == Some(&amended.uid) => self.edit_profile(node, |profile| {
                (profile.labels, profile.taints) = (amended.labels.clone(), amended.taints.clone());
            }),
            _ => return false,
        }
        true
    }

    pub fn edit_profile(&mut self, node: usize, change: impl FnOnce(&mut NodeProfile)) {
        self.edit(node, |objects| objects.node.as_mut().map(|node| change(Arc::make_mut(&mut node.profile))));
    }

    fn uid(&mut self) -> String {
        self.uids += 1;
        format!("uid-{}", self.uids)
    }
}
