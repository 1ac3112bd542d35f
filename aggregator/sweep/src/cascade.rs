//! What else Kubernetes would delete with an object.
//!
//! An [`OwnershipGraph`] has an edge from each object to every parent whose deletion deletes it. A traversal from the
//! protected objects reduces the graph to [`Cascades`], which has the reason to hold each of their ancestors.
//!
//! The garbage collector spares a dependent while any of its owners exists. Here every owner is an ancestor all the
//! same, since all of them can be deleted in one round.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
};

use serde_json::Value;

use crate::{
    Hindrance, Key, Kind, Owner, Plan, Task, Topic, identity, is_kept,
    object::annotation,
    workload::{is_active, is_workload},
};

const NAMESPACES: &str = "namespaces";
const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const SERVICES: &str = "services";

/// A UID or, for a parent that is referenced by name, the result of [`format_name_id`].
type Id = Rc<str>;

/// The result of listing one kind in one namespace, or in the whole cluster.
#[derive(Clone, Debug)]
pub enum ListOutcome {
    Complete,
    /// The kind is not one that the sweep may read there.
    Forbidden,
    Failed(String),
}

#[derive(Default)]
pub struct OwnershipGraph {
    kinds: Vec<Kind>,
    kept_namespaces: BTreeSet<String>,
    /// Interns the IDs, since siblings share their parents.
    ids: HashSet<Id>,
    parents: HashMap<Id, Vec<Id>>,
    /// Each owner reference, with the namespace of its dependent.
    owners: HashMap<Id, (Owner, String)>,
    kept: Vec<(Id, String)>,
    in_kept_namespace: Vec<(Id, String)>,
    active_workloads: Vec<(Id, String)>,
    claims: Vec<Id>,
    /// The complete lists, by kind and namespace. An empty namespace is the whole cluster.
    complete_lists: HashSet<(String, String)>,
    gaps: Vec<Gap>,
}

/// A part of the graph that is unknown.
struct Gap {
    scope: Scope,
    hindrance: Hindrance,
}

/// The tasks whose cascade could pass through a [`Gap`]. A cluster-wide object can own anything, so each includes those.
enum Scope {
    ClusterWideObjects,
    Namespace(String),
    Everything,
}

pub struct Cascades {
    /// The ancestors of the kept objects, each with the description of one such object.
    kept: HashMap<Id, Rc<str>>,
    /// The same for the active workloads.
    active_workloads: HashMap<Id, Rc<str>>,
    complete_lists: HashSet<(String, String)>,
    gaps: Vec<Gap>,
}

impl OwnershipGraph {
    /// `kinds` is all that the cluster serves.
    pub fn new(kinds: Vec<Kind>, kept_namespaces: BTreeSet<String>) -> Self {
        Self { kinds, kept_namespaces, ..Self::default() }
    }

    /// Whether [`Self::insert_object`] needs more than the metadata of `kind` to decide on `tasks`.
    pub fn needs_contents(kind: &Kind, tasks: &[Task]) -> bool {
        kind.is("", "persistentvolumes") || (is_workload(kind) && tasks.iter().any(relies_on_finished_pods))
    }

    pub fn insert_object(&mut self, kind: &Kind, object: &Value) {
        let (key, kind_name) = (Key::of(0, object), kind.to_string());
        let id = self.intern_id(identity(object, "uid"));
        let mut parents: Vec<_> = list_implicit_parents(kind, &key, object).map(|it| self.intern_id(&it)).collect();
        for owner in Owner::all_of(object) {
            let owner_id = self.intern_id(&owner.uid);
            self.owners.entry(owner_id.clone()).or_insert_with(|| (owner, key.namespace.to_string()));
            parents.push(owner_id);
        }
        self.parents.entry(id.clone()).or_default().extend(parents);
        if [NAMESPACES, DEFINITIONS, SERVICES].contains(&kind_name.as_str()) {
            let name_id = self.intern_id(&format_name_id(&kind_name, &key.namespace, &key.name));
            self.parents.entry(name_id).or_default().push(id.clone());
        }

        let describe = || (id.clone(), format!("{kind} {key}"));
        if is_kept(object) {
            self.kept.push(describe());
        } else if self.kept_namespaces.contains(&*key.namespace) {
            self.in_kept_namespace.push(describe());
        }
        if is_workload(kind) && is_active(kind, object) {
            self.active_workloads.push(describe());
        }
        if kind.is("", "persistentvolumeclaims") {
            self.claims.push(id);
        }
    }

    /// An empty `namespace` is the whole cluster.
    pub fn record_list(&mut self, kind: &Kind, namespace: &str, outcome: ListOutcome) {
        let (scope, cause) = match outcome {
            ListOutcome::Complete => {
                self.complete_lists.insert((kind.to_string(), namespace.into()));
                return;
            }
            ListOutcome::Forbidden => return,
            ListOutcome::Failed(cause) if !namespace.is_empty() => (Scope::Namespace(namespace.into()), cause),
            ListOutcome::Failed(cause) if kind.is_namespaced || kind.is("", "persistentvolumes") => {
                (Scope::Everything, cause)
            }
            ListOutcome::Failed(cause) => (Scope::ClusterWideObjects, cause),
        };
        self.gaps.push(Gap { scope, hindrance: Hindrance::UnknownDependents { cause } });
    }

    /// Records an API group that is down and for which discovery has no kinds.
    pub fn record_unknown_group(&mut self, group: &str) {
        let cause = format!("the API group {group} does not answer");
        self.gaps.push(Gap { scope: Scope::ClusterWideObjects, hindrance: Hindrance::UnknownDependents { cause } });
    }

    /// Whether one of `tasks` would delete a claim, and so possibly its PersistentVolume.
    pub fn deletes_claim(&self, tasks: &[Task]) -> bool {
        let claims: Vec<_> = self.claims.iter().map(|id| (id.clone(), String::new())).collect();
        let mut ancestors: HashMap<_, _> = self.claims.iter().map(|id| (id.clone(), Rc::from(""))).collect();
        self.mark_ancestors(&claims, &mut ancestors);
        tasks.iter().any(|task| ancestors.contains_key(task.subject.uid.as_str()))
    }

    pub fn into_cascades(mut self) -> Cascades {
        let (mut kept, mut active_workloads) = Default::default();
        // Sorted, so that the reason does not depend on the order in which the lists arrived.
        for objects in [&mut self.kept, &mut self.in_kept_namespace, &mut self.active_workloads] {
            objects.sort_by(|left, right| left.1.cmp(&right.1));
        }
        self.mark_ancestors(&self.kept, &mut kept);
        let mut unread: Vec<_> = kept.iter().filter_map(|(id, object)| self.find_unread_owner(id, object)).collect();
        unread.sort_by_cached_key(|gap| gap.hindrance.to_string());
        self.gaps.sort_by_cached_key(|gap| gap.hindrance.to_string());
        self.gaps.extend(unread);
        self.mark_ancestors(&self.in_kept_namespace, &mut kept);
        self.mark_ancestors(&self.active_workloads, &mut active_workloads);
        Cascades { kept, active_workloads, complete_lists: self.complete_lists, gaps: self.gaps }
    }

    /// Visits each ID once, so the cost is linear and a cycle terminates.
    fn mark_ancestors(&self, objects: &[(Id, String)], ancestors: &mut HashMap<Id, Rc<str>>) {
        for (id, description) in objects {
            let (description, mut stack) = (Rc::<str>::from(description.as_str()), vec![id]);
            while let Some(id) = stack.pop() {
                for parent in self.parents.get(id).into_iter().flatten() {
                    if !ancestors.contains_key(parent) {
                        ancestors.insert(parent.clone(), description.clone());
                        stack.push(parent);
                    }
                }
            }
        }
    }

    /// An owner that is missing from a complete list does not exist. Any other missing owner may have any ancestor.
    fn find_unread_owner(&self, id: &Id, object: &str) -> Option<Gap> {
        let (owner, namespace) = self.owners.get(id).filter(|_| !self.parents.contains_key(id))?;
        let kind = self.kinds.iter().find(|kind| kind.group == owner.group && kind.kind == owner.kind);
        if kind.is_some_and(|kind| is_listed(&self.complete_lists, &kind.to_string(), namespace)) {
            return None;
        }
        let scope = match kind {
            Some(kind) if !kind.is_namespaced => Scope::ClusterWideObjects,
            _ => Scope::Namespace(namespace.clone()),
        };
        let owner = format!("{} {}", owner.kind, owner.name);
        Some(Gap { scope, hindrance: Hindrance::UnreadOwnerOfKept { object: object.into(), owner } })
    }

    fn intern_id(&mut self, id: &str) -> Id {
        self.ids.get(id).cloned().unwrap_or_else(|| {
            let id = Id::from(id);
            self.ids.insert(id.clone());
            id
        })
    }
}

impl Cascades {
    pub fn find_hindrance(&self, plan: &Plan, task: &Task) -> Option<Hindrance> {
        let (kind, Key { namespace, name, .. }) = (plan.kinds[task.key.kind].to_string(), &*task.key);
        let ids = [task.subject.uid.clone(), format_name_id(&kind, namespace, name)];
        let find = |ancestors: &HashMap<Id, Rc<str>>| ids.iter().find_map(|id| Some(ancestors.get(&**id)?.to_string()));
        if let Some(object) = find(&self.kept) {
            return Some(Hindrance::KeptDependent { object });
        }
        if relies_on_finished_pods(task) {
            if let Some(workload) = find(&self.active_workloads) {
                return Some(Hindrance::ActiveWorkload { workload });
            }
            let searched = task.key.place(&plan.kinds[task.key.kind]);
            let mut workloads = plan.kinds.iter().filter(|kind| is_workload(kind)).map(Kind::to_string);
            if let Some(unread) = workloads.find(|kind| !is_listed(&self.complete_lists, kind, searched)) {
                return Some(Hindrance::UnknownDependents { cause: format!("the sweep cannot list {unread}") });
            }
        }
        if kind == DEFINITIONS && !is_listed(&self.complete_lists, name, "") {
            return Some(Hindrance::UnknownDependents { cause: format!("the sweep cannot list {name}") });
        }
        let is_in_scope = |gap: &&Gap| match &gap.scope {
            Scope::Everything => true,
            Scope::ClusterWideObjects => namespace.is_empty(),
            Scope::Namespace(scope) => namespace.is_empty() || **namespace == **scope,
        };
        self.gaps.iter().find(is_in_scope).map(|gap| gap.hindrance.clone())
    }
}

/// The parents that a controller other than the garbage collector follows, with no owner reference.
fn list_implicit_parents(kind: &Kind, key: &Key, object: &Value) -> impl Iterator<Item = String> {
    let spec = &object["spec"];
    let is_reclaimed = kind.is("", "persistentvolumes") && spec["persistentVolumeReclaimPolicy"] == "Delete";
    let service_account = annotation(object, "kubernetes.io/service-account.uid").filter(|_| kind.is("", "secrets"));
    [
        kind.is_namespaced.then(|| format_name_id(NAMESPACES, "", &key.namespace)),
        kind.group.contains('.').then(|| format_name_id(DEFINITIONS, "", &kind.to_string())),
        kind.is("", "endpoints").then(|| format_name_id(SERVICES, &key.namespace, &key.name)),
        spec["claimRef"]["uid"].as_str().filter(|_| is_reclaimed).map(String::from),
        service_account.map(String::from),
    ]
    .into_iter()
    .flatten()
}

fn format_name_id(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind}/{namespace}/{name}")
}

fn is_listed(complete_lists: &HashSet<(String, String)>, kind: &str, namespace: &str) -> bool {
    ["", namespace].into_iter().any(|scope| complete_lists.contains(&(kind.into(), scope.into())))
}

fn relies_on_finished_pods(task: &Task) -> bool {
    task.relies_on.iter().any(|(lookup, answer)| lookup.topic == Topic::PodsFinished && *answer)
}
