//! What a pod's volumes are, and which are attached to a node. Whatever is unknown is a private network disk.

use std::{collections::HashMap, sync::Arc};

use coroner_core::{Attachment, Location, Volume};
use coroner_protocol::NodeName;
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim};

use super::{
    Cluster, Key, NodeEntry,
    affinity::{HOSTNAME_LABEL, NodeAffinity},
    index::{Index, Searchable},
};

/// A pod's use of a PersistentVolumeClaim.
#[derive(PartialEq)]
pub struct Claim {
    name: Arc<str>,
    writable: bool,
    /// The claim dies with the pod, and a replacement gets a new one wherever it runs.
    pub is_ephemeral: bool,
}

#[derive(Default)]
pub struct Storage {
    pub claims: HashMap<Key, Binding>,
    pub volumes: Index<VolumeEntry>,
    pub attachments: Index<AttachmentEntry>,
}

/// A VolumeAttachment.
pub struct AttachmentEntry {
    pub node: NodeName,
    pub volume: String,
}

impl Searchable for AttachmentEntry {
    type Term = NodeName;

    fn terms(&self) -> impl Iterator<Item = NodeName> {
        [self.node.clone()].into_iter()
    }
}

/// A bound claim.
pub struct Binding {
    volume: String,
    /// A volume may offer ReadWriteMany to a claim that relies on being its only writer.
    shared: bool,
}

impl Binding {
    pub fn of(claim: PersistentVolumeClaim) -> Option<Self> {
        let spec = claim.spec?;
        Some(Self { shared: is_shared(spec.access_modes, spec.volume_mode), volume: spec.volume_name? })
    }
}

fn is_shared(access_modes: Option<Vec<String>>, volume_mode: Option<String>) -> bool {
    access_modes.iter().flatten().any(|mode| mode == "ReadWriteMany") && volume_mode.as_deref() != Some("Block")
}

pub struct VolumeEntry {
    shared: bool,
    /// No node mounts it writable.
    is_read_only: bool,
    source: Source,
    /// What a CSI volume is called in a Node's status.
    unique_name: Option<Arc<str>>,
    affinity: Option<NodeAffinity>,
}

enum Source {
    HostPath(String),
    /// A `local` or a CSI volume, which is on a node's own disk if its affinity says so.
    Disk,
    Network,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum VolumeTerm {
    UniqueName(Arc<str>),
    PinnedTo(Arc<str>),
}

impl Searchable for VolumeEntry {
    type Term = VolumeTerm;

    fn terms(&self) -> impl Iterator<Item = VolumeTerm> {
        let pins =
            self.affinity.iter().flat_map(NodeAffinity::list_values).map(|value| VolumeTerm::PinnedTo(value.into()));
        pins.chain(self.unique_name.clone().map(VolumeTerm::UniqueName))
    }
}

impl From<PersistentVolume> for VolumeEntry {
    fn from(volume: PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let source = match spec.host_path {
            Some(host_path) => Source::HostPath(host_path.path),
            None if spec.local.is_some() || spec.csi.is_some() => Source::Disk,
            None => Source::Network,
        };
        Self {
            is_read_only: spec.access_modes.as_ref().is_some_and(|modes| modes == &["ReadOnlyMany"])
                || spec.csi.as_ref().is_some_and(|csi| csi.read_only == Some(true)),
            shared: is_shared(spec.access_modes, spec.volume_mode),
            source,
            unique_name: spec.csi.map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle).into()),
            affinity: spec.node_affinity.and_then(|affinity| affinity.required).map(Into::into),
        }
    }
}

impl VolumeEntry {
    /// A disk or a path that several nodes may mount is not local, whatever its source is called.
    fn is_local_to(&self, node: &NodeName) -> bool {
        !matches!(self.source, Source::Network) && self.affinity.as_ref().is_some_and(|it| it.admits_only(node))
    }
}

impl Cluster {
    /// Returns a PersistentVolume, in any phase, that names the node or that no other Node can mount. A driver such
    /// as TopoLVM deletes the data of such volumes with their Node.
    pub(super) fn find_tied_volume(&self, name: &NodeName, node: &NodeEntry) -> Option<String> {
        let (volumes, labels) = (&self.storage.volumes, &node.profile.labels);
        let list_volumes = |value: &str| volumes.under(VolumeTerm::PinnedTo(value.into()));
        let names = labels.get(HOSTNAME_LABEL).map(String::as_str).into_iter().chain([name.as_str()]);
        let has_no_other_node = |volume: &&str| {
            let affinity = volumes.get(volume).and_then(|volume| volume.affinity.as_ref());
            affinity.is_some_and(|it| it.is_satisfied_by(name, labels) && !self.has_other_node(name, &[it]))
        };
        let by_label = labels.values().flat_map(|value| list_volumes(value)).filter(has_no_other_node);
        names.flat_map(list_volumes).chain(by_label).next().map(Into::into)
    }
}

impl Storage {
    /// Returns the volume that a pod on `node` gets for `claim`, with the volume's node affinity.
    pub fn resolve(&self, namespace: &str, claim: &Claim, node: &NodeName) -> (Volume, Option<&NodeAffinity>) {
        let binding = self.claims.get(&(namespace.into(), claim.name.clone()));
        let name = binding.map_or(&*claim.name, |binding| &binding.volume);
        let entry = binding.and_then(|binding| self.volumes.get(&binding.volume));
        let (name, location) = match entry {
            Some(entry) if entry.is_local_to(node) => (name, Location::Local),
            Some(VolumeEntry { source: Source::HostPath(path), .. }) => (path.as_str(), Location::PersistentHostPath),
            _ => (name, Location::Network),
        };
        let shared = binding.zip(entry).is_some_and(|(binding, entry)| binding.shared && entry.shared);
        let volume = Volume { name: name.into(), writable: claim.writable, shared, location };
        (volume, entry.and_then(|entry| entry.affinity.as_ref()))
    }

    /// By the VolumeAttachments, and by the Node's own status in case that watch is behind.
    pub fn attachments(&self, name: &NodeName, node: Option<&NodeEntry>) -> Vec<Attachment> {
        let by_unique_name = |unique: &String| {
            self.volumes.under(VolumeTerm::UniqueName(unique.as_str().into())).next().unwrap_or(unique).to_owned()
        };
        let listed =
            self.attachments.under(name.clone()).filter_map(|it| Some(self.attachments.get(it)?.volume.clone()));
        let reported = node.into_iter().flat_map(|node| &node.volumes_attached).map(by_unique_name);
        let mut volumes: Vec<_> = listed.chain(reported).collect();
        volumes.sort_unstable();
        volumes.dedup();
        let attachment = |volume: String| {
            let entry = self.volumes.get(&volume);
            let unique_name = entry.and_then(|entry| entry.unique_name.as_deref());
            let in_use =
                unique_name.zip(node).is_none_or(|(unique, node)| node.volumes_in_use.iter().any(|it| it == unique));
            let is_single_writer =
                entry.is_none_or(|entry| !entry.shared && !entry.is_read_only && !entry.is_local_to(name));
            Attachment { volume, in_use, unique_name: unique_name.map(Into::into), is_single_writer }
        };
        volumes.into_iter().map(attachment).collect()
    }
}

/// Sorts a pod's volumes into inline storage and claims, and drops those that die with the pod.
pub fn sources(pod: &str, spec: &core::PodSpec) -> (Vec<Volume>, Vec<Claim>) {
    let (mut inline, mut claims) = (Vec::new(), Vec::new());
    for volume in spec.volumes.iter().flatten() {
        if let Some(claim) = &volume.persistent_volume_claim {
            let writable = claim.read_only != Some(true);
            claims.push(Claim { name: claim.claim_name.as_str().into(), writable, is_ephemeral: false });
        } else if volume.ephemeral.is_some() {
            // No other pod will ever read it.
            claims.push(Claim { name: format!("{pod}-{}", volume.name).into(), writable: false, is_ephemeral: true });
        } else if let Some(host_path) = &volume.host_path {
            // The path is another directory on each node, unless it is on a filesystem that they share.
            let (name, writable) = (host_path.path.clone(), has_writable_mount(spec, &volume.name));
            inline.push(Volume { name, writable, shared: true, location: Location::HostPath });
        } else if !is_transient(volume) {
            let shared = volume.nfs.is_some() || volume.cephfs.is_some() || volume.glusterfs.is_some();
            let (name, writable) = (volume.name.clone(), !is_read_only(volume));
            inline.push(Volume { name, writable, shared, location: Location::Network });
        }
    }
    (inline, claims)
}

fn has_writable_mount(spec: &core::PodSpec, volume: &str) -> bool {
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mut mounts = containers.flat_map(|container| container.volume_mounts.iter().flatten());
    mounts.any(|mount| mount.name == volume && mount.read_only != Some(true))
}

fn is_transient(volume: &core::Volume) -> bool {
    volume.empty_dir.is_some()
        || volume.config_map.is_some()
        || volume.secret.is_some()
        || volume.projected.is_some()
        || volume.downward_api.is_some()
        || volume.image.is_some()
}

/// Every kind of source has a `readOnly` field of its own.
fn is_read_only(volume: &core::Volume) -> bool {
    let fields = serde_json::to_value(volume).unwrap_or_default();
    fields.as_object().is_some_and(|fields| fields.values().any(|source| source["readOnly"] == true))
}
