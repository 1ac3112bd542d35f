//! The host's mount table, and which of its mounts are pods' volumes.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use coroner_protocol::PodUid;

use super::{Kernel, lines};

const USUAL_KUBELET_DIRECTORY: &str = "/var/lib/kubelet";
/// Where etcd, k3s and RKE2, and containerd keep their data.
const SERVICE_DIRECTORIES: [&str; 3] = ["/var/lib/etcd", "/var/lib/rancher", "/var/lib/containerd"];
/// Where systemd has automount points of its own.
const SYSTEM_DIRECTORIES: [&str; 5] = ["/boot", "/dev", "/efi", "/proc", "/sys"];
/// The plugins whose volumes die with their pod.
const TRANSIENT: [&str; 5] = ["configmap", "downward-api", "empty-dir", "projected", "secret"];
/// The filesystems on a disk that only one host mounts at a time.
const DISK_FILESYSTEMS: [&str; 9] = ["bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "vfat", "xfs", "zfs"];
/// The filesystems that several hosts mount at once, besides those in user space.
const SHARED_FILESYSTEMS: [&str; 17] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2", "panfs", "pvfs2", "smb3",
    "vboxsf", "virtiofs", "wekafs",
];
/// The FUSE filesystems that are known to hold no shared data.
const LOCAL_FUSE_FILESYSTEMS: [&str; 7] = [
    "fuse.fuse-overlayfs",
    "fuse.gvfsd-fuse",
    "fuse.lxcfs",
    "fuse.mergerfs",
    "fuse.portal",
    "fuse.snapfuse",
    "fuse.squashfuse",
];

/// A line of `mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// `MAJOR:MINOR`.
    pub device: String,
    pub point: String,
    pub filesystem: String,
    pub source: String,
    pub is_read_only: bool,
    options: String,
}

impl Mount {
    pub fn parse(line: &str) -> Option<Self> {
        let (mount, superblock) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(2);
        let (device, point, flags) = (fields.next()?, fields.nth(1)?, fields.next()?);
        let mut fields = superblock.splitn(3, ' ');
        Some(Self {
            device: device.into(),
            point: unescape(point),
            is_read_only: flags.split(',').any(|flag| flag == "ro"),
            filesystem: fields.next()?.into(),
            source: unescape(fields.next()?),
            options: fields.next()?.into(),
        })
    }

    pub fn is_on_disk(&self) -> bool {
        DISK_FILESYSTEMS.contains(&self.filesystem.as_str())
    }

    fn is_storage(&self) -> bool {
        self.is_on_disk() || self.is_shared()
    }

    /// Returns true if other hosts may mount the same data.
    pub fn is_shared(&self) -> bool {
        let filesystem = self.filesystem.as_str();
        let is_fuse = filesystem.split('.').next() == Some("fuse");
        SHARED_FILESYSTEMS.contains(&filesystem) || (is_fuse && !LOCAL_FUSE_FILESYSTEMS.contains(&filesystem))
    }

    /// Returns true for an automount point at which anything may appear. Those of the system itself are known to be local.
    pub fn is_automount_point(&self) -> bool {
        self.filesystem == "autofs" && !SYSTEM_DIRECTORIES.iter().any(|it| Path::new(&self.point).starts_with(it))
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.split(',').any(|option| option == name)
    }

    /// The value of one of the filesystem's options.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.split(',').find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }
}

pub fn read_host_mounts(kernel: &Kernel) -> Result<impl Iterator<Item = Result<Mount>> + use<>> {
    let table = lines(&kernel.init().join("mountinfo"))?;
    Ok(table.map(|line| Mount::parse(&line?).context("the host's mount table has a line of an unknown form")))
}

/// The kernel writes these characters in octal. The backslash is last, so that it starts no new escape.
pub fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\043", "#"), (r"\134", r"\")];
    escapes.iter().fold(field.into(), |text: String, (escape, plain)| text.replace(escape, plain))
}

/// A path at or under `KUBELET/pods/POD/volumes/PLUGIN/NAME`.
struct VolumePath<'a> {
    kubelet: &'a str,
    pod: &'a str,
    plugin: &'a str,
    name: &'a str,
}

impl<'a> VolumePath<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        path.match_indices("/pods/").find_map(|(at, _)| {
            let mut parts = path[at..].split('/').skip(2);
            let (pod, kind, plugin, name) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
            (kind == "volumes").then_some(Self { kubelet: &path[..at], pod, plugin, name })
        })
    }

    fn is_transient(&self) -> bool {
        self.plugin.strip_prefix("kubernetes.io~").is_some_and(|plugin| TRANSIENT.contains(&plugin))
    }
}

#[derive(Debug, Default)]
pub struct MountTable {
    pub kubelet: PathBuf,
    /// Every writable mount in a volume, with its pod and the volume's name. One volume can have several.
    pub volumes: Vec<(PodUid, String, Mount)>,
    /// The mounts that hold the root and the kubelet's directory.
    pub own: Vec<Mount>,
    /// Those that the node's services need besides.
    pub services: Vec<Mount>,
    /// The other writable disks and shared filesystems outside the kubelet's directory, which a `hostPath` may be on.
    pub host_storage: Vec<Mount>,
}

impl MountTable {
    /// The volumes of `own_pod` show where the kubelet keeps its pods. Once that pod is gone, any other's do.
    pub fn read(kernel: &Kernel, own_pod: &PodUid) -> Result<Self> {
        let (mut kubelet, mut any_kubelet, mut volumes, mut others) = (None, None, Vec::new(), Vec::new());
        for mount in read_host_mounts(kernel)? {
            let mount = mount?;
            match VolumePath::parse(&mount.point) {
                Some(path) if path.pod == own_pod.as_str() => _ = kubelet.get_or_insert(PathBuf::from(path.kubelet)),
                Some(path) if path.is_transient() => _ = any_kubelet.get_or_insert_with(|| PathBuf::from(path.kubelet)),
                Some(_) if mount.is_read_only => {}
                Some(path) => volumes.push((path.pod.into(), path.name.into(), mount)),
                // Each container's root is there, with options that run to kilobytes.
                None if mount.point.starts_with("/run/") && !mount.is_storage() => {}
                None => others.push(mount),
            }
        }
        let kubelet = kubelet.or(any_kubelet).unwrap_or_else(|| USUAL_KUBELET_DIRECTORY.into());
        let holder = |path: &Path| {
            others.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.len()).cloned()
        };
        let own: Vec<_> = [Path::new("/"), &kubelet].into_iter().filter_map(holder).collect();
        let directories = SERVICE_DIRECTORIES.map(Path::new);
        let inside = others.iter().filter(|mount| directories.iter().any(|it| Path::new(&mount.point).starts_with(it)));
        let services = directories.into_iter().filter_map(holder).chain(inside.cloned()).collect();
        let mounted: BTreeSet<_> = others.iter().filter(|it| it.is_storage()).map(|it| it.point.clone()).collect();
        others.retain(|mount| {
            let is_own =
                Path::new(&mount.point).starts_with(&kubelet) || own.iter().any(|it| it.device == mount.device);
            // A container keeps an automounted filesystem that has expired on the host.
            let is_expired = mount.is_automount_point() && !mounted.contains(&mount.point);
            (mount.is_storage() || is_expired) && !mount.is_read_only && !is_own
        });
        Ok(Self { kubelet, volumes, own, services, host_storage: others })
    }
}
