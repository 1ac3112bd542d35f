//! Objects that match a rule but are in use or kept, first in a single sweep and then in the aggregator.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::kit::*;
use crate::cluster::Spec;
use crate::kube::PODS;
use crate::lab::Lab;
use crate::wait::eventually;

const RULES: &str = "maxPerSecond: 100
rules:
  - id: claims
    resources: [persistentvolumeclaims.core]
    jmespath: _context.pvc_is_not_mounted && _context.pvc_is_not_referenced
    ttl: 1s
  - {id: idle, resources: [jobs.batch, statefulsets.apps, namespaces], labels: idle, podsFinished: true, ttl: 1s}
  - id: stale
    resources: [configmaps.core, namespaces, widgets.lab.test, customresourcedefinitions.apiextensions.k8s.io]
    labels: stale
    ttl: 1s
    brake: 100%
";
const KEEP: &str = "coroner.dev/keep";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const NAMESPACES: &str = "/api/v1/namespaces";
const BACKLOG_SIZE: usize = 200;

/// The names of the objects that are due but held, each with a part of the reason.
const HELD: [(&str, &str); 5] = [
    ("claim-of-kept-volume", "persistentvolumes kept-volume"),
    ("grandparent", "configmaps default/kept-grandchild"),
    ("with-cron-job", "cronjobs.batch with-cron-job/yearly"),
    ("with-kept-object", "configmaps with-kept-object/kept"),
    ("widgets.lab.test", "widgets.lab.test default/kept"),
];

pub fn the_sweep_deletes_nothing_in_use_or_kept() -> Result<()> {
    let lab = Lab::without_coroner(Spec::of(1))?;
    let protected = [create_used_claims(&lab)?, create_active_workloads(&lab)?, create_kept_objects(&lab)?].concat();
    let protected: Vec<_> = protected.iter().map(String::as_str).collect();
    check_single_sweep(&lab).and_then(|()| check_stay(&lab, &protected)).context("the single sweep")?;
    check_aggregator(&lab).and_then(|()| check_stay(&lab, &protected)).context("the aggregator")
}

fn check_single_sweep(lab: &Lab) -> Result<()> {
    let unused_claim = make(lab, CLAIMS, "unused", build_claim())?;
    let leftovers = create_leftovers(lab, "first")?;
    for (flag, outcome) in [("--dry-run", "Due"), ("--yes", "Deleted")] {
        let deleted = ["unused", "first-job", "first-owner"].map(|name| (name, outcome));
        let expected: BTreeMap<_, _> = HELD.map(|(name, _)| (name, "Held")).into_iter().chain(deleted).collect();
        let check_report = || {
            let report: Value = serde_json::from_slice(&sweep_once(lab, RULES, &[flag, "-ojson"])?.output()?.stdout)?;
            let rows = report["objects"].as_array().context("the report has no objects")?;
            let actual: BTreeMap<_, _> =
                rows.iter().filter_map(|it| it["name"].as_str().zip(it["outcome"].as_str())).collect();
            ensure!(actual == expected, "{flag} reports {actual:?}, expected {expected:?}");
            HELD.iter().try_for_each(|(name, reason)| {
                let has_reason = rows.iter().any(|it| it["name"] == *name && it["detail"].to_string().contains(reason));
                has_reason.then_some(()).with_context(|| format!("{name} is not held for {reason}: {report}"))
            })
        };
        if flag == "--dry-run" { eventually(check_report) } else { check_report() }?;
    }
    await_gone(lab, &[&unused_claim, &leftovers[0], &leftovers[1], &leftovers[2]])
}

fn check_aggregator(lab: &Lab) -> Result<()> {
    let leftovers = create_leftovers(lab, "second")?;
    (0..BACKLOG_SIZE)
        .try_for_each(|index| make(lab, MAPS, &format!("backlog-{index}"), labelled("stale")).map(drop))?;
    let lists_before = count_widget_lists(lab)?;
    lab.install(&[&with_rules(RULES)])?;
    await_gone(lab, &leftovers.each_ref().map(String::as_str))?;
    await_none(lab, &format!("{MAPS}?labelSelector=stale,!protected"))?;
    let list_count = count_widget_lists(lab)? - lists_before;
    println!("    {BACKLOG_SIZE} deletions took {list_count} lists of one kind");
    ensure!(
        (1..BACKLOG_SIZE / 10).contains(&list_count),
        "{BACKLOG_SIZE} deletions took {list_count} lists of widgets"
    );

    // The aggregator waits 10 minutes for a claim, so the first of HELD is the only object with a timer.
    HELD[1..].iter().try_for_each(|(name, reason)| await_event(lab, name, "SweepHeld", reason).map(drop))?;
    eventually(|| {
        let waiting_count = lab.metric("coroner_sweep_objects", &[("state", "waiting")])?;
        ensure!(waiting_count == 1.0, "{waiting_count} objects have a timer, expected 1");
        Ok(())
    })
}

fn count_widget_lists(lab: &Lab) -> Result<usize> {
    let metrics = lab.api.text("/metrics")?;
    let parts = ["apiserver_request_total{", r#"verb="LIST""#, r#"resource="widgets""#];
    let samples = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    samples.map(|line| Ok(line.rsplit_once(' ').context("a sample has no value")?.1.parse::<usize>()?)).sum()
}

/// A complete Job, and an owner with a dependent that is not kept.
fn create_leftovers(lab: &Lab, prefix: &str) -> Result<[String; 3]> {
    let job = make(lab, JOBS, &format!("{prefix}-job"), build_job(&["spin", "0"]))?;
    let owner = make(lab, MAPS, &format!("{prefix}-owner"), labelled("stale"))?;
    let dependent = json!({"metadata": {"ownerReferences": owned_by(lab, &owner)?}});
    Ok([job, owner, make(lab, MAPS, &format!("{prefix}-dependent"), dependent)?])
}

fn create_used_claims(lab: &Lab) -> Result<Vec<String>> {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/var/lib"}});
    make(lab, "/api/v1/persistentvolumes", "scratch", json!({"spec": spec}))?;
    let mut running = pod(&[]);
    running["spec"]["volumes"] = json!([{"name": "data", "ephemeral": {"volumeClaimTemplate": build_claim()}}]);
    await_phase(lab, &make(lab, PODS, "ephemeral", running)?, "Running")?;

    let mut daemon_set = controller("unscheduled");
    let pod_spec = &mut daemon_set["spec"]["template"]["spec"];
    pod_spec["nodeSelector"] = json!({"absent": "label"});
    pod_spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "of-daemon-set"}}]);
    make(lab, "/apis/apps/v1/namespaces/default/daemonsets", "unscheduled", daemon_set)?;

    let mut clone = build_claim();
    clone["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": "clone-source"});
    clone["metadata"] = json!({"ownerReferences": owned_by(lab, &make(lab, MAPS, "clone-owner", json!({}))?)?});
    let claims = [("of-daemon-set", build_claim()), ("clone-source", build_claim()), ("owned-clone", clone)];
    let paths = claims.into_iter().map(|(name, claim)| make(lab, CLAIMS, name, claim));
    paths.chain([Ok(format!("{CLAIMS}/ephemeral-data"))]).collect()
}

fn create_active_workloads(lab: &Lab) -> Result<Vec<String>> {
    let mut retrying = build_job(&["nonsense"]);
    retrying["spec"]["backoffLimit"] = json!(100);
    let retrying = make(lab, JOBS, "retrying", retrying)?;
    let mut suspended = build_job(&["spin", "0"]);
    suspended["spec"]["suspend"] = json!(true);
    // Admission rejects its pods, since the ServiceAccount does not exist.
    let mut rejected = controller("rejected");
    rejected["metadata"] = labelled("idle")["metadata"].take();
    rejected["spec"]["template"]["spec"]["serviceAccountName"] = json!("absent");
    let namespace = make(lab, NAMESPACES, "with-cron-job", json!({}))?;
    let cron_job = json!({"spec": {"schedule": "@yearly", "jobTemplate": build_job(&["spin", "0"])}});
    let paths = vec![
        make(lab, JOBS, "suspended", suspended)?,
        make(lab, "/apis/apps/v1/namespaces/default/statefulsets", "rejected", rejected)?,
        make(lab, "/apis/batch/v1/namespaces/with-cron-job/cronjobs", "yearly", cron_job)?,
        namespace.clone(),
        retrying.clone(),
    ];
    lab.api.patch(&namespace, &labelled("idle"))?;
    eventually(|| {
        lab.api.get::<Value>(&retrying)?["status"]["failed"].as_u64().context("no pod of the Job has failed")
    })?;
    Ok(paths)
}

fn create_kept_objects(lab: &Lab) -> Result<Vec<String>> {
    let labelled_map = json!({"metadata": {"labels": {"stale": "yes", "protected": "yes", KEEP: "true"}}});
    let grandparent = json!({"metadata": {"labels": {"stale": "yes", "protected": "yes"}}});
    let grandparent = make(lab, MAPS, "grandparent", grandparent)?;
    let parent = json!({"metadata": {"ownerReferences": owned_by(lab, &grandparent)?}, "template": pod(&[])});
    let parent = make(lab, "/api/v1/namespaces/default/podtemplates", "parent", parent)?;
    let mut grandchild = annotated(KEEP, "true");
    grandchild["metadata"]["ownerReferences"] = owned_by(lab, &parent)?;

    let kept_namespace = make(lab, NAMESPACES, "kept", labelled(KEEP))?;
    let stale_namespace = make(lab, NAMESPACES, "with-kept-object", labelled("stale"))?;

    define(lab, "lab.test", "Widget", "Namespaced")?;
    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.lab.test";
    lab.api.patch(definition, &labelled("stale"))?;
    let mut widget = labelled(KEEP);
    (widget["apiVersion"], widget["kind"]) = (json!("lab.test/v1"), json!("Widget"));

    let mut claim = build_claim();
    claim["spec"]["volumeName"] = json!("kept-volume");
    let mut volume = labelled(KEEP);
    volume["spec"] = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disks.lab.test", "volumeHandle": "disk-1"},
        "claimRef": {"namespace": "default", "name": "claim-of-kept-volume"},
        "persistentVolumeReclaimPolicy": "Delete",
    });
    Ok(vec![
        make(lab, MAPS, "labelled", labelled_map)?,
        make(lab, MAPS, "kept-grandchild", grandchild)?,
        make(lab, &format!("{kept_namespace}/configmaps"), "inside", labelled("stale"))?,
        make(lab, &format!("{stale_namespace}/configmaps"), "kept", labelled(KEEP))?,
        make(lab, "/apis/lab.test/v1/namespaces/default/widgets", "kept", widget)?,
        make(lab, "/api/v1/persistentvolumes", "kept-volume", volume)?,
        make(lab, CLAIMS, "claim-of-kept-volume", claim)?,
        grandparent,
        stale_namespace,
        definition.into(),
    ])
}

fn build_claim() -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

fn build_job(arguments: &[&str]) -> Value {
    json!({"metadata": {"labels": {"idle": "yes"}}, "spec": {"template": pod(arguments)}})
}
