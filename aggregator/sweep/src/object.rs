//! What every object has.

use std::{fmt, time::Duration};

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::TimeZone};
use serde_json::Value;

use crate::{Kind, PodFacts};

/// As an annotation or as a label, any value but `false` keeps an object, or a namespace and everything in it.
pub const KEEP_ANNOTATION: &str = "coroner.dev/keep";

/// Controllers put these on what they make.
const HASH_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// An index into the plan's kinds.
    pub kind: usize,
    /// Empty for a cluster-wide object.
    pub namespace: Box<str>,
    pub name: Box<str>,
}

impl Key {
    pub fn of(kind: usize, object: &Value) -> Self {
        let field = |name| identity(object, name).into();
        Self { kind, namespace: field("namespace"), name: field("name") }
    }

    /// The namespace that the object is in, or is.
    pub fn place(&self, kind: &Kind) -> &str {
        if kind.is("", "namespaces") { &self.name } else { &self.namespace }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// The version of an object that matched. It holds none of the object's contents.
#[derive(Clone, Debug)]
pub struct Subject {
    pub uid: String,
    pub version: String,
    pub pod: Option<PodFacts>,
}

impl Subject {
    pub(crate) fn of(kind: &Kind, object: &Value) -> Self {
        let field = |name| identity(object, name).into();
        Self { uid: field("uid"), version: field("resourceVersion"), pod: kind.is("", "pods").then(|| object.into()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    pub fn all_of(object: &Value) -> impl Iterator<Item = Self> {
        items(&object["metadata"]["ownerReferences"]).iter().map(|owner| Self {
            group: text(&owner["apiVersion"]).split_once('/').map_or("", |(group, _)| group).into(),
            kind: text(&owner["kind"]).into(),
            name: text(&owner["name"]).into(),
            uid: text(&owner["uid"]).into(),
        })
    }
}

/// Its name, namespace, UID or version. Empty if it has none.
pub fn identity<'a>(object: &'a Value, field: &str) -> &'a str {
    text(&object["metadata"][field])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// The label that a controller put on it, and its value.
pub fn hash(object: &Value) -> Option<(&'static str, &Value)> {
    HASH_LABELS.into_iter().find_map(|label| Some((label, object["metadata"]["labels"].get(label)?)))
}

pub fn is_kept(object: &Value) -> bool {
    let values = ["annotations", "labels"].map(|field| object["metadata"][field][KEEP_ANNOTATION].as_str());
    values.into_iter().flatten().any(|value| value != "false")
}

pub fn is_leaving(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// RFC 3339, or kube-janitor's two shorter forms, which are in UTC.
pub fn written_time(text: &str) -> Option<Timestamp> {
    // Or `31-01-30` would be in the year 31.
    text.split_once('-').filter(|(year, _)| year.len() == 4)?;
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let short = |format| in_utc(strtime::parse(format, text).ok()?.to_datetime().ok()?);
    text.parse().ok().or_else(|| short("%Y-%m-%dT%H:%M")).or_else(|| short("%Y-%m-%d"))
}

pub fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

pub fn before(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}
