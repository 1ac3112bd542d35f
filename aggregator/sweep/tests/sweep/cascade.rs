//! Deletions that would cascade to a kept object or to an active workload.

use coroner_sweep::{DependentSearch, Hindrance, ListOutcome, OwnershipGraph, Task};
use serde_json::{Value, json};

use crate::bench::{Bench, LATER, merged, object};

const RULES: &str = "rules:
  - {id: idle, resources: [configmaps, namespaces], labels: idle, podsFinished: true, ttl: 1s}
  - {id: all, resources: ['*', customresourcedefinitions.apiextensions.k8s.io], namespaces: ['*', named], ttl: 1s}";
const DEFINITIONS: &str = "customresourcedefinitions";

/// A plural, a path as for [`object`], and the fields to merge in.
type Fixture<'a> = (&'a str, &'a str, Value);

#[derive(Default)]
struct Cluster<'a> {
    objects: Vec<Fixture<'a>>,
    /// By plural and namespace. Every other kind is listed completely.
    incomplete_lists: Vec<(&'a str, &'a str, ListOutcome)>,
    unknown_group: Option<&'a str>,
}

impl<'a> Cluster<'a> {
    fn new(objects: impl Into<Vec<Fixture<'a>>>) -> Self {
        Self { objects: objects.into(), ..Self::default() }
    }

    fn with_list(mut self, plural: &'a str, namespace: &'a str, outcome: ListOutcome) -> Self {
        self.incomplete_lists.push((plural, namespace, outcome));
        self
    }

    fn build_graph(&self, bench: &Bench) -> OwnershipGraph {
        let mut graph = OwnershipGraph::new(bench.plan.kinds.clone(), ["vault".into()].into());
        for (plural, path, fields) in &self.objects {
            graph.insert_object(&bench.plan.kinds[bench.kind(plural)], &object(path, fields.clone()));
        }
        for kind in &bench.plan.kinds {
            match self.incomplete_lists.iter().find(|(plural, ..)| *plural == kind.plural) {
                Some((_, namespace, outcome)) => graph.record_list(kind, namespace, outcome.clone()),
                None => graph.record_list(kind, "", ListOutcome::Complete),
            }
        }
        self.unknown_group.inspect(|group| graph.record_unknown_group(group));
        graph
    }

    fn find_hindrance(&self, plural: &str, path: &str, fields: Value) -> Option<Hindrance> {
        let (bench, task) = build_task(plural, path, fields);
        self.build_graph(&bench).into_cascades().find_hindrance(&bench.plan, &task)
    }

    fn holds(&self, plural: &str, path: &str) -> bool {
        self.find_hindrance(plural, path, json!({})).is_some()
    }
}

fn build_task(plural: &str, path: &str, fields: Value) -> (Bench, Task) {
    let mut bench = Bench::new(RULES);
    let task = bench.put(plural, &object(path, fields), 0).tasks(LATER).remove(0);
    (bench, task)
}

/// Each owner is an API version, a plural and a name.
fn build_owned(owners: &[(&str, &str, &str)]) -> Value {
    let build = |&(version, kind, name)| json!({"apiVersion": version, "kind": kind, "name": name, "uid": name});
    json!({"metadata": {"ownerReferences": owners.iter().map(build).collect::<Vec<_>>()}})
}

fn add_keep(fields: Value) -> Value {
    merged(fields, json!({"metadata": {"annotations": {"coroner.dev/keep": "true"}}}))
}

#[test]
fn holds_every_ancestor_of_kept_object() {
    let cluster = Cluster::new([
        ("secrets", "kept", add_keep(build_owned(&[("v1", "configmaps", "parent"), ("v1", "configmaps", "second")]))),
        ("configmaps", "parent", build_owned(&[("v1", "configmaps", "root")])),
        ("configmaps", "root", build_owned(&[("v1", "configmaps", "parent")])),
        ("configmaps", "sibling", build_owned(&[("v1", "configmaps", "root")])),
    ]);
    let expected = Some(Hindrance::KeptDependent { object: "secrets default/kept".into() });
    for name in ["parent", "second", "root"] {
        assert_eq!(cluster.find_hindrance("configmaps", name, json!({})), expected, "{name}");
    }
    assert!(!cluster.holds("configmaps", "sibling"));
}

#[test]
fn holds_namespace_and_definition_of_kept_object_and_of_its_owners() {
    let cluster = Cluster::new([
        ("secrets", "team/kept", add_keep(build_owned(&[("eraser.sh/v1", "imagejobs", "job")]))),
        ("imagejobs", "/job", json!({})),
        ("namespaces", "/team", build_owned(&[("v1", "namespaces", "tenant")])),
    ]);
    assert!(cluster.holds("namespaces", "/team") && cluster.holds("namespaces", "/tenant"));
    assert!(cluster.holds(DEFINITIONS, "/imagejobs.eraser.sh"));
    assert!(!cluster.holds("namespaces", "/other"));
    assert!(!Cluster::new([("imagejobs", "/job", json!({}))]).holds(DEFINITIONS, "/imagejobs.eraser.sh"));
}

#[test]
fn holds_owner_of_object_in_kept_namespace() {
    let build = |path| Cluster::new([("secrets", path, build_owned(&[("v1", "namespaces", "tenant")]))]);
    assert!(build("vault/token").holds("namespaces", "/tenant"));
    assert!(!build("other/token").holds("namespaces", "/tenant"));
}

#[test]
fn holds_parents_that_have_no_owner_reference() {
    let build_volume = |policy| {
        let spec = json!({"spec": {"claimRef": {"uid": "data"}, "persistentVolumeReclaimPolicy": policy}});
        Cluster::new([("persistentvolumes", "/volume", add_keep(spec))])
    };
    assert!(build_volume("Delete").holds("persistentvolumeclaims", "data"));
    assert!(!build_volume("Retain").holds("persistentvolumeclaims", "data"));

    let token = json!({"metadata": {"annotations": {"kubernetes.io/service-account.uid": "robot"}}});
    let cluster = Cluster::new([("secrets", "token", add_keep(token)), ("endpoints", "db", add_keep(json!({})))]);
    assert!(cluster.holds("serviceaccounts", "robot") && cluster.holds("services", "db"));
    assert!(!cluster.holds("services", "other/db"));
}

#[test]
fn reads_volumes_only_for_cascade_that_reaches_claim() {
    let cluster = Cluster::new([("persistentvolumeclaims", "data", build_owned(&[("v1", "pods", "web")]))]);
    for (plural, name, expected) in
        [("persistentvolumeclaims", "data", true), ("pods", "web", true), ("pods", "api", false)]
    {
        let (bench, task) = build_task(plural, name, json!({}));
        assert_eq!(cluster.build_graph(&bench).deletes_claim(&[task]), expected, "{name}");
    }
}

#[test]
fn holds_tasks_in_scope_of_failed_list() {
    let get_holds = |cluster: Cluster| {
        [("configmaps", "a"), ("configmaps", "other/a"), ("namespaces", "/third")].map(|it| cluster.holds(it.0, it.1))
    };
    let fail = |plural, namespace| Cluster::default().with_list(plural, namespace, ListOutcome::Failed("503".into()));
    assert_eq!(get_holds(fail("secrets", "default")), [true, false, true]);
    assert_eq!(get_holds(fail("secrets", "")), [true; 3]);
    assert_eq!(get_holds(fail("persistentvolumes", "")), [true; 3]);
    assert_eq!(get_holds(fail("imagejobs", "")), [false, false, true]);
    assert_eq!(get_holds(Cluster { unknown_group: Some("down.test"), ..Cluster::default() }), [false, false, true]);
    assert_eq!(get_holds(Cluster::default().with_list("secrets", "", ListOutcome::Forbidden)), [false; 3]);
}

#[test]
fn holds_definition_whose_objects_cannot_be_listed() {
    assert!(
        Cluster::default()
            .with_list("imagejobs", "", ListOutcome::Forbidden)
            .holds(DEFINITIONS, "/imagejobs.eraser.sh")
    );
}

#[test]
fn holds_possible_ancestors_when_owner_of_kept_object_is_unreadable() {
    let build = |owner| Cluster::new([("pods", "kept", add_keep(build_owned(&[owner])))]);
    let forbidden = build(("v1", "secrets", "hidden")).with_list("secrets", "", ListOutcome::Forbidden);
    for cluster in [forbidden, build(("unserved.test/v1", "widgets", "hidden"))] {
        assert!(cluster.holds("configmaps", "a") && cluster.holds("namespaces", "/other"));
        assert!(!cluster.holds("configmaps", "other/a"));
    }
    assert!(!build(("v1", "secrets", "deleted")).holds("configmaps", "a"));
    let cluster_wide = build(("v1", "nodes", "n1")).with_list("nodes", "", ListOutcome::Forbidden);
    assert!(!cluster_wide.holds("configmaps", "a") && cluster_wide.holds("namespaces", "/other"));
}

#[test]
fn holds_ancestors_of_active_workload_only_for_pods_finished() {
    let (idle, owned) =
        (json!({"metadata": {"labels": {"idle": "yes"}}}), build_owned(&[("v1", "configmaps", "root")]));
    let is_held = |cluster: &Cluster, plural, path| cluster.find_hindrance(plural, path, idle.clone()).is_some();
    for plural in ["jobs", "cronjobs", "deployments"] {
        let cluster = Cluster::new([(plural, "workload", owned.clone())]);
        assert!(is_held(&cluster, "configmaps", "root") && is_held(&cluster, "namespaces", "/default"), "{plural}");
        assert!(!is_held(&cluster, "configmaps", "other") && !cluster.holds("configmaps", "root"), "{plural}");
    }
    let complete = merged(owned, json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}));
    assert!(!is_held(&Cluster::new([("jobs", "workload", complete)]), "configmaps", "root"));
    assert!(is_held(&Cluster::default().with_list("jobs", "", ListOutcome::Forbidden), "configmaps", "root"));
}

#[test]
fn lists_cluster_wide_only_for_cluster_wide_task_or_many_namespaces() {
    let bench = Bench::new(RULES);
    let build_search = |plural, paths: &[String]| {
        let tasks: Vec<_> = paths.iter().map(|path| build_task(plural, path, json!({})).1).collect();
        DependentSearch::new(&bench.plan, &tasks)
    };
    let [secrets, jobs, events] = ["secrets", "imagejobs", "events"].map(|it| &bench.plan.kinds[bench.kind(it)]);

    let local = build_search("configmaps", &["a/x".into(), "a/y".into(), "b/x".into()]);
    assert_eq!(local.list_namespaces(secrets), ["a", "b"]);
    assert!(local.list_namespaces(jobs).is_empty() && local.list_namespaces(events).is_empty());

    let many = build_search("configmaps", &(0..9).map(|index| format!("team-{index}/x")).collect::<Vec<_>>());
    assert_eq!(many.list_namespaces(secrets), [""]);

    let cluster_wide = build_search("namespaces", &["/a".into()]);
    assert_eq!([cluster_wide.list_namespaces(secrets), cluster_wide.list_namespaces(jobs)], [[""], [""]]);
    assert_eq!(cluster_wide.fallback_namespaces, ["a".into(), "named".into()].into());
}
