//! Pods that write to the shared disk, under each kind of owner.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::Lab;
use crate::cluster::{Node, WORKLOAD_IMAGE, shared_disk};
use crate::host::cgroup::Version;
use crate::kube::{PODS, Pod};
use crate::ledger::Ledger;
use crate::wait::{eventually, within};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    StatefulSet,
    Deployment,
    DaemonSet,
    /// With a failure policy, so it waits for `Failed` before it replaces a pod; any other failure is its last.
    Job,
    /// With no owner.
    Pod,
}

/// A workload of one pod, yet to be created. The pod starts on `node`; a replacement may run anywhere.
pub struct Plan<'a> {
    kind: Kind,
    pub name: String,
    node: &'a Node,
    pod: Value,
    /// Overrides for the spec of the pod's owner.
    owner_fields: Map<String, Value>,
}

impl Kind {
    pub fn on(self, node: &Node) -> Plan<'_> {
        static PLANNED: AtomicUsize = AtomicUsize::new(1);
        let name = format!("{self:?}-{}", PLANNED.fetch_add(1, Ordering::Relaxed)).to_lowercase();
        let mut pod = json!({
            "metadata": {"labels": {"workload": name}},
            "spec": {
                "automountServiceAccountToken": false,
                "volumes": [{"name": "disk", "hostPath": {"path": shared_disk()}}],
                "containers": [{
                    "name": "writer",
                    "image": WORKLOAD_IMAGE,
                    "args": ["write", format!("/disk/{name}"), "$(POD)", "$(NODE)"],
                    "env": [
                        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
                        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                    ],
                    "volumeMounts": [{"name": "disk", "mountPath": "/disk"}],
                }],
            },
        });
        let here =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]});
        match self {
            Self::Pod => pod["spec"]["nodeName"] = json!(node.name),
            Self::DaemonSet => pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node.name}),
            Self::StatefulSet | Self::Deployment | Self::Job => {
                let preferred = json!([{"weight": 100, "preference": here}]);
                pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = preferred;
            }
        }
        Plan { kind: self, name, node, pod, owner_fields: Map::new() }
    }
}

impl Plan<'_> {
    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.pod["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Sets a field of the pod's spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.pod["spec"][field] = value;
        self
    }

    pub fn with_container_field(mut self, field: &str, value: Value) -> Self {
        self.pod["spec"]["containers"][0][field] = value;
        self
    }

    /// Sets a field in the spec of the Deployment, Job or other owner.
    pub fn with_owner_field(mut self, field: &str, value: Value) -> Self {
        self.owner_fields.insert(field.into(), value);
        self
    }

    /// For a Job: the loss of its pod counts towards `backoffLimit`.
    pub fn without_failure_policy(self) -> Self {
        self.with_owner_field("podFailurePolicy", Value::Null)
    }

    /// Restricts the pod and its replacements to the plan's node.
    pub fn with_node_selector(self) -> Self {
        let selector = json!({"kubernetes.io/hostname": self.node.name});
        self.with("nodeSelector", selector)
    }

    /// Replaces the shared disk with the node's `path`.
    pub fn with_host_path_disk(mut self, path: &str) -> Self {
        self.pod["spec"]["volumes"][0]["hostPath"]["path"] = json!(path);
        self
    }

    /// Mounts the node's `host_path` at `mount_path` in the container.
    pub fn with_read_only_host_path(mut self, host_path: &str, mount_path: &str) -> Self {
        let (spec, name) = (&mut self.pod["spec"], format!("host{}", host_path.replace('/', "-")));
        let append = |list: &mut Value, item| list.as_array_mut().expect("`Kind::on` creates the list").push(item);
        append(&mut spec["volumes"], json!({"name": name, "hostPath": {"path": host_path}}));
        let mount = json!({"name": name, "mountPath": mount_path, "readOnly": true});
        append(&mut spec["containers"][0]["volumeMounts"], mount);
        self
    }

    /// Runs the workload program with other arguments, so it writes nothing.
    pub fn running(mut self, arguments: &[&str]) -> Self {
        self.pod["spec"]["containers"][0]["args"] = json!(arguments);
        self
    }

    pub fn claiming(mut self, claim: &str) -> Self {
        self.pod["spec"]["volumes"][0] = json!({"name": "disk", "persistentVolumeClaim": {"claimName": claim}});
        self
    }

    /// The collection to post to, and the object.
    fn manifest(&self) -> (String, Value) {
        let mut template = self.pod.clone();
        let selector = json!({"matchLabels": {"workload": self.name}});
        let (group, mut spec) = match self.kind {
            Kind::Pod => {
                template["metadata"]["name"] = json!(self.name);
                return (PODS.into(), template);
            }
            Kind::Job => {
                template["spec"]["restartPolicy"] = json!("Never");
                let rules = json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]);
                ("batch", json!({"template": template, "backoffLimit": 0, "podFailurePolicy": {"rules": rules}}))
            }
            _ => ("apps", json!({"template": template, "selector": selector})),
        };
        for (field, value) in &self.owner_fields {
            spec[field] = value.clone();
        }
        let collection = format!("/apis/{group}/v1/namespaces/default/{:?}s", self.kind).to_lowercase();
        (collection, json!({"metadata": {"name": self.name}, "spec": spec}))
    }
}

pub struct Workload<'a> {
    lab: &'a Lab,
    pub name: String,
    /// Its first pod, as it was when it was bound.
    pub pod: Pod,
    /// Where that pod is.
    pub node: &'a Node,
}

impl Lab {
    pub fn create(&self, plan: &Plan) -> Result<()> {
        let (collection, manifest) = plan.manifest();
        self.api.create(&collection, &manifest).map(drop)
    }

    /// Creates a workload, and waits until its pod is bound.
    pub fn bind<'a>(&'a self, plan: Plan<'a>) -> Result<Workload<'a>> {
        self.create(&plan)?;
        let pod = eventually(|| {
            let bound = self.pods_of(&plan.name)?.into_iter().find(|pod| !pod.spec.node_name.is_empty());
            bound.with_context(|| format!("{} has no bound pod", plan.name))
        })?;
        ensure!(pod.spec.node_name == plan.node.name, "{} was put on {}", plan.name, pod.spec.node_name);
        Ok(Workload { lab: self, name: plan.name, pod, node: plan.node })
    }

    /// Creates workloads, and waits until they all write.
    pub fn start_all<'a>(&'a self, plans: impl IntoIterator<Item = Plan<'a>>) -> Result<Vec<Workload<'a>>> {
        let workloads = plans.into_iter().map(|plan| self.bind(plan)).collect::<Result<Vec<_>>>()?;
        for workload in &workloads {
            eventually(|| workload.check_ready().and(workload.check_writing()))?;
        }
        Ok(workloads)
    }

    pub fn start<'a, const N: usize>(&'a self, plans: [Plan<'a>; N]) -> Result<[Workload<'a>; N]> {
        Ok(self.start_all(plans)?.try_into().ok().expect("each plan gives one workload"))
    }

    /// One StatefulSet on each node.
    pub fn start_writers(&self) -> Result<Vec<Workload<'_>>> {
        self.start_all(self.nodes.iter().map(|node| Kind::StatefulSet.on(node)))
    }

    /// Starts a static pod on `node`, and returns its mirror pod once that is Ready.
    pub fn start_static_pod(&self, node: &Node) -> Result<Pod> {
        let spec = json!({"containers": [{"name": "sleeper", "image": WORKLOAD_IMAGE}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": spec});
        fs::write(node.file("manifests/static.json"), pod.to_string())?;
        eventually(|| {
            let mirror: Pod = self.api.get(&format!("{PODS}/static-{}", node.name))?;
            mirror.is_ready().then_some(mirror).context("the mirror pod is not ready")
        })
    }

    pub fn pods_of(&self, workload: &str) -> Result<Vec<Pod>> {
        self.api.list(&format!("{PODS}?labelSelector=workload={workload}"))
    }
}

impl Workload<'_> {
    pub fn ledger(&self) -> Result<Ledger> {
        Ledger::read(&shared_disk().join(&self.name))
    }

    /// The first pod as it is now, unless it is gone.
    pub fn current_pod(&self) -> Result<Option<Pod>> {
        let found: Option<Pod> = self.lab.api.find(&self.pod.path())?;
        Ok(found.filter(|pod| pod.metadata.uid == self.pod.metadata.uid))
    }

    pub fn freezer(&self) -> Result<Option<Version>> {
        self.node.freezer_of(&self.pod.metadata.uid)
    }

    pub fn check_ready(&self) -> Result<()> {
        ensure!(self.current_pod()?.is_some_and(|pod| pod.is_ready()), "{} is not ready", self.name);
        Ok(())
    }

    pub fn check_not_ready(&self) -> Result<()> {
        ensure!(self.current_pod()?.is_some_and(|pod| !pod.is_ready()), "{}'s pod is Ready or gone", self.name);
        Ok(())
    }

    /// For a Job: its one pod is active, and no failure counts towards `backoffLimit`.
    pub fn check_job_not_charged(&self) -> Result<()> {
        let job: Value = self.lab.api.get(&format!("/apis/batch/v1/namespaces/default/jobs/{}", self.name))?;
        let status = &job["status"];
        ensure!(status["active"] == 1 && status["failed"].is_null(), "{} has the status {status}", self.name);
        Ok(())
    }

    pub fn check_never_twice(&self) -> Result<()> {
        self.ledger()?.check_never_twice().with_context(|| format!("in the ledger of {}", self.name))
    }

    pub fn check_untouched(&self) -> Result<()> {
        ensure!(self.current_pod()?.is_some_and(|pod| pod.is_untouched()), "{}'s pod was deleted or failed", self.name);
        Ok(())
    }

    pub fn check_released(&self) -> Result<()> {
        ensure!(self.current_pod()?.is_none(), "{}'s pod is still there", self.name);
        Ok(())
    }

    /// The first pod is writing now.
    pub fn check_writing(&self) -> Result<()> {
        ensure!(self.ledger()?.current_writer()?.pod == self.pod.metadata.uid, "{} was replaced", self.name);
        Ok(())
    }

    /// A new pod is writing now, on another node.
    pub fn check_replaced(&self) -> Result<()> {
        ensure!(self.ledger()?.current_writer()?.node != self.node.name, "{} still writes where it did", self.name);
        Ok(())
    }

    /// It needs no API server.
    pub fn check_never_paused(&self) -> Result<()> {
        ensure!(self.freezer()?.is_none(), "{} is frozen on {}", self.name, self.node.name);
        self.ledger()?.check_never_paused()
    }

    pub fn check_processes_gone(&self) -> Result<()> {
        ensure!(!self.node.has_processes_of(&self.pod.metadata.uid), "{}'s first pod still has processes", self.name);
        Ok(())
    }
}

/// How long after `start` each workload first passed `check`, watching for no longer than `limit`.
pub fn time_releases<'a>(
    workloads: &[Workload<'a>],
    start: Instant,
    limit: Duration,
    check: impl Fn(&Workload<'a>) -> Result<()>,
) -> Vec<Option<Duration>> {
    let mut times = vec![None; workloads.len()];
    // Running out of time is an answer here, so the error is of no interest.
    _ = within(limit, || {
        for (workload, time) in workloads.iter().zip(&mut times).filter(|(_, time)| time.is_none()) {
            *time = check(workload).ok().map(|()| start.elapsed());
        }
        times.iter().all(Option::is_some).then_some(()).context("some pods are still there")
    });
    times
}
