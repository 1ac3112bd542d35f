//! From Kubernetes objects to the facts about a pod, a volume and a Node.

use std::time::Duration;

use coroner_core::{Delay, Location, PodFacts, PodKind, Readiness, Settings};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{Node, PersistentVolume},
};
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{AttachmentEntry, Binding, Cluster, Key, PodEntry};

const HOSTNAME: &str = "kubernetes.io/hostname";
const STATEFUL_SET: (&str, &str) = ("apps/v1", "StatefulSet");

/// A node selector term of one requirement: its key, operator and values.
type Term<'a> = (&'a str, &'a str, &'a [&'a str]);

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn build_key(name: &str) -> Key {
    ("apps".into(), name.into())
}

/// `n1` and `n2` are in rack 1, and `n3` in rack 2. Only `n1` has a GPU.
fn build_cluster() -> Cluster {
    let mut cluster = Cluster::default();
    for (name, rack) in [("n1", "1"), ("n2", "1"), ("n3", "2")] {
        let mut labels = json!({ HOSTNAME: name, "rack": rack, "disk-id": format!("disk-{name}") });
        if name == "n1" {
            labels["gpus"] = json!("4");
        }
        let node: Node = parse(json!({ "metadata": { "labels": labels } }));
        cluster.set_node(&name.into(), Some(node.into()), &Settings::default());
    }
    cluster
}

/// A pod on `n1`, controlled by `owner`, whose name and UID are `o`.
fn build_pod((api_version, kind): (&str, &str), mut spec: Value) -> Value {
    spec["nodeName"] = json!("n1");
    let owner = json!({ "apiVersion": api_version, "kind": kind, "name": "o", "uid": "o", "controller": true });
    json!({ "metadata": { "namespace": "apps", "name": "p", "uid": "u-1", "ownerReferences": [owner] }, "spec": spec })
}

fn get_facts(cluster: &Cluster, pod: Value) -> PodFacts {
    cluster.pod_facts(&PodEntry::read(parse(pod), "coroner").unwrap(), None)
}

fn build_selector(terms: &[Term<'_>]) -> Value {
    let build_term = |&(key, operator, values): &Term<'_>| {
        let list = if key == "metadata.name" { "matchFields" } else { "matchExpressions" };
        json!({ list: [{ "key": key, "operator": operator, "values": values }] })
    };
    json!({ "nodeSelectorTerms": terms.iter().map(build_term).collect::<Vec<_>>() })
}

/// Adds the volume `pv` with `spec`, binds the claim `data` to it, and returns the facts of a pod that claims it.
fn claim_volume(cluster: &mut Cluster, spec: Value, claim_spec: Value) -> PodFacts {
    let mut claim = json!({ "spec": claim_spec });
    claim["spec"]["volumeName"] = json!("pv");
    cluster.storage.claims.insert(build_key("data"), Binding::of(parse(claim)).unwrap());
    cluster.storage.volumes.set("pv".into(), Some(parse::<PersistentVolume>(json!({ "spec": spec })).into()));
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    get_facts(cluster, build_pod(STATEFUL_SET, json!({ "volumes": volumes })))
}

#[test]
fn an_owner_from_another_api_group_is_unknown() {
    let get_kind = |owner| get_facts(&build_cluster(), build_pod(owner, json!({}))).kind;
    assert_eq!(get_kind(("apps/v1", "DaemonSet")), PodKind::Daemon);
    assert_eq!(get_kind(("apps.kruise.io/v1alpha1", "DaemonSet")), PodKind::Other);
    assert_eq!(get_kind(("batch.volcano.sh/v1alpha1", "Job")), PodKind::Other);
}

#[test]
fn a_pod_without_a_controller_is_bare_unless_an_uninstall_left_it() {
    for (namespace, expected) in [("apps", PodKind::Bare), ("coroner", PodKind::Daemon)] {
        let metadata = json!({ "namespace": namespace, "name": "coroner-stand-down-1", "uid": "u-1" });
        assert_eq!(
            get_facts(&build_cluster(), json!({ "metadata": metadata, "spec": { "nodeName": "n1" } })).kind,
            expected
        );
    }
}

#[test]
fn a_replica_is_replaceable_only_once_its_deployment_is_known_not_to_use_recreate() {
    let (mut cluster, pod) = (build_cluster(), build_pod(("apps/v1", "ReplicaSet"), json!({})));
    assert_eq!(get_facts(&cluster, pod.clone()).kind, PodKind::RecreatedReplica);
    cluster.owners.replica_sets.insert(build_key("o"), ObjectMeta::default().into());
    assert_eq!(get_facts(&cluster, pod.clone()).kind, PodKind::Replica);

    let controlled: ObjectMeta = parse(build_pod(("apps/v1", "Deployment"), json!({}))["metadata"].take());
    cluster.owners.replica_sets.insert(build_key("o"), controlled.into());
    assert_eq!(get_facts(&cluster, pod.clone()).kind, PodKind::RecreatedReplica);
    for (strategy, expected) in [("RollingUpdate", PodKind::Replica), ("Recreate", PodKind::RecreatedReplica)] {
        let deployment: Deployment = parse(json!({ "spec": { "strategy": { "type": strategy } } }));
        cluster.owners.deployments.insert(build_key("o"), deployment.into());
        assert_eq!(get_facts(&cluster, pod.clone()).kind, expected);
    }
}

#[test]
fn a_job_is_disruptible_only_if_the_first_rule_for_disruptions_ignores_them() {
    let on_disruption =
        |action| json!({ "action": action, "onPodConditions": [{ "type": "DisruptionTarget", "status": "True" }] });
    let on_exit = |action| json!({ "action": action, "onExitCodes": { "operator": "In", "values": [42] } });
    for (rules, expected) in [
        (json!([on_exit("FailJob"), on_disruption("Ignore")]), PodKind::DisruptibleJob),
        (json!([on_disruption("Count"), on_disruption("Ignore")]), PodKind::Job),
        (json!([on_exit("Ignore")]), PodKind::Job),
    ] {
        let mut cluster = build_cluster();
        let job: Job = parse(json!({ "metadata": { "uid": "o" }, "spec": { "podFailurePolicy": { "rules": rules } } }));
        cluster.owners.jobs.insert(build_key("o"), job.into());
        assert_eq!(get_facts(&cluster, build_pod(("batch/v1", "Job"), json!({}))).kind, expected, "{rules}");
    }
}

#[test]
fn the_first_toleration_of_the_unreachable_taint_applies() {
    let get_toleration = |tolerations| {
        get_facts(&build_cluster(), build_pod(STATEFUL_SET, json!({ "tolerations": tolerations })))
            .tolerates_unreachable
    };
    let finite = |key| json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 900 });
    let (unreachable, unlimited) = (finite("node.kubernetes.io/unreachable"), json!({ "operator": "Exists" }));
    assert_eq!(get_toleration(json!([unreachable, unlimited])), Some(Delay::After(Duration::from_secs(900))));
    assert_eq!(get_toleration(json!([unlimited, unreachable])), Some(Delay::Never));
    assert_eq!(get_toleration(json!([finite("node.kubernetes.io/not-ready")])), None);
}

#[test]
fn only_coroners_own_mark_is_a_withdrawn_readiness() {
    for (status, reason, expected) in [
        ("True", "", Readiness::Ready),
        ("False", "NodeDead", Readiness::Withdrawn),
        ("False", "ContainersNotReady", Readiness::NotReady),
    ] {
        let mut pod = build_pod(STATEFUL_SET, json!({}));
        pod["status"] = json!({ "conditions": [{ "type": "Ready", "status": status, "reason": reason }] });
        assert_eq!(get_facts(&build_cluster(), pod).readiness, expected);
    }
}

#[test]
fn a_pod_is_tied_to_its_node_if_no_other_satisfies_its_selector_and_affinity() {
    let cases: [(Value, &[Term<'_>], bool); 12] = [
        (json!({}), &[], false),
        (json!({ "rack": "1" }), &[], false),
        (json!({ HOSTNAME: "n1" }), &[], true),
        (json!({ "rack": "1", "gpus": "4" }), &[], true),
        (json!({}), &[("metadata.name", "In", &["n1"])], true),
        (json!({}), &[(HOSTNAME, "In", &["n1", "n3"])], false),
        (json!({ "rack": "1" }), &[(HOSTNAME, "In", &["n1", "n3"])], true),
        (json!({}), &[(HOSTNAME, "In", &["n1"]), ("rack", "Gt", &["1"])], false),
        (json!({}), &[("gpus", "Exists", &[]), ("rack", "Lt", &["1"])], true),
        (json!({}), &[("gpus", "DoesNotExist", &[])], false),
        (json!({}), &[(HOSTNAME, "NotIn", &["n2", "n3"])], true),
        (json!({}), &[("gpus", "NotIn", &["8"])], false),
    ];
    for (selector, terms, expected) in cases {
        let mut spec = json!({ "nodeSelector": selector });
        if !terms.is_empty() {
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = build_selector(terms);
        }
        assert_eq!(
            get_facts(&build_cluster(), build_pod(STATEFUL_SET, spec.clone())).is_tied_to_node,
            expected,
            "{spec}"
        );
    }
}

#[test]
fn a_pod_is_tied_to_its_node_if_it_was_created_with_the_node_name() {
    let mut pod = build_pod(STATEFUL_SET, json!({}));
    pod["metadata"]["managedFields"] = json!([{ "fieldsV1": { "f:spec": { "f:nodeName": {} } } }]);
    assert!(get_facts(&build_cluster(), pod).is_tied_to_node);
}

#[test]
fn a_volumes_source_and_affinity_decide_its_location_and_what_it_ties_to_the_node() {
    let (local, host_path) = (("local", json!({ "path": "/d" })), ("hostPath", json!({ "path": "/d" })));
    let csi = ("csi", json!({ "driver": "d", "volumeHandle": "h" }));
    // The location, whether the pod is tied, and whether the Node is kept.
    let cases: [(_, (&str, &[&str]), _); 9] = [
        (&local, (HOSTNAME, &["n1"]), (Location::Local, true, true)),
        (&local, (HOSTNAME, &["n1", "n2"]), (Location::Network, false, true)),
        (&local, ("rack", &["1"]), (Location::Network, false, false)),
        (&csi, ("topology.topolvm.io/node", &["n1"]), (Location::Local, true, true)),
        (&csi, ("disk-id", &["disk-n1"]), (Location::Network, true, true)),
        (&csi, ("", &[]), (Location::Network, false, false)),
        (&host_path, (HOSTNAME, &["n1"]), (Location::Local, true, true)),
        (&host_path, ("rack", &["1"]), (Location::PersistentHostPath, false, false)),
        (&host_path, ("", &[]), (Location::PersistentHostPath, false, false)),
    ];
    for ((source, fields), (key, values), expected) in cases {
        let (mut cluster, mut spec) = (build_cluster(), json!({ *source: fields }));
        if !key.is_empty() {
            spec["nodeAffinity"]["required"] = build_selector(&[(key, "In", values)]);
        }
        let pod = claim_volume(&mut cluster, spec.clone(), json!({}));
        let is_kept = cluster.find_tied_volume(&"n1".into(), &cluster.nodes()[&"n1".into()]).is_some();
        assert_eq!((pod.volumes[0].location, pod.is_tied_to_node, is_kept), expected, "{spec}");
    }
}

#[test]
fn a_released_volume_keeps_its_node() {
    let mut cluster = build_cluster();
    let spec =
        json!({ "nodeAffinity": { "required": build_selector(&[("topology.topolvm.io/node", "In", &["n1"])]) } });
    let volume: PersistentVolume = parse(json!({ "spec": spec, "status": { "phase": "Released" } }));
    cluster.storage.volumes.set("pv".into(), Some(volume.into()));
    let find_volume = |name: &str| cluster.find_tied_volume(&name.into(), &cluster.nodes()[&name.into()]);
    assert_eq!(["n1", "n2"].map(find_volume), [Some("pv".into()), None]);
}

#[test]
fn a_claim_that_cannot_be_resolved_is_a_private_network_disk() {
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    let volume = &get_facts(&build_cluster(), build_pod(STATEFUL_SET, json!({ "volumes": volumes }))).volumes[0];
    assert_eq!((volume.writable, volume.location, volume.shared), (true, Location::Network, false));
}

#[test]
fn only_a_filesystem_that_is_both_claimed_and_offered_read_write_many_is_shared() {
    let is_shared = |claimed, mode| {
        let offered = json!({ "accessModes": ["ReadWriteOnce", "ReadWriteMany"], "volumeMode": mode });
        claim_volume(&mut build_cluster(), offered, json!({ "accessModes": [claimed], "volumeMode": mode })).volumes[0]
            .shared
    };
    assert!(is_shared("ReadWriteMany", "Filesystem"));
    assert!(!is_shared("ReadWriteMany", "Block") && !is_shared("ReadWriteOnce", "Filesystem"));
}

#[test]
fn an_attachment_is_in_use_when_no_node_is_left_to_deny_it() {
    for (mode, is_single_writer) in [("ReadWriteOnce", true), ("ReadWriteMany", false)] {
        let mut cluster = build_cluster();
        claim_volume(
            &mut cluster,
            json!({ "accessModes": [mode], "csi": { "driver": "d", "volumeHandle": "h" } }),
            json!({}),
        );
        cluster.storage.attachments.set("a".into(), Some(AttachmentEntry { node: "n1".into(), volume: "pv".into() }));
        let unique_name = Some("kubernetes.io/csi/d^h".into());
        let expected = coroner_core::Attachment { volume: "pv".into(), in_use: true, unique_name, is_single_writer };
        assert_eq!(cluster.storage.attachments(&"n1".into(), None), [expected]);
    }
}

#[test]
fn inline_storage_is_writable_unless_it_says_otherwise() {
    let volumes = json!([
        { "name": "scratch", "emptyDir": {} },
        { "name": "secrets", "csi": { "driver": "d", "readOnly": true } },
        { "name": "disk", "iscsi": { "iqn": "i", "lun": 0, "targetPortal": "t" } },
        { "name": "certificates", "hostPath": { "path": "/etc/ssl" } },
        { "name": "data", "hostPath": { "path": "/mnt/db" } },
    ]);
    let mounts = json!([{ "name": "certificates", "readOnly": true }, { "name": "data" }]);
    let spec = json!({ "volumes": volumes, "containers": [{ "volumeMounts": mounts }] });
    let pod = get_facts(&build_cluster(), build_pod(STATEFUL_SET, spec));
    let found: Vec<_> = pod.volumes.iter().map(|volume| (volume.name.as_str(), volume.writable)).collect();
    assert_eq!(found, [("secrets", false), ("disk", true), ("/etc/ssl", false), ("/mnt/db", true)]);
}

#[test]
fn only_a_volume_that_one_node_writes_is_a_single_writer_attachment() {
    for (mode, is_read_only, expected) in [
        ("ReadWriteOnce", false, true),
        ("ReadWriteOnce", true, false),
        ("ReadOnlyMany", false, false),
        ("ReadWriteMany", false, false),
    ] {
        let mut cluster = build_cluster();
        let csi = json!({ "driver": "d", "volumeHandle": "h", "readOnly": is_read_only });
        let volume: PersistentVolume = parse(json!({ "spec": { "accessModes": [mode], "csi": csi } }));
        cluster.storage.volumes.set("pv".into(), Some(volume.into()));
        let attachment = super::volume::AttachmentEntry { node: "n1".into(), volume: "pv".into() };
        cluster.storage.attachments.set("attachment".into(), Some(attachment));
        assert_eq!(cluster.storage.attachments(&"n1".into(), None)[0].is_single_writer, expected, "{mode}");
    }
}
