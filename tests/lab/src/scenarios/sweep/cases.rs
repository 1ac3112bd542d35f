//! The four ready files, given to the aggregators one after another with no restart.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::kit::*;
use crate::cluster::Spec;
use crate::host::command::{Run, script};
use crate::kube::PODS;
use crate::lab::Lab;
use crate::wait::eventually;

pub fn each_ready_file_sweeps_its_case_with_only_the_rights_that_the_chart_derives() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(2))?;
    lab.install(&[&with_rules("rules: []")])?;
    // A kubelet takes a while to notice what a pod writes.
    make_pods_in_every_state(&lab)?;
    eventually(|| lab.check_replicas())?;
    let replicas = || anyhow::Ok(lab.aggregators()?.into_iter().map(|pod| pod.metadata.uid).collect::<Vec<_>>());
    let before = replicas()?;
    checks! { &lab;
        a_tool_that_has_exited_loses_its_daemon_sets_and_their_pods,
        a_controllers_restart_leaves_no_template_and_no_pods,
        expiry_cascades_on_any_kind_and_earlier_orphans_are_found,
        evicted_and_ended_pods_go_and_a_healthy_one_stays,
    }
    ensure!(replicas()? == before, "new rules restarted the aggregators");
    Ok(())
}

fn a_tool_that_has_exited_loses_its_daemon_sets_and_their_pods(lab: &Lab) -> Result<()> {
    let daemon_set = |name: &str, scope: &str| {
        let mut set = controller(name);
        set["metadata"] = json!({"labels": {"gen": "kubed-sh", "scope": scope}});
        let path = make(lab, "/apis/apps/v1/namespaces/default/daemonsets", name, set)?;
        await_ready(lab, name, 2).map(|()| path)
    };
    let (left, other) = (daemon_set("prepullbin", "pre-flight")?, daemon_set("other", "in-use")?);
    lab.install(&[&with_rules(&ready_file("kubed-sh")?)])?;
    await_gone(lab, &[&left])?;
    await_no_pods(lab, "prepullbin")?;
    await_event(lab, "prepullbin", "Swept", "kubed-sh-pre-pull")?;
    eventually(|| {
        let counted = lab.metric("coroner_sweep_deletions_total", &[("rule", "kubed-sh-pre-pull")])?;
        ensure!(counted == 1.0, "{counted} deletions were counted");
        Ok(())
    })?;
    check_present(lab, &[&other])
}

fn a_controllers_restart_leaves_no_template_and_no_pods(lab: &Lab) -> Result<()> {
    const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
    define(lab, "eraser.sh", "ImageJob", "Cluster")?;
    let manager = make(lab, SYSTEM_PODS, "eraser-manager", pod(&[]))?;
    let job = |name: &str, arguments: &[&str]| {
        let template = json!({"metadata": {"ownerReferences": owned_by(lab, &manager)?}, "template": pod(&[])});
        let (job, template) = (make_image_job(lab, name)?, make(lab, TEMPLATES, name, template)?);
        let mut worker = pod(arguments);
        worker["metadata"] = json!({"ownerReferences": owned_by(lab, &template)?});
        anyhow::Ok([job, template, make(lab, SYSTEM_PODS, name, worker)?])
    };
    let [left, busy, current] =
        [job("imagejob-left", &["spin", "0"])?, job("imagejob-busy", &[])?, job("imagejob-current", &["spin", "0"])?];
    await_phase(lab, &left[2], "Succeeded").and(await_phase(lab, &current[2], "Succeeded"))?;

    lab.install(&[&with_rules(&ready_file("eraser")?)])?;
    lab.api.delete(&busy[0]).and(lab.api.delete(&left[0]))?;
    await_gone(lab, &[&left[1], &left[2]])?;
    check_stay(lab, &[&manager, &busy[1], &busy[2], &current[1], &current[2]])
}

fn expiry_cascades_on_any_kind_and_earlier_orphans_are_found(lab: &Lab) -> Result<()> {
    const SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
    let [preview, _, owned] =
        ["preview", "orphaned", "owned"].map(|name| make(lab, DEPLOYMENTS, name, controller(name)));
    let (preview, owned) = (preview?, owned?);
    ["preview", "orphaned", "owned"].into_iter().try_for_each(|name| await_ready(lab, name, 1))?;
    script("kubectl delete --cascade=orphan deployment orphaned").run()?;
    script("kubectl delete --cascade=orphan replicaset --selector=workload=orphaned").run()?;
    await_ready(lab, "orphaned", 1)?;

    lab.install(&[&with_rules(&ready_file("expiry")?)])?;
    await_no_pods(lab, "orphaned")?;
    lab.api.patch(&preview, &annotated("janitor/ttl", "1h"))?;
    await_event(lab, "preview", "Expiring", "janitor/ttl is 1h").context("there was no warning")?;
    check_present(lab, &[&preview])?;
    lab.api.patch(&preview, &annotated("janitor/ttl", "1s"))?;
    await_gone(lab, &[&preview])?;
    await_none(lab, &format!("{SETS}?labelSelector=workload=preview"))?;
    await_no_pods(lab, "preview")?;

    // This kind did not exist when the rules were read.
    define(lab, "lab.test", "Widget", "Namespaced")?;
    let mut widget = annotated("janitor/expires", "2020-01-01");
    (widget["apiVersion"], widget["kind"]) = (json!("lab.test/v1"), json!("Widget"));
    let widget = make(lab, "/apis/lab.test/v1/namespaces/default/widgets", "widget", widget)?;
    await_gone(lab, &[&widget])?;
    ensure!(await_event(lab, "widget", "Expiring", "2020")?["type"] == "Warning", "the warning is not one");
    check_present(lab, &[&owned]).and(await_ready(lab, "owned", 1))
}

fn make_pods_in_every_state(lab: &Lab) -> Result<()> {
    let mut greedy = pod(&["write", "/scratch/ledger", "pod", "node"]);
    greedy["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {"sizeLimit": "1"}}]);
    greedy["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/scratch"}]);
    let mut unpullable = pod(&[]);
    unpullable["spec"]["containers"][0]["image"] = json!("localhost:1/missing");
    let mut healthy = pod(&[]);
    healthy["spec"]["initContainers"] = pod(&["spin", "0"])["spec"]["containers"].take();
    healthy["spec"]["initContainers"][0]["name"] = json!("init");
    let pods = [
        ("evicted", greedy),
        ("completed", pod(&["spin", "0"])),
        ("error", pod(&["nonsense"])),
        ("unpullable", unpullable),
        ("healthy", healthy),
    ];
    pods.into_iter().try_for_each(|(name, pod)| make(lab, PODS, name, pod).map(drop))
}

fn evicted_and_ended_pods_go_and_a_healthy_one_stays(lab: &Lab) -> Result<()> {
    let [evicted, completed, error, unpullable, healthy] =
        ["evicted", "completed", "error", "unpullable", "healthy"].map(|name| format!("{PODS}/{name}"));
    await_phase(lab, &evicted, "Failed").and(await_phase(lab, &healthy, "Running"))?;
    ensure!(lab.api.get::<Value>(&evicted)?["status"]["reason"] == "Evicted", "the kubelet evicted nothing");
    for name in ["evicted", "completed", "error", "healthy"] {
        // The status can still change, so each attempt reads it again.
        let shown = eventually(|| {
            let row = script(&format!("kubectl get pod {name} --no-headers")).run()?;
            let shown = row.split_whitespace().nth(2).context("kubectl shows no status")?;
            // With no gap, a second pod of one controller is not held.
            let rule =
                format!("evictionGap: 0s\nrules: [{{id: shown, resources: [pods], status: [{shown}], ttl: 1s}}]");
            Said::sweeping(lab, &rule, "--dry-run", 0)?.check(&[&format!(" {name} "), shown])?;
            Ok(shown.to_owned())
        })?;
        println!("    kubectl shows {name} as {shown}");
    }

    lab.install(&[&with_rules(&ready_file("evicted-pods")?)])?;
    await_gone(lab, &[&evicted, &completed, &error, &unpullable])?;
    await_event(lab, "evicted", "Swept", "status Evicted")?;
    check_stay(lab, &[&healthy])
}
