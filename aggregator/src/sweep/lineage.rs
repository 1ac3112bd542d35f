//! Finding, by live reads, everything that a pod descends from.

use std::collections::HashMap;

use coroner_sweep::{Key, Lineage, Owner, identity};
use serde_json::Value;

use super::{
    SweepError, Sweeper,
    follow::{Selection, resource},
};

/// Reads each owner once.
pub struct Tracer<'a> {
    sweeper: &'a Sweeper,
    /// Owners in other groups are named, but not read.
    follows: fn(group: &str) -> bool,
    /// By UID. `None` if it could not be read.
    owners: HashMap<String, Option<Vec<Owner>>>,
}

/// A pod, with its owners yet to be traced.
pub struct Foundling(Lineage, Vec<Owner>);

impl From<&Value> for Foundling {
    fn from(pod: &Value) -> Self {
        let field = |name| identity(pod, name).into();
        let (namespace, name, uid) = (field("namespace"), field("name"), field("uid"));
        Self(Lineage { namespace, name, uid, pod: pod.into(), ..Lineage::default() }, Owner::all_of(pod).collect())
    }
}

impl Foundling {
    pub fn is_within_reach(&self, key: &Key) -> bool {
        self.0.is_within_reach(key)
    }
}

impl<'a> Tracer<'a> {
    pub fn new(sweeper: &'a Sweeper, follows: fn(&str) -> bool) -> Self {
        Self { sweeper, follows, owners: HashMap::new() }
    }

    pub async fn trace(&mut self, Foundling(mut lineage, mut unvisited): Foundling) -> Lineage {
        let kinds = &self.sweeper.plan.kinds;
        while let Some(owner) = unvisited.pop() {
            if !lineage.ancestors.insert(owner.uid.clone()) || !(self.follows)(&owner.group) {
                continue;
            }
            let kind = kinds.iter().position(|kind| kind.group == owner.group && kind.kind == owner.kind);
            lineage.ancestor_kinds.extend(kind.map(|kind| kinds[kind].to_string()));
            if !self.owners.contains_key(&owner.uid) {
                let owners = self.owners_of(kind, &lineage.namespace, &owner).await;
                self.owners.insert(owner.uid.clone(), owners);
            }
            match &self.owners[&owner.uid] {
                Some(owners) => unvisited.extend(owners.iter().cloned()),
                None => lineage.unread = Some(format!("{} {}", owner.kind, owner.name)),
            }
        }
        lineage
    }

    async fn owners_of(&self, kind: Option<usize>, namespace: &str, owner: &Owner) -> Option<Vec<Owner>> {
        let key = Key { kind: kind?, namespace: namespace.into(), name: owner.name.as_str().into() };
        let found = self.sweeper.read_metadata(&key, &owner.uid).await.ok()?;
        Some(found.iter().flat_map(Owner::all_of).collect())
    }
}

impl Sweeper {
    /// `None` if it is gone, or another object has its name. It is a list, since a 404 could also mean that the kind
    /// is not served, and since the right to `get` every resource would include opening a shell in any pod.
    pub(super) async fn read_metadata(&self, key: &Key, uid: &str) -> Result<Option<Value>, SweepError> {
        let (kind, mut found) = (&self.plan.kinds[key.kind], None);
        let selection = Selection::new(resource(kind)).within(if kind.is_namespaced { &key.namespace } else { "" });
        selection.with_field("metadata.name", &key.name).list(&self.client, |object| found = Some(object)).await?;
        Ok(found.filter(|object| object["metadata"]["uid"] == uid))
    }
}
