//! The ways in which an object uses or references a PersistentVolumeClaim.

use serde_json::Value;

use crate::{
    Kind, Owner, identity,
    object::{items, text},
};

/// The kinds that can reference a claim, with the JSON pointer to their pod spec, if they have one.
pub const CLAIMANTS: [(&str, &str, Option<&str>); 10] = [
    ("", "persistentvolumeclaims", None),
    ("", "pods", Some("/spec")),
    ("", "podtemplates", Some("/template/spec")),
    ("", "replicationcontrollers", Some("/spec/template/spec")),
    ("apps", "daemonsets", Some("/spec/template/spec")),
    ("apps", "deployments", Some("/spec/template/spec")),
    ("apps", "replicasets", Some("/spec/template/spec")),
    ("apps", "statefulsets", Some("/spec/template/spec")),
    ("batch", "cronjobs", Some("/spec/jobTemplate/spec/template/spec")),
    ("batch", "jobs", Some("/spec/template/spec")),
];

/// The CSI sidecars set these on a claim while it is the source of a snapshot or of a clone.
const SOURCE_FINALIZERS: [&str; 2] =
    ["snapshot.storage.kubernetes.io/pvc-as-source-protection", "provisioner.storage.kubernetes.io/cloning-protection"];

/// The claims that are volumes of `pod`, each as `namespace/name`.
pub fn list_mounted_claims(pod: &Value) -> Vec<String> {
    let (namespace, name) = (identity(pod, "namespace"), identity(pod, "name"));
    let ephemeral = items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object());
    let generated = ephemeral.map(|volume| format!("{namespace}/{name}-{}", text(&volume["name"])));
    list_named_claims(namespace, &pod["spec"]).chain(generated).collect()
}

/// The claims that `object` references, each as `namespace/name`. A final `-*` matches any StatefulSet ordinal.
pub fn list_referenced_claims(kind: &Kind, object: &Value) -> Vec<String> {
    let Some((.., pointer)) = CLAIMANTS.iter().find(|(group, plural, _)| kind.is(group, plural)) else {
        return Vec::new();
    };
    let Some(pointer) = pointer else { return list_references_of_claim(object) };
    let (namespace, name) = (identity(object, "namespace"), identity(object, "name"));
    let pod_spec = object.pointer(pointer).unwrap_or(&Value::Null);
    let mut claims = if kind.is("", "pods") {
        list_mounted_claims(object)
    } else {
        list_named_claims(namespace, pod_spec).collect()
    };

    let ordinal_templates = items(&object["spec"]["volumeClaimTemplates"]);
    claims.extend(ordinal_templates.iter().map(|it| format!("{namespace}/{}-{name}-*", identity(it, "name"))));
    let ephemeral_templates = items(&pod_spec["volumes"]).iter().map(|it| &it["ephemeral"]["volumeClaimTemplate"]);
    claims.extend(ordinal_templates.iter().chain(ephemeral_templates).flat_map(|it| list_clone_sources(namespace, it)));
    claims
}

/// A claim references its clone source until it is bound. It references itself if it has an owner or a source
/// finalizer, which covers the users whose kinds are not in [`CLAIMANTS`], such as a stopped virtual machine.
fn list_references_of_claim(claim: &Value) -> Vec<String> {
    let namespace = identity(claim, "namespace");
    let is_source = items(&claim["metadata"]["finalizers"]).iter().any(|it| SOURCE_FINALIZERS.contains(&text(it)));
    let has_owner = Owner::all_of(claim).next().is_some();
    let itself = (has_owner || is_source).then(|| format!("{namespace}/{}", identity(claim, "name")));
    list_clone_sources(namespace, claim).filter(|_| claim["status"]["phase"] != "Bound").chain(itself).collect()
}

fn list_named_claims(namespace: &str, pod_spec: &Value) -> impl Iterator<Item = String> {
    let names = items(&pod_spec["volumes"]).iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
    names.map(move |name| format!("{namespace}/{name}"))
}

/// `claim` is a claim or a claim template.
fn list_clone_sources(namespace: &str, claim: &Value) -> impl Iterator<Item = String> {
    let sources = ["dataSource", "dataSourceRef"].map(|field| &claim["spec"][field]);
    sources.into_iter().filter(|source| source["kind"] == "PersistentVolumeClaim").map(move |source| {
        let namespace = source["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(namespace);
        format!("{namespace}/{}", text(&source["name"]))
    })
}
