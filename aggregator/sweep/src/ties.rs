//! What a rule asks about other objects.
//!
//! Objects offer ties, and a lookup holds when nothing offers any of its ties. The agenda counts the ties that the
//! watches deliver, and a live read is put to the same question.

use serde_json::Value;

use crate::{
    Key, Owner, Plan,
    claim::{list_mounted_claims, list_referenced_claims},
    object::text,
    pod,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    /// No object of the kind with this index has the subject's name.
    NoNamesake(usize),
    PodsFinished,
    /// The claim is not a volume of any pod.
    Unmounted,
    /// Nor does any workload, template, clone or owner reference it.
    Unreferenced,
    /// About a kind that the cluster does not serve.
    Unanswerable,
}

/// The topic that an object's existence denies, and for whom.
pub(crate) type Tie = (Topic, Box<str>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub topic: Topic,
    /// Where the objects that answer it are. Empty for anywhere.
    pub namespace: Box<str>,
    pub(crate) ties: Vec<Tie>,
}

impl Lookup {
    pub(crate) fn new(plan: &Plan, topic: Topic, key: &Key, uid: &str) -> Self {
        let (mut namespace, name) = (key.place(&plan.kinds[key.kind]), &*key.name);
        let whom = match topic {
            Topic::NoNamesake(kind) => {
                namespace = if plan.kinds[kind].is_namespaced { &key.namespace } else { "" };
                vec![if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }]
            }
            Topic::PodsFinished if plan.kinds[key.kind].is("", "namespaces") => vec![format!("{name}/")],
            Topic::PodsFinished => vec![uid.into()],
            Topic::Unanswerable => Vec::new(),
            Topic::Unmounted => vec![format!("{namespace}/{name}")],
            Topic::Unreferenced => {
                let is_ordinal = |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit());
                let stem = name.rsplit_once('-').filter(|(_, ordinal)| is_ordinal(ordinal));
                let of_stateful_set = stem.map(|(stem, _)| format!("{namespace}/{stem}-*"));
                of_stateful_set.into_iter().chain([format!("{namespace}/{name}")]).collect()
            }
        };
        Self { topic, namespace: namespace.into(), ties: whom.into_iter().map(|whom| (topic, whom.into())).collect() }
    }

    /// Whether this object, of one of the kinds behind the topic, makes the lookup false.
    pub fn is_denied_by(&self, plan: &Plan, kind: usize, object: &Value) -> bool {
        offers(plan, &Key::of(kind, object), object).iter().any(|tie| self.ties.contains(tie))
    }
}

pub(crate) fn offers(plan: &Plan, key: &Key, object: &Value) -> Vec<Tie> {
    let (kind, Key { namespace, name, .. }) = (&plan.kinds[key.kind], key);
    let is_pod = kind.is("", "pods");
    let offered = |topic| match topic {
        Topic::NoNamesake(namesake) if namesake == key.kind => vec![name.to_string(), format!("{namespace}/{name}")],
        Topic::PodsFinished if is_pod && !pod::is_finished(object) => {
            let itself = text(&object["metadata"]["uid"]).into();
            Owner::all_of(object).map(|owner| owner.uid).chain([itself, format!("{namespace}/")]).collect()
        }
        Topic::Unmounted if is_pod => list_mounted_claims(object),
        Topic::Unreferenced => list_referenced_claims(kind, object),
        _ => Vec::new(),
    };
    plan.topics.iter().flat_map(|&topic| offered(topic).into_iter().map(move |whom| (topic, whom.into()))).collect()
}
