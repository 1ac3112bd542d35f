//! One cgroup: listing, freezing and killing what is in it. A cgroup that has just vanished counts as empty.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[derive(Clone)]
pub enum Version {
    V1 { root: Arc<Path> },
    V2,
}

#[derive(Clone)]
pub struct Cgroup {
    path: PathBuf,
    version: Version,
}

impl Cgroup {
    pub(super) fn new(path: PathBuf, version: Version) -> Self {
        Self { path, version }
    }

    pub(super) fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub(super) fn children(&self) -> io::Result<Vec<Self>> {
        let list = || {
            let mut children = Vec::new();
            for entry in fs::read_dir(&self.path)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    children.push(Self::new(entry.path(), self.version.clone()));
                }
            }
            Ok(children)
        };
        unless_gone(list())
    }

    pub fn create_child(&self, name: &str) -> io::Result<Self> {
        let path = self.path.join(name);
        fs::create_dir_all(&path)?;
        Ok(Self::new(path, self.version.clone()))
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir(&self.path)
    }

    pub fn adopt(&self, pid: Pid) -> io::Result<()> {
        write(&self.path.join("cgroup.procs"), &pid.to_string())
    }

    /// The processes in this cgroup and below it.
    pub fn processes(&self) -> io::Result<Vec<Pid>> {
        let listed = match self.read("cgroup.procs") {
            // A threaded cgroup's processes are listed by its parent.
            Err(error) if error.raw_os_error() == Some(Errno::EOPNOTSUPP as i32) => String::new(),
            listed => listed?,
        };
        // A process in another PID namespace is listed as 0, which `kill` would take for our own group.
        let mut pids: Vec<_> =
            listed.lines().filter_map(|it| it.parse().ok()).filter(|pid| *pid > 0).map(Pid::from_raw).collect();
        for child in self.children()? {
            pids.extend(child.processes()?);
        }
        Ok(pids)
    }

    pub fn is_populated(&self) -> io::Result<bool> {
        match self.version {
            Version::V1 { .. } => Ok(!self.processes()?.is_empty()),
            Version::V2 => Ok(self.read("cgroup.events")?.contains("populated 1")),
        }
    }

    /// Freezing also holds for every process that joins the cgroup later.
    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        let (file, value) = match self.version {
            Version::V1 { .. } => ("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
            Version::V2 => ("cgroup.freeze", if frozen { "1" } else { "0" }),
        };
        let outcome = write(&self.path.join(file), value);
        // A cgroup that is still there and has no such file belongs to a kernel that cannot freeze.
        if outcome.is_err() && self.path.exists() { outcome } else { Ok(()) }
    }

    pub fn is_frozen(&self) -> io::Result<bool> {
        Ok(match self.version {
            Version::V1 { .. } => self.read("freezer.state")?.trim() == "FROZEN",
            Version::V2 => self.read("cgroup.events")?.contains("frozen 1"),
        })
    }

    /// Kills every process without letting it run again, and leaves the cgroup frozen.
    pub fn kill(&self) -> io::Result<()> {
        self.set_frozen(true)?;
        for pid in self.processes()? {
            unless_gone(kill(pid, Signal::SIGKILL).map_err(io::Error::from))?;
            // On v1 a frozen process dies only once thawed. Moving it out thaws it alone.
            if let Version::V1 { root } = &self.version {
                unless_gone(Self::new(root.to_path_buf(), self.version.clone()).adopt(pid))?;
            }
        }
        Ok(())
    }

    fn read(&self, file: &str) -> io::Result<String> {
        unless_gone(fs::read_to_string(self.path.join(file)))
    }
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    OpenOptions::new().write(true).open(path)?.write_all(value.as_bytes())
}

fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENODEV | Errno::ESRCH) => Ok(T::default()),
        _ => Err(error),
    })
}
