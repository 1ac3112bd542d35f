//! An agenda on an imaginary cluster, with time in seconds since every object was made.

use std::rc::Rc;

use coroner_sweep::{Agenda, Kind, Notice, Plan, Rules, Source, Task};
use jiff::Timestamp;
use serde_json::{Value, json};

/// 2030-01-01T00:00:00Z
const START: i64 = 1_893_456_000;
pub const LATER: i64 = 10_000_000;

const KINDS: [(&str, &str, bool); 22] = [
    ("", "configmaps", true),
    ("", "endpoints", true),
    ("", "events", true),
    ("", "namespaces", false),
    ("", "nodes", false),
    ("", "persistentvolumeclaims", true),
    ("", "persistentvolumes", false),
    ("", "pods", true),
    ("", "podtemplates", true),
    ("", "replicationcontrollers", true),
    ("", "secrets", true),
    ("", "serviceaccounts", true),
    ("", "services", true),
    ("apiextensions.k8s.io", "customresourcedefinitions", false),
    ("apps", "daemonsets", true),
    ("apps", "deployments", true),
    ("apps", "replicasets", true),
    ("apps", "statefulsets", true),
    ("batch", "cronjobs", true),
    ("batch", "jobs", true),
    ("coroner.dev", "noderecords", false),
    ("eraser.sh", "imagejobs", false),
];

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(START + seconds).unwrap()
}

pub fn stamp(seconds: i64) -> String {
    at(seconds).to_string()
}

/// `path` is `namespace/name`, or a name in `default`. `more` is merged in.
pub fn object(path: &str, more: Value) -> Value {
    let (namespace, name) = path.split_once('/').unwrap_or(("default", path));
    let metadata = json!({"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": stamp(0)});
    merged(json!({ "metadata": metadata }), more)
}

pub fn annotated(path: &str, annotations: Value) -> Value {
    object(path, json!({"metadata": {"annotations": annotations}}))
}

pub fn merged(mut base: Value, more: Value) -> Value {
    let (Value::Object(_), Value::Object(fields)) = (&base, &more) else { return more };
    for (key, value) in fields {
        base[key] = merged(base[key].take(), value.clone());
    }
    base
}

pub struct Bench {
    pub plan: Rc<Plan>,
    pub agenda: Agenda,
}

impl Bench {
    /// Every watch has delivered an empty list.
    pub fn new(rules: &str) -> Self {
        let mut bench = Self::unsynced(rules);
        bench.plan.sources.iter().for_each(|source| bench.agenda.end_list(source, at(0)));
        bench
    }

    pub fn unsynced(rules: &str) -> Self {
        let kinds = KINDS.map(|(group, plural, is_namespaced)| Kind {
            group: group.into(),
            plural: plural.into(),
            version: "v1".into(),
            kind: plural.into(),
            is_namespaced,
            is_deletable: true,
        });
        let plan =
            Rc::new(Plan::new(Rules::parse(rules).unwrap().into(), kinds.into(), vec!["coroner".into()]).unwrap());
        Self { agenda: Agenda::watching(plan.clone()), plan }
    }

    pub fn kind(&self, plural: &str) -> usize {
        self.plan.kinds.iter().position(|kind| kind.plural == plural).unwrap()
    }

    pub fn source(&self, plural: &str) -> Source {
        Source { kind: self.kind(plural), namespace: None }
    }

    pub fn put(&mut self, plural: &str, object: &Value, now: i64) -> &mut Self {
        self.agenda.put(self.kind(plural), object, at(now));
        self
    }

    pub fn list(&mut self, plural: &str, objects: &[Value], now: i64) -> &mut Self {
        self.agenda.begin_list(&self.source(plural), at(now));
        objects.iter().for_each(|object| _ = self.put(plural, object, now));
        self.agenda.end_list(&self.source(plural), at(now));
        self
    }

    pub fn tasks(&mut self, now: i64) -> Vec<Task> {
        self.agenda.outlook(usize::MAX, at(now)).ready
    }

    pub fn due(&mut self, now: i64) -> Vec<String> {
        let mut names: Vec<_> = self.tasks(now).iter().map(|task| task.key.name.to_string()).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn assert_due_first_at(&mut self, now: i64, name: &str) {
        assert!(!self.due(now - 1).contains(&name.into()), "{name} is due early");
        assert!(self.due(now).contains(&name.into()), "{name} is not due");
    }

    pub fn notices(&mut self, now: i64) -> Vec<String> {
        let describe = |notice| match notice {
            Notice::Expiring(task) => format!("{} expires", task.key.name),
            Notice::Kept { key, doubt, .. } => format!("{} is kept: {doubt}", key.name),
        };
        self.agenda.take_notices(usize::MAX, at(now)).into_iter().map(describe).collect()
    }
}

pub const NOTHING: [&str; 0] = [];
