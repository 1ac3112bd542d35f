//! Attachments: the kubelet's `volumesInUse`, and the controller that detaches volumes.

use coroner_core::{Attachment, OUT_OF_SERVICE_TAINT};
use coroner_protocol::PodUid;

use super::{cluster::Objects, world::World};

impl Objects {
    /// Each pod has at most one volume, which is named after its UID.
    pub fn attach_volume(&mut self, pod: &PodUid) {
        let volume = pod.to_string();
        self.attachments.retain(|attachment| attachment.volume != volume);
        let unique_name = Some(volume.clone());
        self.attachments.push(Attachment { volume, in_use: true, unique_name, is_single_writer: true });
        self.kubelet_status_version += 1;
    }

    /// Returns the attachments that no pod needs.
    pub fn list_orphaned_attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments
            .iter()
            .filter(|attachment| self.pods.iter().all(|pod| pod.id.uid.as_str() != attachment.volume))
    }

    pub fn may_detach(&self, attachment: &Attachment) -> bool {
        !attachment.in_use || self.node.as_ref().is_some_and(|node| node.profile.has_taint(OUT_OF_SERVICE_TAINT))
    }
}

impl World {
    pub(super) fn report_volumes_in_use(&mut self, node: usize) {
        let Some(machine) = &self.machines[node] else { return };
        let is_mounted = |volume: &str| machine.cgroups.iter().any(|cgroup| cgroup.uid.as_str() == volume);
        if self.cluster.objects[node].attachments.iter().any(|it| it.in_use != is_mounted(&it.volume)) {
            self.cluster.edit(node, |objects| {
                objects.attachments.iter_mut().for_each(|it| it.in_use = is_mounted(&it.volume));
                objects.kubelet_status_version += 1;
            });
        }
    }

    pub(super) fn run_attachment_controller(&mut self, node: usize) {
        let objects = &self.cluster.objects[node];
        let detached: Vec<_> =
            objects.list_orphaned_attachments().filter(|it| objects.may_detach(it)).cloned().collect();
        for attachment in detached {
            self.audit_detachment(node, &attachment.volume);
            self.cluster.edit(node, |objects| objects.attachments.retain(|it| *it != attachment));
        }
    }
}
