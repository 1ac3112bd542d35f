//! Every bound pod, in little memory: the pods of one owner differ in little but their names, and share the rest.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use coroner_core::{PodFacts, PodId};
use coroner_protocol::{NodeName, PodUid};

use super::{Key, PodEntry, affinity::NodeAffinity, volume::Claim};

#[derive(Default)]
pub struct Pods {
    /// Each node's are in the order of their keys.
    by_node: HashMap<NodeName, Vec<Resident>>,
    homes: HashMap<Key, NodeName>,
    likenesses: HashSet<Arc<Template>>,
}

#[derive(PartialEq)]
pub struct Resident {
    key: Key,
    uid: PodUid,
    static_uid: Option<PodUid>,
    pub claims: Box<[Claim]>,
    likeness: Arc<Template>,
}

/// What the pods of one owner have in common.
#[derive(PartialEq, Eq, Hash)]
struct Template {
    /// With no ID.
    facts: PodFacts,
    affinity: Option<NodeAffinity>,
}

impl Resident {
    pub fn namespace(&self) -> &str {
        &self.key.0
    }

    /// What its cgroup is named by.
    pub fn cgroup(&self) -> &PodUid {
        self.static_uid.as_ref().unwrap_or(&self.uid)
    }

    pub fn get_affinity(&self) -> Option<&NodeAffinity> {
        self.likeness.affinity.as_ref()
    }

    pub fn facts(&self) -> PodFacts {
        let ((namespace, name), uid) = (&self.key, self.uid.clone());
        PodFacts {
            id: PodId { namespace: namespace.to_string(), name: name.to_string(), uid },
            ..self.likeness.facts.clone()
        }
    }
}

impl Pods {
    pub fn on(&self, node: &NodeName) -> &[Resident] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, key: &Key) -> Option<(&NodeName, &Resident)> {
        let node = self.homes.get(key)?;
        let residents = self.on(node);
        Some((node, residents.get(place(residents, key))?))
    }

    /// Returns the nodes whose pods are now different. Most changes to a pod are to nothing that is kept here.
    pub fn set(&mut self, key: Key, pod: Option<PodEntry>) -> Vec<NodeName> {
        let arrival = pod.map(|PodEntry { node, mut facts, claims, affinity, static_uid, .. }| {
            let uid = mem::take(&mut facts.id).uid;
            let likeness = self.share(Template { facts, affinity });
            (node, Resident { key: key.clone(), uid, static_uid, claims: claims.into(), likeness })
        });
        let departure = self.remove(&key);
        let changed = [&arrival, &departure].into_iter().flatten().filter(|_| arrival != departure);
        let changed = changed.map(|(node, _)| node.clone()).collect();
        if let Some((node, resident)) = arrival {
            self.insert(node, resident);
        }
        // The other reference is the set's own.
        if let Some((_, Resident { likeness, .. })) = departure
            && Arc::strong_count(&likeness) == 2
        {
            self.likenesses.remove(&likeness);
        }
        changed
    }

    fn share(&mut self, template: Template) -> Arc<Template> {
        self.likenesses.get(&template).cloned().unwrap_or_else(|| {
            let likeness = Arc::new(template);
            self.likenesses.insert(likeness.clone());
            likeness
        })
    }

    fn insert(&mut self, node: NodeName, resident: Resident) {
        let home = self.by_node.entry(node);
        self.homes.insert(resident.key.clone(), home.key().clone());
        let residents = home.or_default();
        residents.insert(place(residents, &resident.key), resident);
    }

    fn remove(&mut self, key: &Key) -> Option<(NodeName, Resident)> {
        let node = self.homes.remove(key)?;
        let residents = self.by_node.get_mut(&node)?;
        let resident = residents.remove(place(residents, key));
        if residents.is_empty() {
            self.by_node.remove(&node);
        }
        Some((node, resident))
    }
}

fn place(residents: &[Resident], key: &Key) -> usize {
    residents.partition_point(|resident| resident.key < *key)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::{from_value, json};

    use super::*;

    /// There are few enough of each choice for pods to move, to be replaced, and to be alike.
    fn any_pod(name: &str, [node, uid, phase]: [bool; 3]) -> PodEntry {
        let pod = json!({
            "metadata": { "namespace": "apps", "name": name, "uid": format!("{name}-{uid}") },
            "spec": { "nodeName": node.to_string() },
            "status": { "phase": if phase { "Running" } else { "Pending" } },
        });
        PodEntry::read(from_value(pod).unwrap(), "coroner").unwrap()
    }

    #[test]
    fn it_gives_back_what_it_was_given_reports_each_change_and_keeps_nothing_more() {
        let (mut pods, mut given, mut random) = (Pods::default(), BTreeMap::new(), StdRng::seed_from_u64(1));
        for _ in 0..5000 {
            let name = random.random_range('a'..='e').to_string();
            let pod = random.random_bool(0.6).then(|| any_pod(&name, random.random()));
            let after = pod.as_ref().map(|pod| (pod.node.clone(), pod.facts.clone()));
            let before = given.insert(name.clone(), after.clone()).flatten();
            let changed = pods.set(("apps".into(), name.into()), pod);

            for node in ["false", "true"].map(NodeName::from) {
                let here = |pod: &Option<(NodeName, PodFacts)>| pod.clone().filter(|it| it.0 == node).map(|it| it.1);
                assert!(pods.on(&node).iter().map(Resident::facts).eq(given.values().filter_map(here)));
                assert_eq!(changed.contains(&node), here(&before) != here(&after));
            }
            let stages: HashSet<_> = given.values().flatten().map(|(_, facts)| facts.stage).collect();
            assert_eq!((pods.likenesses.len(), pods.homes.len()), (stages.len(), given.values().flatten().count()));
        }
    }
}
