//! Leaving the agent's container, so that nothing that is done to its pod reaches the supervisor.

use std::{ffi::CString, fs, fs::File, path::Path, process};

use anyhow::{Context, Result, ensure};
use nix::{
    sched::{CloneFlags, setns},
    sys::prctl,
    unistd::setsid,
};

use crate::volumes::{Kernel, Mount, read_host_mounts};

pub const PROCESS_NAME: &str = "coroner-supervisor";

/// Joins the namespaces and cgroups of the host's first process. It creates no cgroup, so it leaves none behind.
///
/// The process must have one thread.
pub fn leave_container() -> Result<()> {
    prctl::set_name(&CString::new(PROCESS_NAME)?)?;
    setsid().context("setsid failed")?;
    for (name, kind) in [("cgroup", CloneFlags::CLONE_NEWCGROUP), ("mnt", CloneFlags::CLONE_NEWNS)] {
        let path = format!("/proc/1/ns/{name}");
        let namespace = File::open(&path).with_context(|| format!("cannot open {path}"))?;
        setns(namespace, kind).with_context(|| format!("setns to {path} failed"))?;
    }
    let memberships = fs::read_to_string("/proc/1/cgroup").context("cannot read /proc/1/cgroup")?;
    let mounts = read_host_mounts(&Kernel::under(Path::new("/")))?.collect::<Result<Vec<_>>>()?;
    let directories: Vec<_> = memberships.lines().filter_map(|line| find_cgroup_directory(line, &mounts)).collect();
    ensure!(!directories.is_empty(), "the host mounts none of the cgroup hierarchies in /proc/1/cgroup");
    for directory in directories {
        let path = format!("{directory}/cgroup.procs");
        fs::write(&path, process::id().to_string()).with_context(|| format!("cannot write {path}"))?;
    }
    Ok(())
}

/// `membership` is a line of `/proc/PID/cgroup`. Returns `None` if its hierarchy is not mounted.
fn find_cgroup_directory(membership: &str, mounts: &[Mount]) -> Option<String> {
    let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
    let is_hierarchy = |mount: &&Mount| match controllers {
        "" => mount.filesystem == "cgroup2",
        _ => mount.filesystem == "cgroup" && controllers.split(',').all(|controller| mount.has_option(controller)),
    };
    mounts.iter().find(is_hierarchy).map(|mount| format!("{}{path}", mount.point))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_directory_of_each_mounted_hierarchy() {
        let mounts = [
            "31 30 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate",
            "32 30 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset",
            "33 30 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
            "34 30 0:29 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd",
        ]
        .map(|line| Mount::parse(line).unwrap());
        for (membership, expected) in [
            ("0::/init.scope", Some("/sys/fs/cgroup/unified/init.scope")),
            ("3:cpu,cpuacct:/", Some("/sys/fs/cgroup/cpu,cpuacct/")),
            ("1:name=systemd:/init.scope", Some("/sys/fs/cgroup/systemd/init.scope")),
            ("7:rdma:/", None),
        ] {
            assert_eq!(find_cgroup_directory(membership, &mounts).as_deref(), expected, "{membership}");
        }
    }
}
