//! Kinds of object, as the cluster serves them and as a rules file names them.

use std::{fmt, str::FromStr};

/// What a verdict rests on, or what would undo a hold: deleting an attachment frees a volume with no proof.
const NEVER: [(&str, &str); 4] = [
    ("", "nodes"),
    ("coroner.dev", "noderecords"),
    ("storage.k8s.io", "csinodes"),
    ("storage.k8s.io", "volumeattachments"),
];
/// `*` leaves these out, as kube-janitor does. A revision carries a copy of its owner's annotations.
const ONLY_BY_NAME: [&str; 2] = ["events", "controllerrevisions"];

/// A kind that can be listed and watched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: String,
    pub plural: String,
    pub version: String,
    pub kind: String,
    pub is_namespaced: bool,
    pub is_deletable: bool,
}

impl Kind {
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    pub(crate) fn is_never_swept(&self) -> bool {
        NEVER.iter().any(|(group, plural)| self.is(group, plural))
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

/// As kubectl names it, which for a custom kind is also the name of its definition.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// `*`, a plural in any group, or `plural.group`. The core group is written `core`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KindName {
    text: String,
    plural: String,
    group: Option<String>,
}

impl FromStr for KindName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if text != "*" && !text.split('.').all(is_word) {
            return Err(format!("{text:?} is not a resource such as `pods`, `deployments.apps` or `*`"));
        }
        let (plural, group) = match text.split_once('.') {
            Some((plural, "core")) => (plural, Some("")),
            Some((plural, group)) => (plural, Some(group)),
            None => (text, matches!(text, "pods" | "namespaces").then_some("")),
        };
        Ok(Self { text: text.into(), plural: plural.into(), group: group.map(Into::into) })
    }
}

impl KindName {
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    pub(crate) fn is_pods(&self) -> bool {
        self.plural == "pods" && self.group() == Some("")
    }

    /// Whether it takes in a built-in kind whose pods belong to another object in between.
    pub(crate) fn owns_pods_indirectly(&self) -> bool {
        ["*", "deployments", "cronjobs"].contains(&self.plural.as_str())
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        NEVER.iter().any(|&(group, plural)| self.plural == plural && self.group() == Some(group))
    }

    pub(crate) fn names(&self, kind: &Kind) -> bool {
        self.plural == kind.plural && self.group().is_none_or(|group| group == kind.group)
    }

    /// Cluster-wide kinds must be named with their group, since in a kube-janitor file they match nothing.
    pub(crate) fn sweeps(&self, kind: &Kind) -> bool {
        let is_named = self.names(kind) || (self.plural == "*" && !ONLY_BY_NAME.contains(&kind.plural.as_str()));
        let is_in_reach = kind.is_namespaced || kind.is("", "namespaces") || self.group.is_some();
        is_named && is_in_reach && kind.is_deletable && !kind.is_never_swept()
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
