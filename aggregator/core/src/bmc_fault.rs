//! Why a BMC gave no proof.
//!
//! None holds text from a BMC or a fence agent, which may echo a password, and may differ each time that it fails.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum PowerState {
    On,
    Off,
    PoweringOn,
    PoweringOff,
    Paused,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(tag = "code", rename_all_fields = "camelCase")]
pub enum BmcFault {
    #[error("{object} cannot be used: {problem}")]
    Credentials { object: String, problem: String },
    #[error("the BMC cannot be reached")]
    Unreachable,
    #[error("the BMC did not answer in time")]
    Timeout,
    #[error("the BMC's certificate is not trusted")]
    Untrusted,
    #[error("the BMC offers no TLS version and cipher that is safe")]
    WeakTls,
    #[error("the BMC refused the login")]
    LoginRefused,
    #[error("the fence agent cannot connect to the BMC, or cannot log in")]
    NoSession,
    #[error("the BMC answered with HTTP status {status}")]
    Http { status: u16 },
    #[error("the BMC pointed to another address, where its credentials are not sent")]
    ForeignAddress,
    #[error("the BMC's answer is not a Redfish System that can be reset, or is too large")]
    BadAnswer,
    #[error("the BMC has {count} Systems, and the settings name none")]
    SystemUnnamed { count: usize },
    #[error("the BMC's System does not have the Node's system UUID")]
    WrongMachine,
    #[error("another Node has the same system UUID, so the BMC's System could be either")]
    SharedUuid,
    #[error("the cluster has no such Node")]
    NoNode,
    #[error("the BMC reports Off although the node is running")]
    OffWhileAlive,
    #[error("the BMC took the request, but still reports {state:?}")]
    Unchanged { state: PowerState },
    #[error("the fence agent cannot be started: {problem}")]
    AgentMissing { problem: String },
    #[error("the fence agent does not switch power, or cannot read it back")]
    NotAPowerAgent,
    #[error("the fence agent's `{action}` failed with {ending}")]
    AgentFailed { action: String, ending: String },
}

impl BmcFault {
    /// Returns true if a request that ends with this fault may still take effect.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Unreachable | Self::Timeout | Self::Unchanged { .. })
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Credentials { .. } => "create or correct it in Coroner's namespace",
            Self::Unreachable => "check the BMC's address in config.power, and the route to it from the aggregators",
            Self::Timeout | Self::Unchanged { .. } => {
                "check the BMC, and raise config.power.timeout if it is only slow"
            }
            Self::Untrusted => {
                "put the BMC's own certificate in ca.crt, or the CA of a valid one that names its address"
            }
            Self::WeakTls => "enable TLS 1.2 or later with ECDHE on the BMC, or use a fence agent",
            Self::LoginRefused => {
                "check the username and password in the Secret, and the account's right to switch power"
            }
            Self::NoSession => "check the BMC's address in config.power, and the login in the Secret",
            Self::Http { .. } | Self::BadAnswer => "check the url in config.power, and the BMC's own log",
            Self::ForeignAddress => "set the url in config.power to the address that the BMC calls itself by",
            Self::SystemUnnamed { .. } => "end the url in config.power with /redfish/v1/Systems/ID",
            Self::WrongMachine => "correct the url in config.power; set checkUuid to false only if it is surely right",
            Self::SharedUuid => "delete the stale Node; if the machines really share a UUID, set checkUuid to false",
            Self::NoNode => "correct the node's name in config.power, or remove it",
            Self::OffWhileAlive => "correct config.power at once, since it names another machine",
            Self::AgentMissing { .. } => "set aggregator.image to an image that has the fence agent",
            Self::NotAPowerAgent => "use an agent whose metadata lists the actions off, reboot and status",
            Self::AgentFailed { .. } => "run the agent by hand with the same options to see its output",
        }
    }
}
