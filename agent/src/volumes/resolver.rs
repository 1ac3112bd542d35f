//! Finding each volume and its backing, and following them on a thread of their own.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io, mem,
    os::fd::AsFd,
    path::PathBuf,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use coroner_link::now;
use coroner_protocol::{HostPaths, PodUid};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    Backing, ByVolume, Kernel, Layout,
    block::{self, Disk},
    ceph, entries,
    host_path::find_overlapping_mounts,
    mounts::{Mount, MountTable},
    name,
    network::Network,
    nfs,
};
use crate::cgroups::Kubepods;

/// The least time between two scans, however often mounts change.
const PAUSE: Duration = Duration::from_millis(500);
/// Paths, redirections and Ceph's maps change with no mount, so one look in so many is a scan anyway.
const SLOW_SCAN: u64 = 10;

pub struct Resolver {
    kernel: Kernel,
    own_pod: PodUid,
    kubepods: Option<Kubepods>,
    /// The mount table and the points in it that use pNFS, until it changes.
    mounts: Option<(MountTable, BTreeSet<String>)>,
    network: Network,
}

impl Resolver {
    pub fn new(kernel: Kernel, own_pod: PodUid, kubepods: Option<Kubepods>) -> Self {
        Self { kernel, own_pod, kubepods, mounts: None, network: Network::default() }
    }

    /// Publishes a layout whenever mounts or host paths change, every few seconds, and at every look while `is_urgent`.
    pub fn start(
        mut self,
        is_urgent: impl Fn() -> bool + Send + 'static,
        get_host_paths: impl Fn() -> Arc<HostPaths> + Send + 'static,
        publish: impl Fn(Layout) + Send + 'static,
    ) -> io::Result<()> {
        let table = File::open(self.kernel.init().join("mountinfo")).ok();
        let follow = move || {
            let (mut failure, mut host_paths) = (None, get_host_paths());
            for look in 0..=u64::MAX {
                self.mounts.take_if(|_| table.as_ref().is_none_or(has_changed));
                let has_new_paths = mem::replace(&mut host_paths, get_host_paths()) != host_paths;
                if self.mounts.is_none() || has_new_paths || look.is_multiple_of(SLOW_SCAN) || is_urgent() {
                    let outcome = self.scan(&host_paths).map(&publish);
                    let error = outcome.err().map(|error| format!("{error:#}"));
                    if let Some(error) = error.as_ref().filter(|error| failure.as_ref() != Some(*error)) {
                        tracing::error!(error, "cannot resolve volumes, so none is covered");
                    }
                    failure = error;
                }
                thread::sleep(PAUSE);
            }
        };
        thread::Builder::new().name("volumes".into()).spawn(follow).map(drop)
    }

    pub fn scan(&mut self, host_paths: &HostPaths) -> Result<Layout> {
        let taken = now();
        let Self { kernel, own_pod, kubepods, mounts, network } = self;
        let (table, parallel) = match mounts {
            Some(known) => known,
            None => {
                let table = MountTable::read(kernel, own_pod)?;
                let volumes = table.volumes.iter().map(|(.., mount)| mount);
                let has_nfs4 = volumes.chain(&table.host_storage).any(|mount| mount.filesystem == "nfs4");
                mounts.insert((table, if has_nfs4 { nfs::parallel_mounts(kernel)? } else { BTreeSet::new() }))
            }
        };
        let (resolved, has_network_mounts) = resolve(kernel, table, parallel, host_paths)?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (pod, volume, backing) in resolved {
            parts.entry((pod, volume)).or_default().push(backing);
        }
        let found: Vec<_> = parts.into_iter().map(|(volume, parts)| (volume, Backing::spanning(parts))).collect();
        let backings: Vec<_> = found.iter().filter_map(|(_, backing)| backing.as_ref().ok()).collect();
        network.learn(kernel, kubepods.as_ref(), &backings)?;

        let mut volumes = ByVolume::new();
        for ((pod, volume), backing) in found {
            let backing = backing.and_then(|backing| network.vet(backing)).map_err(|why| why.to_string());
            volumes.entry(pod).or_default().insert(volume, backing);
        }
        Ok(Layout { volumes, has_network_mounts, taken })
    }
}

/// The kernel flags an open mount table once after each change.
fn has_changed(table: &File) -> bool {
    poll(&mut [PollFd::new(table.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
}

/// A mount or a raw device, with the pod and the volume that it is part of.
type Part = (PodUid, String, Result<Backing>);

/// Returns the parts of every volume, and whether the host has network mounts of its own.
fn resolve(
    kernel: &Kernel,
    table: &MountTable,
    parallel: &BTreeSet<String>,
    host_paths: &HostPaths,
) -> Result<(Vec<Part>, bool)> {
    let nfs = LazyCell::new(|| nfs::Client::read(kernel));
    let ceph = ceph::Clients::new(kernel);
    let of_mount = |mount: &Mount, own: &Own| match mount.filesystem.as_str() {
        "nfs" | "nfs4" => nfs.as_ref().map_err(|why| anyhow!("{why}"))?.backing(mount, parallel),
        "ceph" => ceph.filesystems(),
        "tmpfs" | "ramfs" => Ok(Backing::default()),
        "overlay" | "zfs" if table.own.iter().any(|own| own.device == mount.device) => Ok(Backing::default()),
        _ => own.backing(&ceph, &block::disks_of_mount(kernel, mount)?),
    };
    let own = LazyCell::new(|| {
        let disks: BTreeSet<_> = table.own.iter().flat_map(|it| block::disks_of_mount(kernel, it)).flatten().collect();
        let mounted = table.own.iter().chain(&table.services).flat_map(|mount| of_mount(mount, &Own::default()));
        let backings = disks.iter().flat_map(|disk| block::backing(&ceph, disk)).chain(mounted);
        let storage = Backing::spanning(backings.map(Ok)).unwrap_or_default();
        Own { disks, storage }
    });

    let mounts = table.volumes.iter().map(|(pod, volume, mount)| (pod.clone(), volume.clone(), of_mount(mount, &own)));
    let devices = raw_devices(kernel, table)?.into_iter().map(|(pod, link)| {
        let disks = fs::read_link(&link).map_err(Into::into).and_then(|file| block::disks_of_file(kernel, &file));
        (pod, name(&link).to_owned(), disks.and_then(|disks| own.backing(&ceph, &disks)))
    });
    let mut parts: Vec<_> = mounts.chain(devices).collect();

    // A disk that the host mounts for itself is its own, unless it is known to be on a network target.
    let is_on_target =
        |mount| of_mount(mount, &own).and_then(|it| own.spare(it)).is_ok_and(|it| it.transport.is_some());
    let network_mounts: Vec<_> = table
        .host_storage
        .iter()
        .filter(|mount| mount.is_shared() || mount.is_automount_point() || is_on_target(mount))
        .collect();
    for (pod, paths) in host_paths.iter().filter(|_| !network_mounts.is_empty()) {
        for path in paths {
            let mounts = find_overlapping_mounts(kernel, path, &network_mounts);
            parts.push((pod.clone(), path.clone(), Backing::spanning(mounts.into_iter().map(|it| of_mount(it, &own)))));
        }
    }
    let parts = parts.into_iter().map(|(pod, volume, found)| (pod, volume, found.and_then(|it| own.spare(it))));
    Ok((parts.collect(), !network_mounts.is_empty()))
}

/// The links `KUBELET/pods/POD/volumeDevices/PLUGIN/NAME`.
fn raw_devices(kernel: &Kernel, table: &MountTable) -> Result<Vec<(PodUid, PathBuf)>> {
    let mut links = Vec::new();
    for pod in entries(&kernel.host_path(table.kubelet.join("pods")))? {
        for plugin in entries(&pod.join("volumeDevices")).unwrap_or_default() {
            links.extend(entries(&plugin).unwrap_or_default().into_iter().map(|link| (name(&pod).into(), link)));
        }
    }
    Ok(links)
}

/// What the node itself runs from.
#[derive(Default)]
struct Own {
    disks: BTreeSet<Disk>,
    storage: Backing,
}

impl Own {
    /// No other node is given this one's system disk, whatever that is attached by.
    fn backing(&self, ceph: &ceph::Clients<'_>, disks: &BTreeSet<Disk>) -> Result<Backing> {
        Backing::spanning(disks.difference(&self.disks).map(|disk| block::backing(ceph, disk)))
    }

    /// A gate in front of the node's own storage would hang the node, which could then never be thawed.
    fn spare(&self, backing: Backing) -> Result<Backing> {
        let is_apart = backing.targets.is_disjoint(&self.storage.targets);
        ensure!(
            is_apart,
            "the target also carries the node's root, the kubelet's directory, or etcd's or containerd's"
        );
        Ok(backing)
    }
}
