//! What to read when a scenario has failed, gathered before the lab is gone.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::cluster::Cluster;
use crate::host::command::{Run, script};
use crate::host::sandbox::file;

const LOG_LINES: usize = 30;

/// The cluster's objects, and the end of each of Coroner's logs. Empty if there is no cluster.
pub fn diagnosis() -> String {
    if !file("admin.kubeconfig").exists() {
        return String::new();
    }
    let objects = script(
        r#"kubectl get nodes,pods --all-namespaces --output=wide --request-timeout=5s 2>&1 || true
        kubectl get noderecords --request-timeout=5s \
            --output='jsonpath={range .items[*]}{.metadata.name} {.spec} {.status}{"\n"}{end}' 2>&1 || true"#,
    )
    .run();
    objects.unwrap_or_else(|error| format!("{error:#}\n")) + &logs() + &read_supervisor_logs()
}

/// They are read from the nodes' disks, so those of a node without power are included.
fn logs() -> String {
    let files = WalkDir::new(file("nodes")).min_depth(6).max_depth(6).sort_by_file_name().into_iter().flatten();
    let ours = files.filter(|entry| entry.path().to_string_lossy().contains("/log/pods/coroner_"));
    ours.map(|entry| read_log_tail(&entry.path().to_string_lossy(), entry.path())).collect()
}

/// These are in each node's /run, so a node without power has none.
fn read_supervisor_logs() -> String {
    let nodes = Cluster::attach().map(|cluster| cluster.nodes).unwrap_or_default();
    let logs = nodes.iter().filter_map(|node| Some((&node.name, node.run_file("coroner/supervisor.log").ok()?)));
    logs.map(|(node_name, path)| read_log_tail(&format!("the supervisor of {node_name}"), &path)).collect()
}

fn read_log_tail(title: &str, path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    format!("\n==> {title}\n{}\n", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
}
