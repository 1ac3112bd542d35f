//! `coroner prepare-uninstall`, which is also the chart's pre-delete hook.
//!
//! It needs no aggregator to be working, since a broken one is a reason to uninstall, and it waits for no node. It
//! can be run again after any failure.

mod node;
mod shutdown;

use anyhow::{Context, bail};
use clap::Args;
use coroner_core::Leftover;
use coroner_protocol::NodeName;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::Serialize;

use self::shutdown::Shutdown;
use super::{
    Outcome,
    prompt::Consent,
    selection::for_each,
    session::Session,
    text::{Page, Tone},
};
use crate::kubernetes::{AGENT_DAEMON_SET, bounded};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    consent: Consent,
}

#[derive(Serialize)]
struct Notice {
    node: NodeName,
    message: String,
    remedy: String,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let client = &session.client;
        let agents = find_agents(client).await?;
        let namespace = agents.namespace().unwrap_or_default();
        let mut plan = Page::default();
        plan.line(format!("This stops Coroner in namespace {namespace}, so that it can be deleted. It will:"))
            .line("  disarm every agent, and scale the aggregators to zero;")
            .line("  leave a stand-down pod for each node that may be frozen;")
            .line("  take Coroner's taints off, except where a node must reboot first.");
        self.consent.ask(&plan, "uninstall")?;

        let shutdown = Shutdown::new(session, namespace);
        shutdown.disarm().await.context("cannot disarm the agents")?;
        shutdown.stop_aggregators().await.context("cannot stop the aggregators")?;
        let records = session.records().await?;
        let troubled = records.into_iter().filter(node::may_need_handover).map(|record| record.node()).collect();
        let hand_over = async |name: &NodeName| {
            let leftovers = node::hand_over(client, &agents, name).await.with_context(|| format!("node {name}"))?;
            let notice =
                |it: &Leftover| Notice { node: name.clone(), message: it.to_string(), remedy: it.remedy(name) };
            Ok(leftovers.iter().map(notice).collect::<Vec<_>>())
        };
        let notices: Vec<_> = for_each(&troubled, hand_over).await?.into_iter().flatten().collect();
        shutdown.end_pause().await.context("cannot end the pause")?;

        session.output.show(&notices, |page| {
            for Notice { node, message, remedy } in &notices {
                page.line(Tone::Doubtful.paint(node) + ": " + message).line(format!("  To do: {remedy}"));
            }
            page.line("Coroner can be deleted now.");
        })?;
        Ok(Outcome::Done)
    }
}

/// Not by the leader's Lease, which an installation that never worked does not have.
async fn find_agents(client: &Client) -> anyhow::Result<DaemonSet> {
    let named = ListParams::default().fields(&format!("metadata.name={AGENT_DAEMON_SET}"));
    let found = bounded(Api::<DaemonSet>::all(client.clone()).list(&named)).await.context("cannot list DaemonSets")?;
    match <[DaemonSet; 1]>::try_from(found.items) {
        Ok([agents]) => Ok(agents),
        Err(found) => bail!("there must be one DaemonSet named {AGENT_DAEMON_SET}, and there are {}", found.len()),
    }
}
