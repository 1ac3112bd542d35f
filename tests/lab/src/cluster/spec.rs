//! The shape of a cluster, and the addresses that follow from it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::Args)]
pub struct Spec {
    /// How many nodes.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub nodes: u8,
    /// Deal the nodes out over this many zones.
    #[arg(long)]
    pub zones: Option<std::num::NonZeroU8>,
    #[arg(long, value_enum, default_value_t = Family::Ipv4)]
    pub family: Family,
    #[arg(long, value_enum, default_value_t = Naming::Short)]
    pub naming: Naming,
}

impl Spec {
    pub const fn of(nodes: u8) -> Self {
        Self { nodes, zones: None, family: Family::Ipv4, naming: Naming::Short }
    }

    /// Nodes are numbered from 1.
    pub fn node_name(&self, number: u8) -> String {
        match self.naming {
            Naming::Short => format!("n{number}"),
            Naming::Fqdn => format!("n{number}.rack-1.lab.test"),
            // A Node's name cannot hold an IPv6 address.
            Naming::Address => Family::Ipv4.node(number).to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
pub enum Naming {
    /// n1
    Short,
    /// n1.rack-1.lab.test
    Fqdn,
    /// 198.18.0.11
    Address,
}

/// Addresses come from the benchmarking range or from unique local addresses, and never leave the sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    const MACHINES: u8 = 0;
    const SERVICES: u8 = 128;

    fn address(self, subnet: u8, host: u8) -> IpAddr {
        match self {
            Self::Ipv4 => Ipv4Addr::new(198, 18, subnet, host).into(),
            Self::Ipv6 => Ipv6Addr::new(0xfd18, subnet.into(), 0, 0, 0, 0, 0, host.into()).into(),
        }
    }

    /// `address` with the length of its subnet.
    pub fn with_prefix(self, address: IpAddr) -> String {
        format!("{address}/{}", if address.is_ipv4() { 24 } else { 120 })
    }

    /// The switch, which is also the router and the control plane.
    pub fn switch(self) -> IpAddr {
        self.address(Self::MACHINES, 1)
    }

    pub fn node(self, number: u8) -> IpAddr {
        self.address(Self::MACHINES, 10 + number)
    }

    pub fn pod_range(self, number: u8) -> String {
        self.with_prefix(self.address(number, 0))
    }

    pub fn service_range(self) -> String {
        self.with_prefix(self.address(Self::SERVICES, 0))
    }

    pub fn api_service(self) -> IpAddr {
        self.address(Self::SERVICES, 1)
    }

    pub fn unspecified(self) -> IpAddr {
        match self {
            Self::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
            Self::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
        }
    }
}
