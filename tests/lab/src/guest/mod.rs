//! A lab with two guests, for what needs a kernel of its own: storage clients, resets, a watchdog, cgroup v2 alone.
//!
//! One guest is a node, with the real agent. The other serves the storage, and stands for the node that takes the
//! volume over.

mod checks;
mod container;
mod kubelet;
mod stack;

use anyhow::Result;

use self::stack::CEPH_ADDRESSES;
pub use self::stack::Stack;
use crate::cluster::{Family, Fault, Guest, Node, Spec};
use crate::lab::{Kind, Lab, Volume, Workload};
use crate::wait::eventually;

const NODE: u8 = 1;
const SERVER: u8 = 2;
/// An emulated agent on a busy machine can be late by seconds.
const LEASE: &str = "config.lease=10s";
/// The guest's writers are bare pods, so that no replacement claims their volume.
const NO_NODE_BOUND_DELAY: &str = "config.nodeBoundReleaseAfter=0s";

pub struct GuestLab {
    pub lab: Lab,
    pub guest: Guest,
    server: Guest,
    stack: Stack,
    viewer: String,
}

impl GuestLab {
    /// Coroner installed with these chart values on two nodes and the guest, all armed, and an empty volume.
    pub fn start(stack: Stack, values: &[&str]) -> Result<Self> {
        let lab = Lab::without_coroner(Spec::of(2))?;
        let (guest, server) = (lab.guest(NODE), lab.guest(SERVER));
        guest.power_on()?;
        server.power_on()?;
        lab.install(&[&[LEASE, NO_NODE_BOUND_DELAY], values].concat())?;
        stack.start_on_the_switch()?;
        // The guest could not run an aggregator, so it joins once they have their nodes.
        eventually(|| lab.check_replicas())?;
        kubelet::start(&lab, NODE)?;

        let this = Self { viewer: lab.viewer_token()?, lab, guest, server, stack };
        this.server.await_boot()?;
        this.on_server("serve; connect; format")?;
        this.lab.await_armed()?;
        eventually(|| this.lab.check_back(this.node()))?;
        Ok(this)
    }

    pub fn node(&self) -> &Node {
        &self.guest.node
    }

    /// Runs commands on the node, where they can use the functions of the storage stack.
    pub fn on_node(&self, commands: &str) -> Result<String> {
        self.guest.run(&self.with_stack(commands))
    }

    /// The same on the other guest.
    pub fn on_server(&self, commands: &str) -> Result<String> {
        self.server.run(&self.with_stack(commands))
    }

    fn with_stack(&self, commands: &str) -> String {
        let [ipv4, ipv6] = [Family::Ipv4, Family::Ipv6].map(|family| self.server.address(family));
        format!("server={ipv4} server_ipv6={ipv6} ceph={}\n{}{commands}", CEPH_ADDRESSES[0], self.stack.definitions())
    }

    /// Starts an exclusive pod on the guest that appends to the volume and never syncs.
    pub fn start_writer<'a>(&'a self, volume: &Volume<'a>) -> Result<Workload<'a>> {
        let writer = volume.mount(Kind::Pod.on(self.node()))?;
        self.connect()?;
        let ledger = self.on_node(&format!("publish {} network", writer.pod.metadata.uid))?;
        self.run_writer(writer, &ledger)
    }

    /// Starts a pod on the guest that appends to /run/UID.ledger.
    pub fn start_local_writer(&self, kind: Kind) -> Result<Workload<'_>> {
        let writer = self.lab.bind(kind.on(self.node()))?;
        let ledger = format!("/run/{}.ledger", writer.pod.metadata.uid);
        self.run_writer(writer, &ledger)
    }

    /// Starts the process of the bound pod `writer`, which appends to the guest's file `ledger`.
    pub fn run_writer<'a>(&self, writer: Workload<'a>, ledger: &str) -> Result<Workload<'a>> {
        let (uid, node) = (&writer.pod.metadata.uid, &self.node().name);
        self.guest.run(&format!("start_pod {uid} /lab/workload write {ledger} {uid} {node}"))?;
        kubelet::report_running(&self.lab.api, &self.guest, &writer.pod)?;
        self.await_writes(&writer)?;
        Ok(writer)
    }

    /// Connects the node to the storage, once in each boot.
    fn connect(&self) -> Result<()> {
        let connect = match self.stack {
            Stack::Longhorn => {
                let manager = self.lab.bind(Kind::Pod.on(self.node()))?;
                kubelet::report_running(&self.lab.api, &self.guest, &manager.pod)?;
                format!("connect_through {}", manager.pod.metadata.uid)
            }
            _ => "connect".into(),
        };
        self.on_node(&format!("[ -e /run/connected ] || {connect}; touch /run/connected")).map(drop)
    }

    pub fn unplug(&self) -> Result<()> {
        self.lab.break_network(&[Fault::Unplugged(self.node())])
    }

    /// Sends the agent a signal, and keeps the kubelet from starting another until [`Self::let_agent_restart`].
    pub fn signal_agent(&self, signal: &str) -> Result<()> {
        self.guest.run(&format!("touch /run/agent.stopped; kill -s {signal} $(list_processes coroner-agent)")).map(drop)
    }

    /// The same for both the agent and its supervisor. Both are stopped first, so that neither reacts to the other.
    pub fn signal_agent_and_supervisor(&self, signal: &str) -> Result<()> {
        let signal_both = format!("pids=$(list_processes 'coroner-.*'); kill -s STOP $pids; kill -s {signal} $pids");
        self.guest.run(&format!("touch /run/agent.stopped; {signal_both}")).map(drop)
    }

    pub fn let_agent_restart(&self) -> Result<()> {
        self.guest.run("rm /run/agent.stopped").map(drop)
    }
}
