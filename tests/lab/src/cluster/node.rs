//! One machine: a kubelet, containerd and kube-proxy in namespaces and cgroups of their own.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Spec, launch};
use crate::host::cgroup::{Cgroup, Version};
use crate::host::sandbox::file;
use crate::wait::eventually;

/// While this file is in a node's /run, its first process does not restart the kubelet.
const KUBELET_STOPPED: &str = "kubelet.stopped";

pub const AGENT_PROCESS: &str = "coroner-agent";
pub const SUPERVISOR_PROCESS: &str = "coroner-supervisor";
/// The kernel truncates a process's comm to this many bytes.
const MAX_COMM_LENGTH: usize = 15;

fn read_comm(process: Pid) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{process}/comm")).ok()?.trim_end().into())
}

pub struct Node {
    pub name: String,
    pub(super) number: u8,
    pub(super) spec: Spec,
    pub(super) cgroup: Cgroup,
}

impl Node {
    pub(super) fn new(spec: Spec, number: u8, lab: &Cgroup) -> Self {
        Self { name: spec.node_name(number), number, spec, cgroup: lab.child(&format!("node{number}")) }
    }

    pub fn address(&self) -> IpAddr {
        self.spec.family.node(self.number)
    }

    pub fn zone(&self) -> Option<String> {
        self.spec.zones.map(|zones| format!("zone-{}", (self.number - 1) % zones + 1))
    }

    /// A path in the node's directory, where `log` is its /var/log.
    pub fn file(&self, path: &str) -> PathBuf {
        file("nodes").join(&self.name).join(path)
    }

    /// A path in the running node's /run.
    pub fn run_file(&self, path: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root/run/{path}", self.process("containerd")?).into())
    }

    pub fn boot_id(&self) -> Result<String> {
        let path = format!("/proc/{}/root/proc/sys/kernel/random/boot_id", self.process("containerd")?);
        Ok(fs::read_to_string(path)?.trim().into())
    }

    pub fn is_on(&self) -> bool {
        self.cgroup.exists()
    }

    /// Boots the node, unless it is on. It does not wait for the kubelet.
    pub fn power_on(&self) -> Result<()> {
        if self.is_on() {
            return Ok(());
        }
        self.connect()?;
        self.cgroup.create()?;
        let system_uuid = format!("1ab00000-0000-4000-8000-{:012x}", self.number);
        let mut boot = self.cgroup.launcher();
        boot.args(["nsenter", &format!("--net=/run/netns/{}", self.port())]);
        // Nothing but the first process may stay in the node's cgroup, so it is left as an orphan.
        boot.args(["unshare", "--pid", "--uts", "--ipc", "--cgroup", "setsid", "--fork"]);
        boot.args(["unshare", "--mount-proc", "env", "--chdir"]).arg(self.file(""));
        launch(boot.args(["bash", "boot.sh", &self.name, &system_uuid]), &format!("nodes/{}/log/boot.log", self.name))
    }

    pub fn power_off(&self) -> Result<()> {
        power_off_together(&[self])
    }

    pub fn stop_kubelet(&self) -> Result<()> {
        fs::write(self.run_file(KUBELET_STOPPED)?, "")?;
        self.signal("kubelet", Signal::SIGKILL)
    }

    pub fn start_kubelet(&self) -> Result<()> {
        let marker = self.run_file(KUBELET_STOPPED)?;
        if marker.exists() {
            fs::remove_file(marker)?;
        }
        Ok(())
    }

    /// The processes on this node, in a container or not, whose comm is `program`. The executable would not
    /// distinguish the agent from its supervisor.
    pub fn list_processes(&self, program: &str) -> Vec<Pid> {
        let expected = program.get(..MAX_COMM_LENGTH).unwrap_or(program);
        self.cgroup.processes().into_iter().filter(|&process| read_comm(process).as_deref() == Some(expected)).collect()
    }

    /// The first of [`Self::list_processes`].
    pub fn process(&self, program: &str) -> Result<Pid> {
        let found = self.list_processes(program).into_iter().next();
        found.with_context(|| format!("{program} is not running on {}", self.name))
    }

    /// No process on this node has a comm that starts with `coroner-`.
    pub fn check_no_coroner_process(&self) -> Result<()> {
        let names = self.cgroup.processes().into_iter().filter_map(read_comm);
        let remaining: Vec<_> = names.filter(|name| name.starts_with("coroner-")).collect();
        ensure!(remaining.is_empty(), "{} still runs {remaining:?}", self.name);
        Ok(())
    }

    /// Sends `signal` to the agent and its supervisor. Both are stopped first, so that neither reacts to the other.
    pub fn signal_agent_and_supervisor(&self, signal: Signal) -> Result<()> {
        let processes = [vec![self.process(AGENT_PROCESS)?], self.list_processes(SUPERVISOR_PROCESS)].concat();
        for signal in [Signal::SIGSTOP, signal] {
            signal_processes(&processes, signal)?;
        }
        Ok(())
    }

    /// Sends `signal` to every process in the cgroup of pod `uid`.
    pub fn signal_pod(&self, uid: &str, signal: Signal) -> Result<()> {
        let processes = self.pod_cgroup(uid).processes();
        ensure!(!processes.is_empty(), "pod {uid} has no process on {}", self.name);
        signal_processes(&processes, signal)
    }

    pub fn signal(&self, program: &str, signal: Signal) -> Result<()> {
        Ok(kill(self.process(program)?, signal)?)
    }

    /// A command that enters the node, then runs the program and arguments that are added to it.
    pub fn enter(&self) -> Result<Command> {
        let containerd = self.process("containerd")?;
        let mut command = Cgroup::of(containerd)?.launcher();
        command.args(["nsenter", "--all", "--target", &containerd.to_string()]);
        Ok(command)
    }

    /// The same for the container that runs `program`, through the runtime and so with no API server.
    pub fn enter_container(&self, program: &str) -> Result<Command> {
        let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", self.process(program)?))?;
        let container = cgroups.lines().find_map(|line| line.split_once("/kubepods/")?.1.rsplit('/').next());
        let container = container.with_context(|| format!("{program} is in no container"))?;
        let mut command = self.enter()?;
        command.args(["ctr", "--namespace=k8s.io", "tasks", "exec", "--exec-id=lab", container]);
        Ok(command)
    }

    /// The cgroup of pod `uid`. The agent's pod is Burstable, and the lab's own pods are BestEffort.
    fn pod_cgroup(&self, uid: &str) -> Cgroup {
        let [burstable, best_effort] =
            ["burstable", "besteffort"].map(|class| self.cgroup.child(&format!("kubepods/{class}/pod{uid}")));
        if burstable.exists() { burstable } else { best_effort }
    }

    pub fn has_processes_of(&self, uid: &str) -> bool {
        !self.pod_cgroup(uid).processes().is_empty()
    }

    /// Ends a pod's processes behind the kubelet's back.
    pub fn kill_pod(&self, uid: &str) -> Result<()> {
        // The end of a container's first process takes the rest with it.
        self.pod_cgroup(uid).processes().into_iter().for_each(|process| _ = kill(process, Signal::SIGKILL));
        eventually(|| (!self.has_processes_of(uid)).then_some(()).context("the pod still has processes"))
    }

    /// The freezer that holds a pod, if one does.
    pub fn freezer_of(&self, uid: &str) -> Result<Option<Version>> {
        let cgroup = self.pod_cgroup(uid);
        ensure!(cgroup.exists(), "pod {uid} has no cgroup on {}", self.name);
        Ok(cgroup.frozen_by())
    }
}

/// A process that has already exited is skipped.
fn signal_processes(processes: &[Pid], signal: Signal) -> Result<()> {
    processes.iter().try_for_each(|&process| match kill(process, signal) {
        Ok(()) | Err(Errno::ESRCH) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("sending {signal} to PID {process}")),
    })
}

/// Cuts the power. Every link goes down before any process dies, so that no FIN or RST gives a node away.
pub fn power_off_together(nodes: &[&Node]) -> Result<()> {
    nodes.iter().try_for_each(|node| node.take_link_down())?;
    std::thread::scope(|scope| {
        let dying: Vec<_> = nodes.iter().map(|node| scope.spawn(|| node.cgroup.destroy())).collect();
        dying.into_iter().try_for_each(|node| node.join().expect("destroying a cgroup does not panic"))
    })?;
    nodes.iter().try_for_each(|node| node.disconnect())
}
