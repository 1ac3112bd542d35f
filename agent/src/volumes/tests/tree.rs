//! A made-up procfs and sysfs, in the forms that Linux 6.1 shows.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    net::{IpAddr, SocketAddr},
    os::unix::fs::symlink,
    path::PathBuf,
};

use coroner_protocol::HostPaths;
use tempfile::TempDir;

use crate::{
    cgroups::Kubepods,
    volumes::{Backing, ByVolume, Kernel, Resolver},
};

pub const POD: &str = "0a1b2c3d-1111-2222-3333-444455556666";
pub const AGENT: &str = "a9e27000-1111-2222-3333-444455556666";

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.namespace(1, "192.0.2.1");
        tree.append("proc/1/mountstats", "device rootfs mounted on / with fstype rootfs");
        tree.append("proc/1/net/nfsfs/volumes", "NV SERVER   PORT DEV          FSID      FSC");
        tree.append("cgroup/cgroup.controllers", "");
        tree.append(&format!("cgroup/kubepods/pod{AGENT}/cgroup.procs"), "1");
        tree
    }

    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn append(&self, path: &str, line: &str) {
        writeln!(OpenOptions::new().create(true).append(true).open(self.path(path)).unwrap(), "{line}").unwrap();
    }

    pub fn link(&self, link: &str, directory: &str) {
        fs::create_dir_all(self.path(directory)).unwrap();
        symlink(self.path(directory), self.path(link)).unwrap();
    }

    /// A process in a network namespace of its own.
    pub fn namespace(&self, pid: u32, address: &str) {
        self.append(&format!("proc/{pid}/ns/net"), "");
        let trie = format!("Local:\n  |-- 192.0.2.0\n     /24 link UNICAST\n  |-- {address}\n     /32 host LOCAL");
        self.append(&format!("proc/{pid}/net/fib_trie"), &trie);
    }

    /// `filesystem` is the type, the source and the options.
    pub fn mount(&self, device: &str, point: &str, filesystem: &str) {
        self.append("proc/1/mountinfo", &format!("30 1 {device} / {point} rw,relatime shared:9 - {filesystem}"));
    }

    pub fn volume(&self, name: &str, device: &str, filesystem: &str) {
        self.mount(device, &point(name), filesystem);
    }

    /// A block device at `path` under sysfs's `devices`. Returns that path.
    pub fn device(&self, number: &str, path: &str) -> String {
        let path = format!("sys/devices/{path}");
        self.link(&format!("sys/dev/block/{number}"), &path);
        path
    }

    pub fn stack(&self, number: &str, name: &str, slaves: &[&str]) -> String {
        let path = self.device(number, &format!("virtual/block/{name}"));
        for slave in slaves {
            self.link(&format!("{path}/slaves/{}", slave.rsplit('/').next().unwrap()), slave);
        }
        path
    }

    /// Disk `8:N` in session N. It is connected if it has a `current` address.
    pub fn iscsi(&self, n: u32, driver: &str, portal: &str, current: Option<&str>) -> String {
        let session = format!("platform/host{n}/session{n}");
        self.append(&format!("sys/devices/platform/host{n}/scsi_host/host{n}/proc_name"), driver);
        let connection = format!("sys/devices/{session}/connection{n}:0/iscsi_connection/connection{n}:0");
        for (prefix, address) in [("persistent_", Some(portal)), ("", current)] {
            let Some(address) = address else { continue };
            self.append(&format!("{connection}/{prefix}address"), address);
            self.append(&format!("{connection}/{prefix}port"), "3260");
        }
        current.inspect(|address| self.connect((address.parse::<IpAddr>().unwrap(), 3260).into()));
        self.device(&format!("8:{n}"), &format!("{session}/target{n}:0:0/{n}:0:0:1/block/sd{n}"))
    }

    pub fn connect(&self, peer: SocketAddr) {
        let (table, bytes) = match peer.ip() {
            IpAddr::V4(address) => ("tcp", address.octets().to_vec()),
            IpAddr::V6(address) => ("tcp6", address.octets().to_vec()),
        };
        let words: String = bytes.as_chunks().0.iter().map(|it| format!("{:08X}", u32::from_ne_bytes(*it))).collect();
        self.append(&format!("proc/1/net/{table}"), &format!("   0: 00000000:9AE2 {words}:{:04X} 01", peer.port()));
    }

    pub fn resolver(&self) -> Resolver {
        let kubepods = Kubepods::containing(&self.path("cgroup"), &AGENT.into()).unwrap();
        Resolver::new(Kernel::under(self.0.path()), AGENT.into(), Some(kubepods))
    }

    pub fn scan(&self) -> ByVolume<Result<Backing, String>> {
        self.resolver().scan(&HostPaths::new()).unwrap().volumes
    }

    pub fn resolve(&self, name: &str) -> Result<Backing, String> {
        self.scan()[&POD.into()][name].clone()
    }
}

pub fn point(name: &str) -> String {
    format!("/var/lib/kubelet/pods/{POD}/volumes/kubernetes.io~csi/{name}/mount")
}
