//! A real Kubernetes cluster inside a [sandbox], and the faults that it can suffer.
//!
//! The sandbox's own network namespace is the switch: the control plane, the tests and the tools run there, and
//! it has no uplink. All state is in files and cgroups, so any process in the sandbox can [`Cluster::attach`].

mod control_plane;
mod credentials;
mod guest;
mod network;
mod node;
mod node_files;
mod spec;

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub use self::guest::{Guest, KUBELET_PORT};
pub use self::network::Fault;
pub use self::node::{AGENT_PROCESS, Node, SUPERVISOR_PROCESS, power_off_together};
pub use self::spec::{Family, Naming, Spec};
use crate::host::cgroup::Cgroup;
use crate::host::in_checkout;
use crate::host::sandbox::{self, file};
use crate::kube::{Api, NODES, NodeObject};
use crate::wait::eventually;

pub const WORKLOAD_IMAGE: &str = "lab.test/workload:1";

/// A directory that every node can write, at the same path.
pub fn shared_disk() -> PathBuf {
    file("shared")
}

pub struct Cluster {
    pub api: Api,
    pub nodes: Vec<Node>,
    pub spec: Spec,
    cgroup: Cgroup,
}

impl Cluster {
    /// Builds the cluster, and returns once it can run pods.
    pub fn start(spec: Spec) -> Result<Self> {
        ensure!(sandbox::is_inside(), "a cluster starts only inside a sandbox");
        fs::write(file("spec.json"), serde_json::to_string(&spec)?)?;
        fs::create_dir(shared_disk())?;
        fs::set_permissions(shared_disk(), Permissions::from_mode(0o777))?;
        copy_images()?;
        credentials::write(&spec)?;

        let cluster = Self::attach()?;
        cluster.build_switch()?;
        cluster.start_control_plane()?;
        for node in &cluster.nodes {
            node.write_files()?;
            node.power_on()?;
        }
        eventually(|| cluster.check_ready())?;
        eventually(|| cluster.api.get::<serde_json::Value>("/api/v1/namespaces/default/serviceaccounts/default"))?;
        // Starting takes most of a lab's CPU time. It should not slow the labs beside it that are being timed.
        cluster.cgroup.multiply_cpu_share(4)?;
        Ok(cluster)
    }

    /// The cluster that was started in this sandbox.
    pub fn attach() -> Result<Self> {
        let spec: Spec = serde_json::from_slice(&fs::read(file("spec.json"))?)?;
        let cgroup = sandbox::cgroup()?;
        let nodes = (1..=spec.nodes).map(|number| Node::new(spec, number, &cgroup)).collect();
        Ok(Self { api: Api::connect(control_plane::API_PORT)?, nodes, spec, cgroup })
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        self.nodes.iter().find(|node| node.name == name).with_context(|| format!("the lab has no node {name}"))
    }

    /// Every machine is registered from its present boot, as a machine of its own, and takes pods.
    pub fn check_ready(&self) -> Result<()> {
        let objects: Vec<NodeObject> = self.api.list(NODES)?;
        let machines: HashSet<_> = objects.iter().map(|object| &object.status.node_info.system_uuid).collect();
        ensure!(machines.len() == self.nodes.len(), "these machines are registered: {machines:?}");
        for object in &objects {
            let boot = self.node(&object.metadata.name)?.boot_id()?;
            ensure!(object.status.node_info.boot_id == boot, "{} has not reported its boot", object.metadata.name);
            object.check_schedulable()?;
        }
        Ok(())
    }
}

/// Nodes import these at each boot. Without Coroner's image, the lab is a plain cluster.
fn copy_images() -> Result<()> {
    fs::create_dir(file("images"))?;
    let copy = |name: &str| fs::copy(in_checkout("target/image").join(name), file("images").join(name));
    copy("workload.tar").context("the workload image is missing: run `make lab`")?;
    if in_checkout("target/image/coroner.tar").exists() {
        copy("coroner.tar")?;
    }
    Ok(())
}

/// Starts a program in the lab's directory, and leaves it to its cgroup.
fn launch(command: &mut Command, log: &str) -> Result<()> {
    let log = File::options().create(true).append(true).open(file(log))?;
    command.current_dir(file("")).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
    Ok(())
}
