//! The agent's side: starting the supervisor, and replacing one that exits or stalls.

use std::{
    env,
    fs::File,
    io::{self, ErrorKind},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use coroner_protocol::Keepalive;

use super::{channel::SupervisorChannel, container::PROCESS_NAME};

/// A supervisor has stalled after two such timeouts in a row. A pause of the whole machine causes only one.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// The wait after a supervisor that never started.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Supervisor {
    channel: ArcSwapOption<SupervisorChannel>,
    state: ArcSwap<State>,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Starting,
    Ready,
    Failed(String),
}

impl Supervisor {
    /// Each supervisor inherits `lock`, so the lock is held for as long as either process runs.
    pub fn start(lock: File) -> io::Result<Arc<Self>> {
        let supervisor = Arc::new(Self::default());
        let shared = supervisor.clone();
        thread::Builder::new().name("supervision".into()).spawn(move || shared.restart_forever(&lock))?;
        Ok(supervisor)
    }

    /// It never blocks, so the fence thread may call it.
    pub fn send_keepalive(&self, keepalive: Keepalive) {
        self.channel.load().iter().for_each(|channel| channel.send_keepalive(keepalive));
    }

    /// Returns true if a supervisor would take over if the agent exited now.
    pub fn is_ready(&self) -> bool {
        **self.state.load() == State::Ready
    }

    /// Returns why the latest supervisor did not start.
    pub fn get_failure(&self) -> Option<String> {
        match &**self.state.load() {
            State::Failed(error) => Some(format!("the supervisor cannot start: {error}")),
            State::Starting | State::Ready => None,
        }
    }

    fn restart_forever(&self, lock: &File) {
        loop {
            let Err(error) = self.run_child(lock);
            if self.is_ready() {
                self.state.store(State::Starting.into());
                tracing::warn!(%error, "the supervisor is being replaced");
            } else {
                let failed = Arc::new(State::Failed(error.to_string()));
                if self.state.swap(failed.clone()) != failed {
                    tracing::error!(%error, "the supervisor cannot start, so this node stays unarmed");
                }
                thread::sleep(RETRY_INTERVAL);
            }
        }
    }

    fn run_child(&self, lock: &File) -> io::Result<!> {
        let (channel, child_end) = SupervisorChannel::create(READ_TIMEOUT)?;
        let mut child = Command::new("/proc/self/exe")
            .arg0(PROCESS_NAME)
            .args(env::args_os().skip(1))
            .arg("--supervise")
            .stdin(child_end)
            .stdout(lock.try_clone()?)
            // The runtime waits for every holder of the container's own streams.
            .stderr(Stdio::null())
            .spawn()?;
        let channel = Arc::new(channel);
        self.channel.store(Some(channel.clone()));
        let Err(error) = self.monitor_child(&channel);
        _ = child.kill();
        child.wait()?;
        Err(error)
    }

    fn monitor_child(&self, channel: &SupervisorChannel) -> io::Result<!> {
        let mut has_timed_out = false;
        loop {
            match channel.receive_acknowledgement() {
                Ok(()) => {
                    has_timed_out = false;
                    if !self.is_ready() {
                        self.state.store(State::Ready.into());
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if !has_timed_out => has_timed_out = true,
                Err(_) => return Err(io::Error::other(format!("it acknowledged nothing for {:?}", 2 * READ_TIMEOUT))),
            }
        }
    }
}
