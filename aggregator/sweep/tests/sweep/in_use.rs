//! Objects that are in use although no running pod names them, and the keep label.

use serde_json::{Value, json};

use crate::bench::{Bench, LATER, NOTHING, merged, object};

const UNUSED: &str = "_context.pvc_is_not_mounted && _context.pvc_is_not_referenced";
const CLAIMS: &str = "persistentvolumeclaims";

/// Whether `query` matches the claim `web-data` in a cluster that also has `other`, of the kind `plural`.
fn is_claim_due(query: &str, plural: &str, other: &Value) -> bool {
    let mut bench = Bench::new(&format!("rules: [{{id: a, resources: [{CLAIMS}], jmespath: '{query}', ttl: 1s}}]"));
    let is_watched = bench.plan.sources.contains(&bench.source(plural));
    assert!(is_watched && bench.plan.needs_contents(bench.kind(plural)), "the contents of {plural} are not watched");
    bench.put(CLAIMS, &object("web-data", json!({})), 0).put(plural, other, 0);
    bench.due(LATER).contains(&"web-data".into())
}

fn is_due_with_finished_pods(resource: &str, fields: Value) -> bool {
    let mut bench = Bench::new(&format!("rules: [{{id: a, resources: [{resource}], podsFinished: true, ttl: 1s}}]"));
    let plural = resource.split_once('.').map_or(resource, |(plural, _)| plural);
    assert!(bench.plan.needs_contents(bench.kind(plural)), "the contents of {plural} are not watched");
    let pod = json!({"metadata": {"ownerReferences": [{"uid": "owner"}]}, "status": {"phase": "Failed"}});
    bench.put("pods", &object("pod", pod), 0).put(plural, &object("owner", fields), 0).due(LATER) == ["owner"]
}

fn build_status(condition_type: &str, status: &str) -> Value {
    json!({"status": {"conditions": [{"type": condition_type, "status": status}]}})
}

#[test]
fn counts_ephemeral_volume_as_mounted() {
    let spec = json!({"spec": {"volumes": [{"name": "data", "ephemeral": {}}]}});
    for query in [UNUSED, "_context.pvc_is_not_mounted", "_context.pvc_is_not_referenced"] {
        assert!(!is_claim_due(query, "pods", &object("web", spec.clone())), "{query}");
        assert!(is_claim_due(query, "pods", &object("api", spec.clone())), "{query}");
    }
    let empty_dir = json!({"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}});
    assert!(is_claim_due(UNUSED, "pods", &object("web", empty_dir)));
}

#[test]
fn counts_every_pod_template_as_reference() {
    let template = json!({"template": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "web-data"}}]}}});
    let workloads = ["daemonsets", "deployments", "jobs", "replicasets", "replicationcontrollers", "statefulsets"];
    let cases = workloads.map(|plural| (plural, json!({"spec": template})));
    for (plural, fields) in cases.into_iter().chain([("podtemplates", template.clone())]) {
        assert!(!is_claim_due(UNUSED, plural, &object("user", fields.clone())), "{plural}");
        assert!(is_claim_due(UNUSED, plural, &object("other/user", fields)), "{plural}");
    }
}

#[test]
fn counts_clone_source_as_referenced_until_clone_is_bound() {
    let source = json!({"kind": "PersistentVolumeClaim", "name": "web-data"});
    let clone = json!({"spec": {"dataSource": source}});
    let remote = json!({"spec": {"dataSourceRef": merged(source.clone(), json!({"namespace": "default"}))}});
    let volumes = json!([{"name": "copy", "ephemeral": {"volumeClaimTemplate": clone}}]);
    for (plural, path, fields) in [
        (CLAIMS, "clone", clone.clone()),
        (CLAIMS, "other/clone", remote),
        ("statefulsets", "db", json!({"spec": {"volumeClaimTemplates": [clone]}})),
        ("deployments", "api", json!({"spec": {"template": {"spec": {"volumes": volumes}}}})),
    ] {
        assert!(!is_claim_due(UNUSED, plural, &object(path, fields)), "{plural} {path}");
    }
    for change in [json!({"status": {"phase": "Bound"}}), json!({"spec": {"dataSource": {"kind": "VolumeSnapshot"}}})] {
        assert!(is_claim_due(UNUSED, CLAIMS, &object("clone", merged(clone.clone(), change))));
    }
}

#[test]
fn counts_owner_and_source_finalizer_as_references() {
    let is_due = |metadata| is_claim_due(UNUSED, CLAIMS, &object("web-data", json!({"metadata": metadata})));
    assert!(!is_due(json!({"ownerReferences": [{"kind": "VirtualMachine", "uid": "vm"}]})));
    assert!(!is_due(json!({"finalizers": ["snapshot.storage.kubernetes.io/pvc-as-source-protection"]})));
    assert!(!is_due(json!({"finalizers": ["provisioner.storage.kubernetes.io/cloning-protection"]})));
    assert!(is_due(json!({"finalizers": ["kubernetes.io/pvc-protection"]})));
}

#[test]
fn keeps_job_until_it_has_terminal_condition() {
    for (fields, expected) in [
        (json!({"status": {"failed": 1}}), false),
        (build_status("Suspended", "True"), false),
        (build_status("FailureTarget", "True"), false),
        (build_status("Failed", "False"), false),
        (build_status("Failed", "True"), true),
        (build_status("Complete", "True"), true),
    ] {
        assert_eq!(is_due_with_finished_pods("jobs", fields.clone()), expected, "{fields}");
    }
}

#[test]
fn keeps_workload_that_replaces_its_pods() {
    for plural in ["replicasets", "replicationcontrollers", "statefulsets"] {
        assert!(!is_due_with_finished_pods(plural, json!({"spec": {"replicas": 1}})), "{plural}");
        assert!(is_due_with_finished_pods(plural, json!({"spec": {"replicas": 0}})), "{plural}");
    }
    assert!(!is_due_with_finished_pods("daemonsets", json!({})));
}

#[test]
fn keeps_custom_object_until_its_status_is_terminal() {
    let completion_time = json!({"status": {"completionTime": "2030-01-01T00:00:00Z"}});
    for (fields, expected) in [
        (json!({"status": {"phase": "Running"}}), false),
        (build_status("Succeeded", "Unknown"), false),
        (build_status("Succeeded", "False"), false),
        (json!({"spec": {"suspend": true}}), false),
        (json!({"spec": {"replicas": 2}}), false),
        (json!({"spec": {"schedule": "@daily"}, "status": {"phase": "Completed"}}), false),
        (json!({"status": {"phase": "Succeeded"}}), true),
        (json!({"status": {"state": "failed"}}), true),
        (merged(build_status("Succeeded", "False"), completion_time), true),
        (json!({}), true),
    ] {
        assert_eq!(is_due_with_finished_pods("imagejobs.eraser.sh", fields.clone()), expected, "{fields}");
    }
}

#[test]
fn keeps_object_and_namespace_with_keep_label() {
    let build_keep = |field: &str, value| json!({"metadata": {field: {"coroner.dev/keep": value}}});
    let mut bench = Bench::new("rules: [{id: a, resources: [configmaps], ttl: 1s}]");
    let conflicting = merged(build_keep("labels", "true"), build_keep("annotations", "false"));
    bench.put("configmaps", &object("labelled", build_keep("labels", "")), 0);
    bench.put("configmaps", &object("conflicting", conflicting), 0);
    bench.put("configmaps", &object("team/inside", json!({})), 0);
    assert_eq!(bench.put("namespaces", &object("/team", build_keep("labels", "true")), 0).due(LATER), NOTHING);
    assert_eq!(bench.put("configmaps", &object("labelled", build_keep("labels", "false")), 0).due(LATER), ["labelled"]);
}
