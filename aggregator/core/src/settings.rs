//! The settings, with their defaults and limits.

use std::{collections::BTreeMap, fmt, time::Duration};

use humantime::format_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{NodeProfile, PowerSettings, Status};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub mode: Mode,
    /// Other modes for some nodes. The first that selects a node applies.
    pub modes: Vec<ModeOverride>,
    /// How often each agent sends a heartbeat. Shorter costs more CPU and lets a lease survive more losses.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub heartbeat: Duration,
    /// How long a promise lasts. Shorter fails over sooner and freezes pods over briefer network faults.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub lease: Duration,
    /// How long nodes that fell silent together are left alone. It should outlast a switch's reboot.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub group_delay: Duration,
    /// How long a node that never had an agent must be NotReady. There is no second signal to shorten it.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub agentless_after: Duration,
    /// The most that a `release-after` annotation can delay a pod, and so its Node.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub max_release_after: Duration,
    /// How long a node must be silent before a pod that cannot start elsewhere is released. Shorter destroys such
    /// pods in briefer outages; the default is what Kubernetes itself waits.
    pub node_bound_release_after: Delay,
    /// From the verdict to the deletion of the Node.
    pub delete_node_after: Delay,
    /// The same for a cordoned Node, which is probably being repaired.
    pub delete_cordoned_node_after: Delay,
    /// Only Nodes with all these labels are watched.
    pub node_selector: BTreeMap<String, String>,
    /// The Node label that names a zone or rack. Witnesses are spread over its values.
    pub topology_key: String,
    /// The BMCs, for pods and volumes that have no other proof.
    pub power: PowerSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            modes: Vec::new(),
            heartbeat: SECOND,
            lease: 5 * SECOND,
            group_delay: 5 * MINUTE,
            agentless_after: 5 * MINUTE,
            max_release_after: HOUR,
            node_bound_release_after: Delay::After(5 * MINUTE),
            delete_node_after: Delay::After(HOUR),
            delete_cordoned_node_after: Delay::After(24 * HOUR),
            node_selector: BTreeMap::new(),
            topology_key: "topology.kubernetes.io/zone".into(),
            power: PowerSettings::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{name} is {value}, but must be {allowed}")]
pub struct InvalidSetting {
    name: &'static str,
    value: String,
    allowed: String,
}

impl Settings {
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let within = |name, value: Duration, least: Duration, most: Duration, note| {
            let allowed = format!("from {} to {}{note}", format_duration(least), format_duration(most));
            let invalid = InvalidSetting { name, value: format_duration(value).to_string(), allowed };
            (least..=most).contains(&value).then_some(()).ok_or(invalid)
        };
        within("heartbeat", self.heartbeat, SECOND / 10, 10 * SECOND, "")?;
        let shortest_lease = (4 * self.heartbeat).max(2 * SECOND);
        within("lease", self.lease, shortest_lease, 5 * MINUTE, " (at least four heartbeats)")?;
        within("groupDelay", self.group_delay, Duration::ZERO, 24 * HOUR, "")?;
        within("agentlessAfter", self.agentless_after, Duration::ZERO, 24 * HOUR, "")?;
        within("power.timeout", self.power.timeout, 5 * SECOND, 10 * MINUTE, "")?;
        if let Some((one, other)) = self.power.clash() {
            let value = format!("naming one machine for {one} and {other}");
            return Err(InvalidSetting { name: "power.nodes", value, allowed: "naming another for each node".into() });
        }
        within("maxReleaseAfter", self.max_release_after, Duration::ZERO, 30 * 24 * HOUR, "")
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        has_all(labels, &self.node_selector)
    }

    pub fn mode_for(&self, labels: &BTreeMap<String, String>) -> Mode {
        self.modes.iter().find(|it| has_all(labels, &it.node_selector)).map_or(self.mode, |it| it.mode)
    }

    /// A node whose labels are unknown gets the mildest mode, unless it is armed. Kubernetes replaces the pods of a
    /// deleted Node, and only a release keeps their frozen originals from being thawed.
    pub fn mode_of(&self, node: Option<&NodeProfile>, status: &Status) -> Mode {
        match node.or(status.saved_node()) {
            Some(node) => self.mode_for(&node.labels),
            None if status.has_armed_terms() => self.strictest_mode(),
            None => self.modes.iter().map(|it| it.mode).fold(self.mode, Mode::max),
        }
    }

    pub fn strictest_mode(&self) -> Mode {
        self.modes.iter().map(|it| it.mode).fold(self.mode, Mode::min)
    }
}

fn has_all(labels: &BTreeMap<String, String>, selector: &BTreeMap<String, String>) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ModeOverride {
    pub node_selector: BTreeMap<String, String>,
    pub mode: Mode,
}

/// Each does less than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Arm the agents and clear dead nodes.
    Enforce,
    /// Clear dead nodes, but never self-fence: exclusive pods wait for a BMC or `confirm-dead`.
    Release,
    /// Reach verdicts, act on none, and record what would have been done.
    Observe,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A duration, or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String")]
pub enum Delay {
    After(Duration),
    Never,
}

impl Delay {
    pub const ZERO: Self = Self::After(Duration::ZERO);
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(duration) => format_duration(*duration).fmt(f),
            Self::Never => f.write_str("never"),
        }
    }
}

impl Serialize for Delay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Delay {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = format!("`never`, or {}", duration::EXPECTED);
        match duration::text(deserializer, &expected)?.as_str() {
            "never" => Ok(Self::Never),
            text => duration::parse(text, &expected).map(Self::After),
        }
    }
}

pub(crate) mod duration {
    pub use coroner_protocol::duration::serialize;

    use super::*;

    pub const EXPECTED: &str = "a duration such as `500ms`, `5s`, `10m` or `1h`";

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        parse(&text(deserializer, EXPECTED)?, EXPECTED)
    }

    /// A bare number is the usual mistake, and "expected a string" would not say what to write instead.
    pub fn text<'de, D: Deserializer<'de>>(deserializer: D, expected: &str) -> Result<String, D::Error> {
        String::deserialize(deserializer).map_err(|_| D::Error::custom(format!("expected {expected}")))
    }

    pub fn parse<E: Error>(text: &str, expected: &str) -> Result<Duration, E> {
        coroner_protocol::duration::parse(text).map_err(|_| E::custom(format!("`{text}` is not {expected}")))
    }
}
