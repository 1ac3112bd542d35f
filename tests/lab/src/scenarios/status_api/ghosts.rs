//! Ghosts and strays.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::check_field;
use crate::cluster::Spec;
use crate::lab::{Kind, Lab};
use crate::wait::{eventually, seconds, throughout};

pub fn only_lasting_ghosts_and_strays_are_shown() -> Result<()> {
    let lab = Lab::armed(Spec::of(3), &[])?;
    let (haunted, busy, token) = (lab.plain_node()?, lab.host_of(&lab.leader()?)?, lab.viewer_token()?);
    let get = |path: &str| lab.ask(&lab.leader()?, &format!("/api/v1/{path}"), Some(&token))?.json::<Value>();
    let [mirror, _] = [lab.start_static_pod(haunted)?, lab.start_static_pod(busy)?];
    let [ghost, stray, _, leaving] = lab.start([haunted, haunted, haunted, busy].map(|node| Kind::Pod.on(node)))?;

    // With no kubelet, nothing tells the API of the dead, or the living of their deletion.
    haunted.stop_kubelet()?;
    haunted.kill_pod(&ghost.pod.metadata.uid)?;
    let hash = lab.api.get::<Value>(&mirror.path())?["metadata"]["annotations"]["kubernetes.io/config.hash"].take();
    haunted.kill_pod(hash.as_str().context("the mirror pod has no hash")?)?;
    lab.api.delete(&format!("{}?gracePeriodSeconds=0", stray.pod.path()))?;
    lab.api.delete(&leaving.pod.path())?;
    lab.create(&Kind::Job.on(busy).running(&["spin", "0"]))?;
    lab.create(&Kind::Deployment.on(busy).running(&["no-such-verb"]))?;

    let check_counts = |ghosts: u8, strays: u8| {
        let summary = get("status")?;
        check_field(&summary, "ghostPods", json!(ghosts)).and(check_field(&summary, "strayPods", json!(strays)))
    };
    throughout(seconds(45), || check_counts(0, 0))?;
    eventually(|| check_counts(2, 1))?;
    let view = get(&format!("nodes/{}", haunted.name))?;
    let found = [&view["ghosts"][0]["name"], &view["ghosts"][1]["name"], &view["strays"][0]["uid"]];
    ensure!(found == [&ghost.name, &mirror.metadata.name, &stray.pod.metadata.uid].map(String::as_str), "it is {view}");
    let page = lab.ask(&lab.leader()?, &format!("/?node={}", haunted.name), Some(&token))?.text()?;
    ensure!(page.contains("Ghosts:") && page.contains(&stray.pod.metadata.uid), "the page is {page}");

    haunted.start_kubelet()?;
    eventually(|| check_counts(0, 0))
}
