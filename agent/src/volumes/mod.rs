//! Where the kernel sends what pods write to their volumes.
//!
//! Everything is read from procfs, sysfs and the kubelet's own directories. Nothing inside a volume is touched, so a
//! hung mount stalls nothing.

mod block;
mod ceph;
mod host_path;
mod mounts;
mod network;
mod nfs;
mod resolver;
mod sync;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, BufReader},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use coroner_protocol::{Moment, PodUid, Transport};

pub use self::{
    mounts::{Mount, read_host_mounts},
    resolver::Resolver,
    sync::sync_ungated_filesystems,
};

/// Something for each volume, by pod and by the name of the volume's directory, or the path of a `hostPath`.
pub type ByVolume<T> = BTreeMap<PodUid, BTreeMap<String, T>>;

/// The node's writable volumes at one moment.
#[derive(Debug, Default)]
pub struct Layout {
    /// An error says why no gate can stop the volume's writes.
    pub volumes: ByVolume<Result<Backing, String>>,
    /// The host has network storage mounted outside the kubelet's directory.
    pub has_network_mounts: bool,
    pub taken: Moment,
}

/// Where one volume's writes go. The default is a local disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backing {
    /// The first, for a volume that spans several.
    pub transport: Option<Transport>,
    pub targets: BTreeSet<SocketAddr>,
    /// The targets that lead a client to the rest. Ceph's monitors are these; elsewhere all targets are.
    pub entrances: BTreeSet<SocketAddr>,
    /// The pods of this node that are targets. They hold writes of their own, so they must be frozen too.
    pub servers: BTreeSet<PodUid>,
}

impl Backing {
    pub fn remote(transport: Transport, targets: impl IntoIterator<Item = SocketAddr>) -> Self {
        let targets: BTreeSet<_> = targets.into_iter().map(canonical).collect();
        Self { transport: Some(transport), entrances: targets.clone(), targets, servers: BTreeSet::new() }
    }

    /// The backing of a volume that is made of `parts`.
    fn spanning(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        parts.into_iter().try_fold(Self::default(), |mut whole, part| {
            let part = part?;
            whole.transport = whole.transport.or(part.transport);
            whole.targets.extend(part.targets);
            whole.entrances.extend(part.entrances);
            whole.servers.extend(part.servers);
            Ok(whole)
        })
    }
}

/// Where the kernel's own filesystems are mounted.
#[derive(Clone)]
pub struct Kernel {
    proc: PathBuf,
    sys: PathBuf,
}

impl Kernel {
    pub fn under(root: &Path) -> Self {
        Self { proc: root.join("proc"), sys: root.join("sys") }
    }

    /// The agent shares the host's processes, so the first of them shows the host's mounts and network.
    fn init(&self) -> PathBuf {
        self.proc.join("1")
    }

    fn host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.init().join("root").join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// The address as it appears in a packet: a v4-mapped one is IPv4 on the wire.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn endpoint(address: &str, port: &str) -> Result<SocketAddr> {
    let unscoped = address.split('%').next().unwrap_or(address).trim_matches(['[', ']']);
    let parsed = unscoped.parse::<IpAddr>().ok().zip(port.parse::<u16>().ok().filter(|port| *port != 0));
    parsed.map(SocketAddr::from).with_context(|| format!("the target {address}:{port} is not an IP address and a port"))
}

fn attribute(directory: &Path, name: &str) -> Result<String> {
    let path = directory.join(name);
    Ok(fs::read_to_string(&path).with_context(|| unreadable(&path))?.trim().into())
}

/// The lines of a table that may be too long to hold, and may name paths that are not UTF-8.
fn lines(path: &Path) -> Result<impl Iterator<Item = io::Result<String>> + use<>> {
    let file = BufReader::new(File::open(path).with_context(|| unreadable(path))?);
    Ok(file.split(b'\n').map(|line| Ok(String::from_utf8_lossy(&line?).into_owned())))
}

/// What is in a directory, in order. One that does not exist is empty.
fn entries(directory: &Path) -> Result<BTreeSet<PathBuf>> {
    match fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        listed => listed.with_context(|| unreadable(directory)),
    }
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
