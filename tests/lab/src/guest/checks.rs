//! What the leader and the guest's kernel say about the guest's pods.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::GuestLab;
use crate::lab::Workload;
use crate::wait::{eventually, seconds, throughout};

impl GuestLab {
    /// The leader's view of the guest.
    pub fn view(&self) -> Result<Value> {
        let path = format!("/api/v1/nodes/{}", self.node().name);
        self.lab.ask(&self.lab.leader()?, &path, Some(&self.viewer))?.json()
    }

    /// What the leader says that the pod would get if the guest died now.
    fn protection(&self, workload: &Workload) -> Result<Value> {
        let view = self.view()?;
        let pod = view["pods"].as_array().into_iter().flatten().find(|pod| pod["uid"] == workload.pod.metadata.uid);
        Ok(pod.with_context(|| format!("the leader does not list {}", workload.name))?["protection"].clone())
    }

    /// Waits until the leader promises the pod this proof, and the witnesses have had the same heartbeat.
    pub fn await_promise(&self, workload: &Workload, proof: &str) -> Result<()> {
        eventually(|| throughout(seconds(3), || self.check_promised(workload, proof)))
    }

    pub fn check_promised(&self, workload: &Workload, proof: &str) -> Result<()> {
        let protection = self.protection(workload)?;
        ensure!(protection["proof"] == proof, "{} is not promised {proof}, but {protection}", workload.name);
        Ok(())
    }

    /// The pod is promised no proof, because of its volume, and the explanation has these words in it.
    pub fn check_exposed(&self, workload: &Workload, words: &str) -> Result<()> {
        let protection = self.protection(workload)?;
        let is_exposed = protection["reason"]["code"] == "NetworkVolume" && protection.to_string().contains(words);
        ensure!(is_exposed, "{} is not exposed for `{words}`, but has {protection}", workload.name);
        Ok(())
    }

    /// The pod is told to freeze. A process that is blocked in a write does so only once that returns.
    pub fn check_frozen(&self, workload: &Workload) -> Result<()> {
        self.guest.run(&format!("grep 1 $(cgroup_of {})/cgroup.freeze", workload.pod.metadata.uid)).map(drop)
    }

    /// No process on the guest has a comm that starts with `coroner-`.
    pub fn check_no_coroner_process(&self) -> Result<()> {
        self.guest.run("! list_processes 'coroner-.*'").map(drop)
    }

    /// Waits until the guest's reset mark differs from `previous_mark`.
    pub fn wait_for_reset(&self, previous_mark: u64) -> Result<()> {
        eventually(|| {
            ensure!(self.guest.reset_mark()? != previous_mark, "the guest has not been reset");
            Ok(())
        })
    }

    /// How many bytes the pod's process has been told that it wrote.
    pub fn bytes_written(&self, workload: &Workload) -> Result<usize> {
        let counters = format!("/proc/$(processes_of {})/io", workload.pod.metadata.uid);
        Ok(self.guest.run(&format!("sed -n 's/^wchar: //p' {counters}"))?.parse()?)
    }

    pub fn await_writes(&self, workload: &Workload) -> Result<()> {
        let before = self.bytes_written(workload)?;
        eventually(|| {
            ensure!(self.bytes_written(workload)? > before, "{} does not write", workload.name);
            Ok(())
        })
    }
}
