//! Writing the dirty pages of the node's own filesystems before a reset discards them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    net::SocketAddr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::unistd::syncfs;

use super::{Kernel, Mount, block, ceph, read_host_mounts};

/// Syncs every filesystem on a disk that is not behind the `gated` targets. Each has a thread of its own, so one
/// that hangs delays no other, and the caller for no longer than `timeout`.
pub fn sync_ungated_filesystems(kernel: &Kernel, gated: &BTreeSet<SocketAddr>, timeout: Duration) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let mut unsynced = list_ungated_mount_points(kernel, gated)?;
    let (sender, outcomes) = mpsc::channel();
    for point in unsynced.iter().cloned() {
        let (path, sender) = (kernel.host_path(&point), sender.clone());
        let sync = move || File::open(path).is_ok_and(|file| syncfs(file).is_ok()).then(|| sender.send(point));
        thread::Builder::new().name("sync".into()).spawn(sync)?;
    }
    drop(sender);
    while let Ok(point) = outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        unsynced.remove(&point);
    }
    ensure!(unsynced.is_empty(), "syncfs of {unsynced:?} failed, or timed out after {timeout:?}");
    Ok(())
}

/// Returns the first mount point of each such filesystem.
pub(super) fn list_ungated_mount_points(kernel: &Kernel, gated: &BTreeSet<SocketAddr>) -> Result<BTreeSet<String>> {
    let mut by_device = BTreeMap::new();
    for mount in read_host_mounts(kernel)?.flatten().filter(Mount::is_on_disk) {
        by_device.entry(mount.device.clone()).or_insert(mount);
    }
    let ceph = ceph::Clients::new(kernel);
    let is_gated = |mount: &Mount| {
        let disks = block::disks_of_mount(kernel, mount).unwrap_or_default();
        disks.iter().flat_map(|disk| block::backing(&ceph, disk)).any(|backing| !backing.targets.is_disjoint(gated))
    };
    Ok(by_device.into_values().filter(|mount| !is_gated(mount)).map(|mount| mount.point).collect())
}
