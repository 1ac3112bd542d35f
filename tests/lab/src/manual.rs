//! Faults by hand, for a lab that `lab up` started.

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::cluster::{Cluster, Fault, power_off_together};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Cut the power of these nodes, at the same instant.
    PowerOff { nodes: Vec<String> },
    /// Boot these nodes.
    PowerOn { nodes: Vec<String> },
    /// Pull a node's cable.
    Unplug { node: String },
    /// Drop all traffic.
    SwitchDown,
    /// Drop a node's traffic to the API server.
    CutApi { node: String },
    /// Drop TCP ports to and from a node.
    Block {
        node: String,
        #[arg(required = true)]
        ports: Vec<u16>,
    },
    /// Drop a share of all packets.
    Lose { percent: u8 },
    /// End every network fault.
    Mend,
    /// Kill the API server.
    StopApi,
    /// Start the API server again.
    StartApi,
    /// Kill a node's kubelet, and keep it down.
    StopKubelet { node: String },
    /// Start a node's kubelet again.
    StartKubelet { node: String },
    /// Signal a program on a node, as in `signal n2 coroner-agent SIGSTOP`.
    Signal { node: String, program: String, signal: Signal },
}

impl Action {
    pub fn perform(&self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::PowerOff { nodes } => {
                power_off_together(&nodes.iter().map(|name| cluster.node(name)).collect::<Result<Vec<_>>>()?)
            }
            Self::PowerOn { nodes } => nodes.iter().try_for_each(|name| cluster.node(name)?.power_on()),
            Self::Unplug { node } => cluster.break_network(&[Fault::Unplugged(cluster.node(node)?)]),
            Self::SwitchDown => cluster.break_network(&[Fault::SwitchDown]),
            Self::CutApi { node } => cluster.break_network(&[Fault::CutFromApi(cluster.node(node)?)]),
            Self::Block { node, ports } => cluster.break_network(&[Fault::PortsBlocked(cluster.node(node)?, ports)]),
            Self::Lose { percent } => cluster.break_network(&[Fault::Loss { percent: *percent }]),
            Self::Mend => cluster.mend_network(),
            Self::StopApi => cluster.stop_api_server(),
            Self::StartApi => cluster.start_api_server(),
            Self::StopKubelet { node } => cluster.node(node)?.stop_kubelet(),
            Self::StartKubelet { node } => cluster.node(node)?.start_kubelet(),
            Self::Signal { node, program, signal } => cluster.node(node)?.signal(program, *signal),
        }
    }
}
