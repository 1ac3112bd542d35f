//! The host's own mounts: which a `hostPath` writes to, and which are synced before a reset.

use std::{os::unix::fs::symlink, time::Duration};

use coroner_protocol::{HostPaths, Transport};

use super::{
    EXT4, remote,
    tree::{POD, Tree},
};
use crate::volumes::{Backing, Kernel, sync::list_ungated_mount_points, sync_ungated_filesystems};

const TARGET: &str = "198.51.100.1:3260";

/// A root disk, a second disk on a RAID controller, and a pod's iSCSI volume.
fn build_host() -> Tree {
    let tree = Tree::new();
    tree.device("252:0", "pci0/virtio1/block/vda");
    tree.device("8:16", "pci0/host1/port-1:0/end_device-1:0/target1:0:0/1:0:0:0/block/sdb");
    tree.iscsi(1, "iscsi_tcp", "198.51.100.1", Some("198.51.100.1"));
    tree.mount("252:0", "/", EXT4);
    tree.mount("8:16", "/data", EXT4);
    tree.mount("0:60", "/var/lib/lxcfs", "fuse.lxcfs lxcfs rw");
    tree.volume("data", "8:1", EXT4);
    tree
}

/// Returns whether the host has network mounts, and the backing of `path` if it is reported.
fn resolve_host_path(tree: &Tree, path: &str) -> (bool, Option<Result<Backing, String>>) {
    let layout = tree.resolver().scan(&HostPaths::from([(POD.into(), [path.into()].into())])).unwrap();
    (layout.has_network_mounts, layout.volumes[&POD.into()].get(path).cloned())
}

#[test]
fn a_host_with_only_its_own_disks_reports_no_network_mount() {
    assert_eq!(resolve_host_path(&build_host(), "/data/db"), (false, None));
}

#[test]
fn a_host_path_is_backed_by_the_network_mounts_at_above_and_below_it() {
    let tree = build_host();
    tree.iscsi(2, "iscsi_tcp", "198.51.100.2", Some("198.51.100.2"));
    tree.mount("8:2", "/mnt/san", EXT4);
    symlink("/mnt/san/db", tree.path("proc/1/root/srv/absolute")).unwrap();
    symlink("../srv/absolute", tree.path("proc/1/root/opt/relative")).unwrap();
    symlink("/srv/loop", tree.path("proc/1/root/srv/loop")).unwrap();
    for path in ["/mnt/san", "/mnt/san/db/", "/mnt", "//mnt/./san", "/srv/absolute", "/opt/relative/wal"] {
        assert_eq!(resolve_host_path(&tree, path).1, Some(remote(Transport::Iscsi, &["198.51.100.2:3260"])), "{path}");
    }
    for path in ["/mnt/sand", "/data/db", "/srv/loop"] {
        assert_eq!(resolve_host_path(&tree, path), (true, Some(Ok(Backing::default()))), "{path}");
    }
}

#[test]
fn a_host_path_on_a_shared_filesystem_that_has_no_gate_is_exposed() {
    for filesystem in ["cifs //server/share rw", "fuse.glusterfs server:/share rw", "gfs2 /dev/sdz rw"] {
        let tree = build_host();
        tree.mount("0:70", "/run/share", filesystem);
        let why = resolve_host_path(&tree, "/run/share/db").1.unwrap().unwrap_err();
        assert!(why.contains(filesystem.split(' ').next().unwrap()), "{why}");
    }
}

#[test]
fn a_host_path_at_an_automount_point_is_exposed_unless_its_filesystem_is_mounted() {
    let tree = build_host();
    tree.mount("0:71", "/proc/sys/fs/binfmt_misc", "autofs systemd-1 rw");
    tree.mount("0:72", "/data", "autofs systemd-1 rw");
    assert_eq!(resolve_host_path(&tree, "/data/db"), (false, None));

    tree.mount("0:73", "/net", "autofs auto.net rw");
    tree.iscsi(2, "iscsi_tcp", "198.51.100.2", Some("198.51.100.2"));
    tree.mount("8:2", "/net/san", EXT4);
    assert_eq!(resolve_host_path(&tree, "/net/san/db").1, Some(remote(Transport::Iscsi, &["198.51.100.2:3260"])));
    assert!(resolve_host_path(&tree, "/net/expired/db").1.unwrap().unwrap_err().contains("autofs"));
}

#[test]
fn every_filesystem_on_a_disk_is_synced_once_unless_it_is_gated() {
    let tree = build_host();
    tree.volume("local", "8:16", EXT4);
    let (kernel, gated) = (Kernel::under(&tree.path(".")), [TARGET.parse().unwrap()].into());
    assert_eq!(list_ungated_mount_points(&kernel, &gated).unwrap(), ["/".into(), "/data".into()].into());

    tree.append("proc/1/root/data/file", "");
    sync_ungated_filesystems(&kernel, &gated, Duration::from_secs(60)).unwrap();
}

#[test]
fn a_sync_that_hangs_is_abandoned_at_the_timeout() {
    let tree = build_host();
    // Opening a FIFO blocks, as opening a hung filesystem does.
    nix::unistd::mkfifo(&tree.path("proc/1/root/data"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let (kernel, gated) = (Kernel::under(&tree.path(".")), [TARGET.parse().unwrap()].into());
    let error = sync_ungated_filesystems(&kernel, &gated, Duration::from_millis(50)).unwrap_err().to_string();
    assert!(error.contains(r#""/data""#) && error.contains("50ms"), "{error}");
}
