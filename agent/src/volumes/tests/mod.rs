mod host_storage;
mod properties;
mod tree;

use std::os::unix::fs::symlink;

use coroner_protocol::{HostPaths, Transport};

use self::tree::{AGENT, POD, Tree, point};
use super::Backing;

const EXT4: &str = "ext4 /dev/disk rw";

fn remote(transport: Transport, targets: &[&str]) -> Result<Backing, String> {
    Ok(Backing::remote(transport, targets.iter().map(|target| target.parse().unwrap())))
}

#[track_caller]
fn assert_exposed(tree: &Tree, volume: &str, why: &str) {
    let found = tree.resolve(volume);
    assert!(found.as_ref().is_err_and(|reason| reason.contains(why)), "{volume}: {found:?}");
}

#[test]
fn every_path_and_portal_of_a_multipath_disk_is_a_target() {
    let tree = Tree::new();
    let redirected = tree.iscsi(1, "iscsi_tcp", "198.51.100.1", Some("::ffff:198.51.100.2"));
    let down = tree.iscsi(2, "iscsi_tcp", "2001:db8::1", None);
    let paths = tree.stack("254:0", "dm-0", &[&redirected, &down]);
    tree.stack("254:1", "dm-1", &[&paths]);
    tree.volume("data", "254:1", EXT4);
    let targets = ["198.51.100.1:3260", "198.51.100.2:3260", "[2001:db8::1]:3260"];
    assert_eq!(tree.resolve("data"), remote(Transport::Iscsi, &targets));
}

#[test]
fn every_controller_of_an_nvme_subsystem_must_be_on_tcp() {
    let tree = Tree::new();
    let partition = tree.device("259:2", "virtual/nvme-subsystem/nvme-subsys0/nvme0n1/nvme0n1p1");
    tree.append(&format!("{partition}/partition"), "1");
    tree.volume("data", "259:2", "xfs /dev/nvme0n1p1 rw");
    let controller = |name: &str, transport, address| {
        let path = format!("sys/devices/virtual/nvme-fabrics/ctl/{name}");
        tree.append(&format!("{path}/transport"), transport);
        tree.append(&format!("{path}/address"), address);
        tree.link(&format!("sys/devices/virtual/nvme-subsystem/nvme-subsys0/{name}"), &path);
    };
    controller("nvme0", "tcp", "traddr=198.51.100.1,trsvcid=4421,host_traddr=192.0.2.1,src_addr=192.0.2.1");
    controller("nvme1", "tcp", "traddr=fe80::1%eth0");
    tree.connect("198.51.100.1:4421".parse().unwrap());
    assert_eq!(tree.resolve("data"), remote(Transport::NvmeTcp, &["198.51.100.1:4421", "[fe80::1]:4420"]));
    controller("nvme2", "rdma", "traddr=198.51.100.3,trsvcid=4420");
    assert_exposed(&tree, "data", "rdma");
}

#[test]
fn only_plain_nfs_over_tcp_from_the_hosts_network_is_covered() {
    let tree = Tree::new();
    tree.connect("[2001:db8::12]:2049".parse().unwrap());
    let mounts = [
        ("plain", "proto=tcp6,nconnect=4"),
        ("udp", "proto=udp,mountproto=tcp"),
        ("trunked", "proto=tcp6,max_connect=2"),
        ("parallel", "proto=tcp6"),
    ];
    for (minor, (name, options)) in mounts.into_iter().enumerate() {
        tree.volume(name, &format!("0:{minor}"), &format!("nfs4 server:/ rw,vers=4.2,{options}"));
        tree.append("proc/1/net/nfsfs/volumes", &format!("v4 20010db8{:024x}  801 0:{minor}  0:0  no", 0x12));
        let layout = if name == "parallel" { "LAYOUT_FLEX_FILES" } else { "not configured" };
        let stats =
            format!("device server:/ mounted on {} with fstype nfs4\n\tnfsv4:\tbm0=1,pnfs={layout}", point(name));
        tree.append("proc/1/mountstats", &stats);
    }
    tree.volume("in-a-pod", "0:9", "nfs4 server:/ rw,proto=tcp6");
    assert_eq!(tree.resolve("plain"), remote(Transport::Nfs, &["[2001:db8::12]:2049"]));
    for (volume, why) in [("udp", "udp"), ("trunked", "trunked"), ("parallel", "pNFS"), ("in-a-pod", "outside")] {
        assert_exposed(&tree, volume, why);
    }
}

#[test]
fn ceph_is_gated_at_every_daemon_in_the_kernels_maps() {
    let tree = Tree::new();
    tree.device("253:0", "rbd/0/block/rbd0");
    tree.append("sys/bus/rbd/devices/0/cluster_fsid", "f51d");
    tree.append("sys/bus/rbd/devices/0/client_id", "client4108");
    tree.volume("image", "253:0", EXT4);
    tree.volume("files", "0:29", "ceph 198.51.100.2:6789:/ rw,name=admin");
    assert_exposed(&tree, "image", "debugfs");
    assert_exposed(&tree, "files", "debugfs");

    let map = |name, text| tree.append(&format!("proc/1/root/sys/kernel/debug/ceph/f51d.client4108/{name}"), text);
    map("monmap", "epoch 1\n\tmon0\t(1)198.51.100.2:6789");
    map("osdmap", "epoch 11 barrier 0 flags 0x0\npool 1 'osd' type 1\nosd0\t(2)[2001:db8::3]:6801\t100%\t(exists, up)");
    map("osdmap", "osd1\t(unknown sockaddr family 0)\t  0%\t(doesn't exist)\nosd2\t192.0.2.1:6800\t100%\t(exists)");
    tree.connect("[2001:db8::3]:6801".parse().unwrap());
    assert_exposed(&tree, "image", "no connection");

    tree.connect("198.51.100.2:6789".parse().unwrap());
    let daemons = ["198.51.100.2:6789", "[2001:db8::3]:6801", "192.0.2.1:6800", "198.51.100.4:6801"];
    let targets = |backing: Result<Backing, String>| backing.map(|it| (it.transport, it.targets));
    assert_eq!(targets(tree.resolve("image")), targets(remote(Transport::Ceph, &daemons[..3])));
    map("mdsmap", "max_mds 1\n\tmds0\t(1)198.51.100.4:6801\t(up:active)");
    assert_eq!(targets(tree.resolve("files")), targets(remote(Transport::Ceph, &daemons)));
}

#[test]
fn only_disks_that_cannot_be_shared_are_local() {
    let tree = Tree::new();
    let sata = tree.device("8:0", "pci0/ata1/host0/target0:0:0/0:0:0:0/block/sda");
    tree.device("259:0", "pci0/nvme/nvme0/nvme0n1");
    tree.append("sys/devices/pci0/nvme/nvme0/transport", "pcie");
    tree.device("252:0", "pci0/virtio0/block/vda");
    tree.mount("252:0", "/", EXT4);
    for device in ["8:0", "259:0", "252:0"] {
        tree.volume(device, device, EXT4);
        assert_eq!(tree.resolve(device), Ok(Backing::default()), "{device}");
    }

    tree.device("252:16", "pci0/virtio1/block/vdb");
    tree.device("8:16", "pci0/host1/port-1:0/end_device-1:0/target1:0:0/1:0:0:0/block/sdb");
    tree.device("8:32", "pci0/host2/rport-2:0-1/target2:0:0/2:0:0:0/block/sdc");
    tree.device("7:0", "virtual/block/loop0");
    tree.stack("147:0", "drbd0", &[&sata]);
    tree.stack("254:0", "dm-0", &[]);
    tree.iscsi(3, "bnx2i", "198.51.100.1", Some("198.51.100.1"));
    tree.iscsi(4, "iscsi_tcp", "storage.example", Some("198.51.100.1"));
    let refusals = ["vdb", "sdb", "Fibre Channel", "loop0", "drbd0", "no disk or path", "bnx2i", "storage.example"];
    for (device, why) in ["252:16", "8:16", "8:32", "7:0", "147:0", "254:0", "8:3", "8:4"].into_iter().zip(refusals) {
        tree.volume(device, device, EXT4);
        assert_exposed(&tree, device, why);
    }
}

#[test]
fn a_filesystem_that_may_write_elsewhere_is_exposed() {
    let tree = Tree::new();
    tree.device("8:0", "pci0/ata1/host0/target0:0:0/0:0:0:0/block/sda");
    tree.volume("log", "8:0", "xfs /dev/sda rw,logdev=/dev/sdz");
    assert_exposed(&tree, "log", "second device");

    tree.volume("journal", "8:0", EXT4);
    tree.append("sys/fs/ext4/sda/journal_task", "312");
    assert_exposed(&tree, "journal", "second device");
    tree.append("proc/fs/jbd2/sda-8/info", "");
    assert_eq!(tree.resolve("journal"), Ok(Backing::default()));

    tree.mount("0:77", &format!("{}/bucket", point("journal")), "fuse.s3fs  rw");
    assert_exposed(&tree, "journal", "fuse.s3fs");
}

#[test]
fn a_target_is_covered_only_where_a_gate_on_the_host_stops_its_writes() {
    let tree = Tree::new();
    let longhorn = "10a9b0a2-1111-2222-3333-444455556666";
    tree.append(&format!("cgroup/kubepods/pod{longhorn}/cgroup.procs"), "1\n41\n42");
    tree.namespace(42, "10.42.0.7");
    let portals = [("in-a-pod", "10.42.0.7"), ("on-the-host", "192.0.2.1"), ("loopback", "127.0.0.2")];
    for (n, (name, portal)) in (1..).zip(portals.into_iter().chain([("beside-the-root", "198.51.100.1")])) {
        tree.iscsi(n, "iscsi_tcp", portal, Some(portal));
        tree.volume(name, &format!("8:{n}"), EXT4);
    }
    tree.iscsi(5, "iscsi_tcp", "198.51.100.1", Some("198.51.100.1"));
    tree.mount("8:5", "/var", EXT4);
    tree.iscsi(6, "iscsi_tcp", "198.51.100.6", None);
    tree.volume("unseen", "8:6", EXT4);

    assert_eq!(tree.resolve("in-a-pod").unwrap().servers, [longhorn.into()].into());
    assert_exposed(&tree, "on-the-host", "own address");
    assert_exposed(&tree, "loopback", "own address");
    assert_exposed(&tree, "beside-the-root", "kubelet's directory");
    assert_exposed(&tree, "unseen", "no connection");
}

#[test]
fn a_target_that_etcd_writes_to_is_not_gated() {
    let tree = Tree::new();
    for n in [1, 2] {
        tree.iscsi(n, "iscsi_tcp", "198.51.100.1", Some("198.51.100.1"));
    }
    tree.volume("data", "8:1", EXT4);
    tree.mount("8:2", "/var/lib/rancher/rke2/server/db", EXT4);
    assert_exposed(&tree, "data", "etcd");
}

#[test]
fn a_target_stays_covered_while_its_connection_is_down() {
    let tree = Tree::new();
    tree.iscsi(1, "iscsi_tcp", "198.51.100.1", Some("198.51.100.1"));
    tree.volume("data", "8:1", EXT4);
    let mut resolver = tree.resolver();
    resolver.scan(&HostPaths::new()).unwrap();
    std::fs::remove_file(tree.path("proc/1/net/tcp")).unwrap();
    assert_eq!(
        resolver.scan(&HostPaths::new()).unwrap().volumes[&POD.into()]["data"],
        remote(Transport::Iscsi, &["198.51.100.1:3260"])
    );
}

#[test]
fn volumes_are_found_wherever_the_kubelet_keeps_them_unless_they_are_transient_or_read_only() {
    let tree = Tree::new();
    let pods = r"/data/k0s\040kubelet/pods";
    tree.mount("0:1", &format!("{pods}/{AGENT}/volumes/kubernetes.io~projected/token"), "tmpfs tmpfs rw");
    tree.mount("0:2", &format!("{pods}/{POD}/volumes/kubernetes.io~secret/keys"), "tmpfs tmpfs rw");
    tree.mount("0:3", &format!("{pods}/{POD}/volumes/kubernetes.io~csi/vault/mount"), "tmpfs tmpfs rw");
    tree.mount("0:4", &format!("{pods}/{POD}/volume-subpaths/data/app/0"), "fuse x rw");
    tree.append("proc/1/mountinfo", &format!("9 1 0:5 / {pods}/{POD}/volumes/kubernetes.io~nfs/docs ro - nfs x:/ rw"));
    let link = format!("proc/1/root/data/k0s kubelet/pods/{POD}/volumeDevices/kubernetes.io~csi/raw");
    symlink("/dev/gone", tree.path(&link)).unwrap();
    assert_eq!(tree.scan()[&POD.into()].keys().collect::<Vec<_>>(), ["raw", "vault"]);
    assert_exposed(&tree, "raw", "/dev/gone");
}

#[test]
fn a_mount_table_that_is_not_understood_covers_nothing() {
    let tree = Tree::new();
    tree.volume("data", "0:3", "tmpfs tmpfs rw");
    tree.append("proc/1/mountinfo", "31 1 0:4 / /cut/short");
    assert!(tree.resolver().scan(&HostPaths::new()).is_err());
}
