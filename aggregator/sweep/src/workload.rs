//! Whether an object's controller may still create pods, whatever the state of the pods that exist.

use serde_json::Value;

use crate::{
    Kind,
    object::{items, text},
};

type Predicate = fn(&Value) -> bool;

/// The built-in kinds that create pods, each with the predicate that is true while it may.
const WORKLOADS: [(&str, &str, Predicate); 7] = [
    ("", "replicationcontrollers", has_replicas),
    ("apps", "daemonsets", |_| true),
    ("apps", "deployments", has_replicas),
    ("apps", "replicasets", has_replicas),
    ("apps", "statefulsets", has_replicas),
    ("batch", "cronjobs", |_| true),
    ("batch", "jobs", |job| !has_terminal_condition(job)),
];

/// Condition types and phases, compared without case.
const TERMINAL_STATES: [&str; 5] = ["Complete", "Completed", "Succeeded", "Failed", "Finished"];

pub fn is_workload(kind: &Kind) -> bool {
    find_predicate(kind).is_some()
}

/// Whether [`is_active`] reads more of an object of `kind` than its metadata.
pub fn can_be_active(kind: &Kind) -> bool {
    is_workload(kind) || is_custom(kind)
}

pub fn is_active(kind: &Kind, object: &Value) -> bool {
    find_predicate(kind).map_or_else(|| is_custom(kind) && is_custom_object_active(object), |it| it(object))
}

fn find_predicate(kind: &Kind) -> Option<Predicate> {
    WORKLOADS.iter().find(|(group, plural, _)| kind.is(group, plural)).map(|(.., predicate)| *predicate)
}

/// The group of a CustomResourceDefinition must contain a dot, and `k8s.io` is reserved.
fn is_custom(kind: &Kind) -> bool {
    kind.group.contains('.') && !kind.group.ends_with(".k8s.io")
}

/// `spec.replicas` defaults to 1.
fn has_replicas(object: &Value) -> bool {
    object["spec"]["replicas"] != 0
}

fn has_terminal_condition(object: &Value) -> bool {
    // In the Knative and Tekton convention, `Succeeded` is `Unknown` while running and `False` after a failure.
    let is_terminal = |it: &Value| {
        (it["status"] == "True" && is_terminal_state(&it["type"]))
            || (it["type"] == "Succeeded" && it["status"] == "False" && object["status"]["completionTime"].is_string())
    };
    items(&object["status"]["conditions"]).iter().any(is_terminal)
}

fn is_terminal_state(state: &Value) -> bool {
    TERMINAL_STATES.iter().any(|terminal| terminal.eq_ignore_ascii_case(text(state)))
}

/// A status that is not recognised as terminal counts as active.
fn is_custom_object_active(object: &Value) -> bool {
    let (spec, status) = (&object["spec"], &object["status"]);
    let is_recurring = !spec["schedule"].is_null() || !spec["schedules"].is_null();
    let is_terminal =
        has_terminal_condition(object) || ["phase", "state"].iter().any(|it| is_terminal_state(&status[it]));
    let has_status = status.as_object().is_some_and(|fields| !fields.is_empty());
    let is_pending = spec["suspend"] == true || spec["replicas"].as_u64().is_some_and(|count| count > 0);
    is_recurring || (!is_terminal && (has_status || is_pending))
}
