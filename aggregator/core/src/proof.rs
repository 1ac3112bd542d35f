//! What a node's own fence proves about one exclusive pod. The verdict and the forecast both ask here.

use std::time::Duration;

use coroner_protocol::{Cover, Coverage};

use crate::{Attachment, Location, PodFacts, Proof, Reason, Volume};

/// The proof that a lapse gives, once it has lasted for `after`.
#[derive(Clone, Copy)]
pub(crate) struct SelfFence {
    pub proof: Proof,
    pub after: Duration,
}

/// The slowest volume decides.
pub(crate) fn self_fence(pod: &PodFacts, coverage: &Coverage, attachments: &[Attachment]) -> Result<SelfFence, Reason> {
    let freeze_delay = get_freeze_delay(pod, coverage).ok_or(Reason::NotFrozen)?;
    let mut slowest = SelfFence { proof: Proof::Freeze, after: Duration::ZERO };
    for volume in remote_volumes(pod, Some(coverage), attachments) {
        let exposed = |detail: &str| Reason::NetworkVolume { volume: volume.name.clone(), detail: detail.into() };
        let (cover, proof) = match coverage.volume(&pod.id.uid, &volume.name) {
            Some(cover @ Cover::Gate(_)) => (cover, Proof::Gate),
            Some(cover @ Cover::Watchdog { .. }) => (cover, Proof::Watchdog),
            Some(Cover::Exposed(why)) => return Err(exposed(why)),
            Some(Cover::Local) => return Err(exposed("it looks like a local disk, but a controller can move it")),
            None => return Err(exposed("the agent has not reported it mounted")),
        };
        if let Some(after) = cover.settles_within().filter(|after| *after >= slowest.after) {
            slowest = SelfFence { proof, after };
        }
    }
    Ok(SelfFence { after: slowest.after.max(freeze_delay), ..slowest })
}

/// Returns the time from the lease's expiry until `pod` is frozen, or `None` if it may never be.
pub(crate) fn get_freeze_delay(pod: &PodFacts, coverage: &Coverage) -> Option<Duration> {
    coverage.get_freeze_delay(&pod.id.uid).filter(|_| !pod.host_network || coverage.pinned.contains(&pod.id.uid))
}

pub(crate) fn has_mounted(pod: &PodFacts, coverage: &Coverage, attachments: &[Attachment]) -> bool {
    remote_volumes(pod, Some(coverage), attachments).any(|volume| coverage.volume(&pod.id.uid, &volume.name).is_some())
}

/// The pod's volumes that the kernel may still write to while the pod is frozen, and another node could mount.
pub(crate) fn remote_volumes<'a>(
    pod: &'a PodFacts,
    coverage: Option<&'a Coverage>,
    attachments: &'a [Attachment],
) -> impl Iterator<Item = &'a Volume> {
    pod.volumes.iter().filter(|volume| volume.writable).filter(move |volume| {
        let cover = coverage.and_then(|coverage| coverage.volume(&pod.id.uid, &volume.name));
        match (volume.location, attachments.iter().find(|attachment| attachment.volume == volume.name)) {
            (Location::Local, _) => false,
            (location, _) if location.is_host_path() && cover.is_none() => {
                coverage.is_some_and(|coverage| coverage.has_network_mounts)
            }
            // A hypervisor's or an array's disk can look like the node's own.
            (Location::Network, Some(attachment)) => attachment.in_use || cover.is_some(),
            _ => cover != Some(&Cover::Local),
        }
    })
}
