//! The command line. The lease, the heartbeat and the witnesses are not here: the leader sets them.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
pub struct Options {
    #[command(flatten)]
    pub host: Host,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the agent. The chart does this.
    Run(Box<Pod>),
    /// Break the glass: disarm this node and thaw its pods without asking the leader.
    Thaw {
        /// Accept the risk.
        #[arg(long)]
        yes: bool,
    },
    /// Obey the last orders of a Coroner that was uninstalled. `coroner prepare-uninstall` leaves a pod that does this.
    #[command(hide = true)]
    StandDown {
        #[arg(long)]
        orders: String,
    },
    /// Do nothing, for the self-test to freeze.
    #[command(hide = true)]
    Idle,
}

/// Paths that are the same on the host and in the agent's container.
#[derive(Args, Clone)]
pub struct Host {
    /// Where the host's cgroups are mounted.
    #[arg(long, global = true, env = "CORONER_CGROUP_ROOT", default_value = "/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
    /// Where the agent keeps its state and credentials until the next boot.
    #[arg(long, global = true, default_value = "/run/coroner")]
    pub state_dir: PathBuf,
}

/// What Kubernetes tells the agent's pod.
#[derive(Args, Clone)]
pub struct Pod {
    #[arg(long, env = "NODE_NAME")]
    pub node: String,
    #[arg(long, env = "NODE_IP")]
    pub address: IpAddr,
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    #[arg(long, env = "POD_UID")]
    pub uid: String,
    /// The cluster IP of the aggregators' Service. The kubelet supplies it, so no DNS is needed.
    #[arg(long, env = "CORONER_SERVICE_HOST")]
    pub service: IpAddr,
    /// Where `/metrics` is served, on the node's address. Without it, nowhere.
    #[arg(long, env = "CORONER_METRICS_PORT")]
    pub metrics_port: Option<u16>,
    #[arg(long, default_value = "/host/boot_id")]
    pub boot_id_file: PathBuf,
    /// The kubelet's log directories, whose names tell Coroner's own pods from the rest.
    #[arg(long, default_value = "/host/pod-logs")]
    pub pod_logs: PathBuf,
    #[arg(long, default_value = "/var/run/secrets/coroner/token")]
    pub token_file: PathBuf,
    /// The CAs to trust, in PEM.
    #[arg(long, default_value = "/etc/coroner/trust/ca.crt")]
    pub trust_file: PathBuf,
    /// The pod's orders annotation.
    #[arg(long, default_value = "/etc/coroner/pod/orders")]
    pub orders_file: PathBuf,
    /// The host's own path for `--cgroup-root`. The supervisor runs outside the container.
    #[arg(long, env = "CORONER_HOST_CGROUP_ROOT", default_value = "/sys/fs/cgroup")]
    pub host_cgroup_root: PathBuf,
    /// The host's own path for `--pod-logs`.
    #[arg(long, env = "CORONER_HOST_POD_LOGS", default_value = "/var/log/pods")]
    pub host_pod_logs: PathBuf,
    /// Be the supervisor of the parent process. The agent does this.
    #[arg(long, hide = true)]
    pub supervise: bool,
    #[command(flatten)]
    pub watchdog: WatchdogOptions,
}

#[derive(Args, Clone, Default)]
pub struct WatchdogOptions {
    /// A watchdog device, to reset the node when its lease lapses while it has a volume that no gate covers.
    #[arg(long, env = "CORONER_WATCHDOG", value_name = "DEVICE")]
    pub watchdog: Option<PathBuf>,
    /// From 5s to 10m. A failover waits for four times as long.
    #[arg(long, env = "CORONER_WATCHDOG_TIMEOUT", default_value = "30s", value_parser = watchdog_timeout)]
    pub watchdog_timeout: Duration,
}

fn watchdog_timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = coroner_protocol::duration::parse(text)?;
    let is_allowed = (5..=600).contains(&timeout.as_secs()) && timeout.subsec_nanos() == 0;
    anyhow::ensure!(is_allowed, "it must be whole seconds, from 5s to 10m");
    Ok(timeout)
}
