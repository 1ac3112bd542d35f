//! `hold`, `pause` and `resume`. Each is an annotation, so it is stored whether or not an aggregator runs.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use coroner_protocol::NodeName;
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Map, json};

use super::{
    Outcome,
    installation::Installation,
    output::warn,
    pause::Pause,
    phrases,
    roll_call::{Order, RollCall},
    selection::{Selection, for_each},
    session::{Session, patch_params},
};
use crate::words::{duration, list, whole_seconds};
use crate::{cluster::Hold, kubernetes::bounded};

const LONGEST_REASON: usize = 256;

#[derive(Args)]
#[command(mut_group("Selection", |group| group.required(true)))]
pub struct HoldOptions {
    #[command(flatten)]
    nodes: Selection,
    /// When the hold ends by itself, such as 2h. Without it, it lasts until `coroner resume NODE`.
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    length: Option<Duration>,
    /// Why, for whoever finds the node held.
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
    #[command(flatten)]
    roll_call: RollCall,
}

#[derive(Args)]
pub struct PauseOptions {
    /// Why, for whoever finds Coroner paused.
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
    #[command(flatten)]
    roll_call: RollCall,
}

#[derive(Args)]
pub struct ResumeOptions {
    #[command(flatten)]
    nodes: Selection,
    #[command(flatten)]
    roll_call: RollCall,
}

impl HoldOptions {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let nodes = self.nodes.resolve(&session.client).await?.unwrap_or_default();
        // Rounded up.
        let until = self
            .length
            .map(|length| Timestamp::now().checked_add(length + Duration::from_secs(1)))
            .transpose()?
            .map(whole_seconds);
        let hold = Hold { until, reason: self.reason };
        set_holds(session, &nodes, Some(&hold)).await?;
        self.roll_call
            .take(session, format!("Holding {} {}.", list(&nodes), phrases::hold(&hold)), Order::Disarm, Some(nodes))
            .await
    }
}

impl PauseOptions {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let Installation { namespace, .. } = Installation::find(&session.client).await?;
        // Pausing again neither restarts the clock nor loses the reason. Reading needs a right that pausing does not.
        let earlier = Pause::read(&session.client, &namespace).await.ok().flatten().unwrap_or_default();
        let since = earlier.since.or_else(|| Some(whole_seconds(Timestamp::now())));
        Pause::write(&session.client, &namespace, Some(&Pause { since, reason: self.reason.or(earlier.reason) }))
            .await?;
        let headline = format!("Coroner in namespace {namespace} is paused.");
        self.roll_call.take(session, headline, Order::Disarm, None).await
    }
}

impl ResumeOptions {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        if let Some(nodes) = self.nodes.resolve(&session.client).await? {
            set_holds(session, &nodes, None).await?;
            let headline = format!("No longer holding {}.", list(&nodes));
            return self.roll_call.take(session, headline, Order::EndHold, Some(nodes)).await;
        }
        let Installation { namespace, .. } = Installation::find(&session.client).await?;
        Pause::write(&session.client, &namespace, None).await?;
        let headline = format!("Coroner in namespace {namespace} is resumed.");
        self.roll_call.take(session, headline, Order::EndPause, None).await
    }
}

/// Every Node is read first, so that a mistyped name changes none.
async fn set_holds(session: &Session, nodes: &BTreeSet<NodeName>, hold: Option<&Hold>) -> anyhow::Result<()> {
    let api = Api::<Node>::all(session.client.clone());
    let read = async |name: &NodeName| match bounded(api.get_metadata_opt(name.as_str())).await? {
        Some(node) => Ok(Hold::read(node.annotations(), Timestamp::now())),
        None => bail!("there is no Node {name}, so nothing was done"),
    };
    for (name, earlier) in nodes.iter().zip(for_each(nodes, read).await?) {
        if let Some(earlier) = earlier.filter(|earlier| hold.is_some_and(|hold| hold != earlier)) {
            warn(format!("this replaces the hold on {name} {}", phrases::hold(&earlier)));
        }
    }
    let annotations = Map::from_iter(Hold::annotations(hold).map(|(key, value)| (key.into(), value.into())));
    let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
    let write = async |name: &NodeName| {
        let written = bounded(api.patch_metadata(name.as_str(), &patch_params(), &patch)).await;
        written.map(drop).with_context(|| format!("cannot annotate Node {name}"))
    };
    for_each(nodes, write).await.map(drop)
}

fn reason(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= LONGEST_REASON;
    fits.then(|| text.into()).ok_or_else(|| format!("a reason has at most {LONGEST_REASON} characters"))
}
