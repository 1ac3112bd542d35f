//! What the agent keeps across its own restarts. The directory is a tmpfs, so saving never waits for a disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Permissions, TryLockError},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::Context;
use coroner_link::Identity;
use coroner_protocol::{Guard, HostPaths, NodeName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const LOCK: &str = "lock";
/// Whoever waits for the lock holds a shared lock on this file.
const LOCK_WAITERS: &str = "lock-waiters";
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);
const SUPERVISOR_LOG: &str = "supervisor.log";
const TRUST: &str = "trust.pem";
const STATE: &str = "state.json";
const IDENTITY: &str = "identity.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub guard: Guard,
    pub routes: Routes,
    /// The leader's latest list, so that a restarted agent needs no aggregator to gate them.
    #[serde(default, skip_serializing_if = "HostPaths::is_empty")]
    pub host_paths: HostPaths,
    /// The agent was asked to stop, so its exit is not a crash.
    pub stopping: bool,
}

/// Where heartbeats go. They are saved so that a restarted agent needs no aggregator to reach its witnesses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    pub replicas: BTreeSet<SocketAddr>,
    pub witnesses: BTreeMap<NodeName, SocketAddr>,
    pub interval: Duration,
}

impl Default for Routes {
    fn default() -> Self {
        Self { replicas: BTreeSet::new(), witnesses: BTreeMap::new(), interval: Duration::from_secs(1) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored<T> {
    #[serde(rename = "1")]
    V1(T),
}

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    /// Opens the lock file without locking it. The lock is held until every copy of the descriptor is closed.
    pub fn open_lock(&self) -> anyhow::Result<File> {
        let open = || {
            fs::create_dir_all(&self.0)?;
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            File::create(self.0.join(LOCK))
        };
        open().with_context(|| format!("cannot open {}", self.0.join(LOCK).display()))
    }

    /// Waits for any earlier agent to exit, and asks its supervisor to. Calls `on_retry` at each attempt that fails.
    pub fn acquire_lock(&self, lock: &File, mut on_retry: impl FnMut()) -> anyhow::Result<()> {
        let should_retry = || {
            on_retry();
            true
        };
        self.acquire_lock_while(lock, should_retry).map(drop)
    }

    /// Like [`Self::acquire_lock`], but returns false without the lock once `should_retry` does.
    pub fn acquire_lock_while(&self, lock: &File, mut should_retry: impl FnMut() -> bool) -> anyhow::Result<bool> {
        let mut acquire = || {
            let waiter = File::create(self.0.join(LOCK_WAITERS))?;
            waiter.lock_shared()?;
            loop {
                match lock.try_lock() {
                    Ok(()) => return Ok(true),
                    Err(TryLockError::WouldBlock) if should_retry() => thread::sleep(LOCK_RETRY_INTERVAL),
                    Err(TryLockError::WouldBlock) => return Ok(false),
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
        };
        acquire().with_context(|| format!("cannot lock {}", self.0.join(LOCK).display()))
    }

    /// Returns true if another process is in [`Self::acquire_lock`].
    pub fn has_lock_waiter(&self) -> bool {
        self.is_locked(LOCK_WAITERS)
    }

    pub fn has_running_agent(&self) -> bool {
        self.is_locked(LOCK)
    }

    pub fn load(&self) -> io::Result<Option<State>> {
        Ok(self.read(STATE)?.map(|Stored::V1(state)| state))
    }

    /// On failure the old state is removed, since it may hold a promise that has been given up.
    pub fn save(&self, state: &State) -> io::Result<()> {
        self.write(STATE, &Stored::V1(state)).inspect_err(|_| _ = fs::remove_file(self.0.join(STATE)))
    }

    pub fn load_identity(&self) -> io::Result<Option<Identity>> {
        self.read(IDENTITY)
    }

    pub fn save_identity(&self, identity: &Identity) -> io::Result<()> {
        self.write(IDENTITY, identity)
    }

    /// The supervisor cannot read the pod's volume of trusted CAs, so the agent keeps a copy.
    pub fn save_trust(&self, pem: &str) -> io::Result<()> {
        self.write_bytes(TRUST, pem.as_bytes())
    }

    pub fn get_trust_path(&self) -> PathBuf {
        self.0.join(TRUST)
    }

    pub fn open_supervisor_log(&self) -> anyhow::Result<File> {
        let path = self.0.join(SUPERVISOR_LOG);
        File::options().create(true).append(true).open(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    /// Returns what supervisors have logged, and empties their log.
    pub fn take_supervisor_log(&self) -> io::Result<String> {
        let path = self.0.join(SUPERVISOR_LOG);
        fs::read_to_string(&path).and_then(|text| fs::write(path, "").map(|()| text))
    }

    /// While this file exists, an operator's `thaw` is waiting for the agent.
    pub fn thaw_request(&self) -> PathBuf {
        self.0.join("thaw")
    }

    /// While this file exists, the watchdog that it names is counting.
    pub fn watchdog_marker(&self) -> PathBuf {
        self.0.join("watchdog")
    }

    fn is_locked(&self, name: &str) -> bool {
        File::open(self.0.join(name)).is_ok_and(|file| file.try_lock().is_err())
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match fs::read(self.0.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.write_bytes(name, &serde_json::to_vec(value)?)
    }

    fn write_bytes(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(bytes)?;
        file.persist(self.0.join(name))?;
        Ok(())
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden::{assert_round_trip, read_golden_file};

    #[test]
    fn a_state_file_of_release_0_2_0_loads_and_saves_unchanged() {
        let stored = read_golden_file("0.2.0/state.json");
        assert_round_trip::<Stored<State>>(&stored);
        let temporary = tempfile::tempdir().unwrap();
        let dir = StateDir::new(temporary.path());
        dir.write(STATE, &stored).unwrap();

        dir.save(&dir.load().unwrap().unwrap()).unwrap();
        assert_eq!(dir.read(STATE).unwrap(), Some(stored));
    }
}
