//! Installing Coroner as a user would, and finding its parts.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Lab, Phase};
use crate::cluster::Node;
use crate::host::command::Run;
use crate::host::in_checkout;
use crate::kube::{Pod, Reply};
use crate::wait::eventually;

pub const HTTP_PORT: u16 = 8080;
pub const DEAD_TAINT: &str = "coroner.dev/dead";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

fn pods_of(component: &str) -> String {
    format!("/api/v1/namespaces/coroner/pods?labelSelector=app.kubernetes.io/component={component}")
}

impl Lab {
    /// Installs or upgrades the chart, without waiting for it.
    pub fn install(&self, values: &[&str]) -> Result<()> {
        self.install_chart(&in_checkout("deploy/chart"), values)
    }

    pub fn install_chart(&self, chart: &Path, values: &[&str]) -> Result<()> {
        let mut helm = Command::new("helm");
        helm.args(["upgrade", "--install", "coroner", "--namespace=coroner", "--create-namespace"]);
        helm.arg(chart);
        for value in ["image.repository=coroner", "image.tag=dev"].iter().chain(values) {
            helm.args(["--set", value]);
        }
        helm.run().map(drop)
    }

    /// Gives every node the image in `archive`.
    pub fn import_image(&self, archive: &Path) -> Result<()> {
        let import =
            |node: &Node| node.enter()?.args(["ctr", "--namespace=k8s.io", "images", "import"]).arg(archive).run();
        self.nodes.iter().try_for_each(|node| import(node).map(drop))
    }

    /// The command line, as it is in the image.
    pub fn coroner(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(in_checkout("target/image/bin/coroner"));
        command.args(arguments);
        command
    }

    pub fn confirm_dead(&self, node: &Node) -> Command {
        self.coroner(&["confirm-dead", &node.name, "--yes"])
    }

    pub fn await_armed(&self) -> Result<()> {
        self.await_every_node(|node| self.check_armed(node))
    }

    /// Waits until every agent is heard, and is left unarmed for the reason with this code.
    pub fn await_unarmed(&self, code: &str) -> Result<()> {
        self.await_every_node(|node| {
            ensure!(!self.check_phase(node, Phase::Alive, code)?.armed, "{} is armed", node.name);
            Ok(())
        })
    }

    fn await_every_node(&self, check: impl Fn(&Node) -> Result<()>) -> Result<()> {
        eventually(|| self.check_replicas().and_then(|()| self.nodes.iter().try_for_each(&check)))
    }

    /// Every aggregator that has a node to run on is ready.
    pub fn check_replicas(&self) -> Result<()> {
        let ready = self.aggregators()?.len();
        ensure!(ready == self.nodes.len().min(2), "aggregators ready: {ready}");
        Ok(())
    }

    pub fn agents(&self) -> Result<Vec<Pod>> {
        self.api.list(&pods_of("agent"))
    }

    pub fn get_agent_pod(&self, node: &Node) -> Result<Pod> {
        let found = self.agents()?.into_iter().find(|pod| pod.spec.node_name == node.name);
        found.with_context(|| format!("{} has no agent pod", node.name))
    }

    pub fn delete_agents(&self) -> Result<()> {
        self.api.delete(&pods_of("agent"))
    }

    /// The aggregators that are ready.
    pub fn aggregators(&self) -> Result<Vec<Pod>> {
        Ok(self.api.list(&pods_of("aggregator"))?.into_iter().filter(Pod::is_ready).collect())
    }

    pub fn leader(&self) -> Result<Pod> {
        let lease: Value = self.api.get("/apis/coordination.k8s.io/v1/namespaces/coroner/leases/coroner-leader")?;
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(|holder| holder.split_once('_'));
        self.api.get(&format!("/api/v1/namespaces/coroner/pods/{}", holder.context("nobody leads")?.0))
    }

    pub fn host_of(&self, pod: &Pod) -> Result<&Node> {
        self.node(&pod.spec.node_name)
    }

    /// The nodes that host no aggregator.
    pub fn plain_nodes(&self) -> Result<Vec<&Node>> {
        let aggregators = self.aggregators()?;
        Ok(self.nodes.iter().filter(|node| aggregators.iter().all(|pod| pod.spec.node_name != node.name)).collect())
    }

    pub fn plain_node(&self) -> Result<&Node> {
        self.plain_nodes()?.pop().context("every node hosts an aggregator")
    }

    /// GETs `path` from one aggregator.
    pub fn ask(&self, aggregator: &Pod, path: &str, token: Option<&str>) -> Result<Reply> {
        self.api.http.get(&format!("http://{}{path}", SocketAddr::new(aggregator.address()?, HTTP_PORT)), token)
    }

    /// The sum of the leader's series of metric `name` that have all these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let text = self.ask(&self.leader()?, "/metrics", None)?.text()?;
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")))
        };
        let samples = text.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
        samples.map(|(_, value)| Ok(value.parse::<f64>()?)).sum()
    }

    /// The token of a new service account, which has no rights.
    pub fn token_for(&self, account: &str) -> Result<String> {
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        self.api.create(accounts, &json!({"metadata": {"name": account}}))?;
        let granted = self.api.create(&format!("{accounts}/{account}/token"), &json!({"spec": {}}))?;
        Ok(granted["status"]["token"].as_str().context("no token was granted")?.into())
    }

    /// A token that may read the status API.
    pub fn viewer_token(&self) -> Result<String> {
        let binding = json!({
            "metadata": {"name": "viewer"},
            "roleRef": {"kind": "ClusterRole", "name": "coroner-viewer"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "viewer"}],
        });
        self.api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding)?;
        self.token_for("viewer")
    }
}
