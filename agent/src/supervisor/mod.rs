//! The supervisor: a second process of this program, which makes the fence outlive the agent's pod.
//!
//! It leaves the pod's cgroups and mounts, shares the agent's lock on the state directory, and waits. If the agent
//! exits or stalls, it kills the agent and does the agent's work from the state file, until a new agent asks for the
//! lock. If none does, it disarms the node and exits.

mod channel;
mod child;
mod container;

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    pin::{Pin, pin},
    time::Duration,
};

use coroner_link::{now, start_logging, termination};
use coroner_protocol::{AgentMonitor, Posture};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{dup2_stderr, dup2_stdout, getppid},
};
use tokio::time::{sleep, timeout};

use self::channel::AgentChannel;
pub use self::child::Supervisor;
use crate::{
    cgroups::Kubepods,
    options::{Host, Pod},
    realtime,
    run::{Exit, Role, Service, read_boot_id},
    state::StateDir,
};

/// How long an armed node waits for a new agent. It outlasts a rollout, and the kubelet's first two restart backoffs.
const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The agent passes the channel as standard input, and the lock file as standard output.
pub fn run(host: &Host, pod: Pod) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (channel, stop) = runtime.block_on(async { io::Result::Ok((AgentChannel::from_stdin()?, termination()?)) })?;
    let (agent, mut stop) = (getppid(), pin!(stop));
    let lock = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let dir = StateDir::new(&host.state_dir);
    let prepare = || {
        let boot = read_boot_id(&pod)?;
        container::leave_container()?;
        let log = dir.open_supervisor_log()?;
        dup2_stdout(&log).and_then(|()| dup2_stderr(&log))?;
        anyhow::Ok((boot, Kubepods::containing(&pod.host_cgroup_root, &pod.uid.as_str().into())?))
    };
    let (boot, kubepods) = prepare().inspect_err(|error| channel.send_failure(error))?;
    let pod = Pod { pod_logs: pod.host_pod_logs.clone(), trust_file: dir.get_trust_path(), ..pod };
    let _log = start_logging();

    // The agent keeps the rest of the program in memory for as long as it runs.
    _ = realtime::lock_touched_memory();
    realtime::raise_priority();
    let cause = runtime.block_on(wait_for_takeover(&channel, stop.as_mut()));
    // The channel is open only while the agent lives, so `agent` is neither a reused ID nor an adoptive parent.
    if channel.receive_latest().is_ok() {
        _ = kill(agent, Signal::SIGKILL);
    }
    dir.acquire_lock(&lock, || ())?;
    let service = Service::start(Role::Supervisor, dir.clone(), pod, boot, Ok(kubepods))?;
    tracing::warn!(?cause, "the supervisor has taken over from the agent");

    service.serve(runtime, async |service| {
        let terminate = async {
            if cause != Cause::Terminated {
                stop.await;
            }
            service.shut_down().await
        };
        tokio::select! {
            () = wait_for_successor(service, &dir) => Exit::HandOver,
            () = disarm_when_abandoned(service) => Exit::ShutDown,
            exit = terminate => exit,
        }
    })?;
    // An agent that is stuck in the kernel still has its copy of the descriptor.
    Ok(lock.unlock()?)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    AgentExited,
    AgentStalled,
    /// The supervisor was told to stop. The agent may have been told too, and be exiting in reliance on it.
    Terminated,
}

async fn wait_for_takeover(channel: &AgentChannel, mut stop: Pin<&mut impl Future<Output = ()>>) -> Cause {
    let mut monitor = AgentMonitor::new(now());
    loop {
        match channel.receive_latest() {
            Ok(latest) => latest.into_iter().for_each(|keepalive| monitor.record_keepalive(keepalive, now())),
            Err(_) => return Cause::AgentExited,
        }
        let Some(due) = monitor.check_agent(now()) else { return Cause::AgentStalled };
        tokio::select! {
            () = &mut stop => return Cause::Terminated,
            _ = timeout(due.since(now()), channel.wait_until_readable()) => {}
        }
    }
}

async fn wait_for_successor(service: &Service, dir: &StateDir) {
    while !(dir.has_lock_waiter() && service.agent.get_directive().may_hand_over(now())) {
        sleep(POLL_INTERVAL).await;
    }
}

/// It has no timeout: a node that is fenced keeps a process that can thaw it.
async fn disarm_when_abandoned(service: &Service) {
    let deadline = now() + SUCCESSOR_TIMEOUT;
    while now() < deadline && service.agent.posture() != Posture::Unarmed {
        sleep(POLL_INTERVAL).await;
    }
    service.disarm().await;
}
