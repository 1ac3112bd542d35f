//! `confirm-dead` and `retire`. Each is written into the record for one incident, and the leader, which looks for
//! signs of life once more, accepts it or not.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use coroner_core::{Incident, Phase, Reason, Status};
use coroner_link::termination;
use coroner_protocol::NodeName;
use futures::future::join_all;
use kube::{Api, api::Patch};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use super::{
    Outcome,
    installation::Installation,
    output::{note, warn},
    prompt::Consent,
    selection::{Selection, for_each},
    session::{Session, patch_params},
    text::{Page, Tone, row},
};
use crate::words::{causes, count, list, when};
use crate::{kubernetes::bounded, record::NodeRecord};

/// Long enough for a change of leader and a missed kubelet renewal.
const PATIENCE: Duration = Duration::from_secs(30);
/// For each node, so that a whole rack asks no more of the API server than one.
const POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(mut_group("Selection", |group| group.required(true)))]
pub struct Options {
    #[command(flatten)]
    nodes: Selection,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy)]
pub enum Request {
    ConfirmDead,
    Retire,
}

#[derive(Serialize)]
struct Receipt {
    node: NodeName,
    incident: u64,
    accepted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Request {
    pub async fn make(self, session: &Session, Options { nodes, consent }: Options) -> anyhow::Result<Outcome> {
        let api = Api::<NodeRecord>::all(session.client.clone());
        let names = nodes.resolve(&session.client).await?.unwrap_or_default();
        let records = for_each(&names, async |node| Ok(bounded(api.get_opt(node.as_str())).await?)).await?;
        let (mut targets, mut refusals) = (Vec::new(), Vec::new());
        for (node, record) in names.iter().zip(records) {
            match self.admit(node, record) {
                Ok(target) => targets.push(target),
                Err(refusal) if nodes.selector.is_none() => return Err(refusal),
                Err(refusal) => refusals.push(refusal),
            }
        }
        refusals.iter().for_each(warn);
        ensure!(!targets.is_empty(), "each of the selected nodes was refused, so nothing was done");
        let word = match &targets[..] {
            [(record, _)] => record.node().to_string(),
            _ => count(targets.len(), "node"),
        };
        consent.ask(&self.plan(&targets, refusals.len()), &word)?;

        if Installation::find(&session.client).await.is_ok_and(|installation| installation.leader.is_none()) {
            warn("no aggregator leads, and only a leader can accept this. Waiting for one.");
        }
        let poll = POLL.mul_f64(targets.len() as f64).min(LONGEST_POLL);
        let submit = async |(record, incident): &(NodeRecord, u64)| {
            let error = self.submit(&api, record, *incident, poll).await.err().map(|error| causes(&error));
            Receipt { node: record.node(), incident: *incident, accepted: error.is_none(), error }
        };
        let receipts = join_all(targets.iter().map(submit)).await;
        session.output.show(&receipts, |page| {
            for Receipt { node, incident, .. } in receipts.iter().filter(|receipt| receipt.accepted) {
                page.line(format!("{node} is {} (incident {incident}).", self.outcome()));
            }
        })?;
        let failures: Vec<_> = receipts.iter().filter_map(|it| Some((&it.node, it.error.as_ref()?))).collect();
        failures.iter().for_each(|(node, error)| note(format!("{node}: {error}")));
        ensure!(failures.is_empty(), "not {}: {}", self.outcome(), list(failures.iter().map(|(node, _)| node)));
        Ok(Outcome::amiss_if(!refusals.is_empty()))
    }

    async fn submit(self, api: &Api<NodeRecord>, record: &NodeRecord, id: u64, poll: Duration) -> anyhow::Result<()> {
        let node = record.node();
        let write = async |id: Option<u64>| {
            let patch = json!({ "metadata": { "uid": record.metadata.uid }, "spec": { self.field(): id } });
            bounded(api.patch(node.as_str(), &patch_params(), &Patch::Merge(patch))).await
        };
        let accepted = async {
            loop {
                let (record, current) = self.admit(&node, bounded(api.get_opt(node.as_str())).await?)?;
                ensure!(current == id, "it has shown life since, so the request is void");
                if self.is_accepted(&record.status) {
                    return Ok(());
                }
                sleep(poll).await;
            }
        };
        // Caught from before the write, so that an interruption cannot leave the request behind.
        let interruption = termination()?;
        let outcome = match write(Some(id)).await {
            // It may have landed all the same.
            Err(error) => Err(error.into()),
            Ok(_) => tokio::select! {
                outcome = accepted => outcome,
                () = sleep(PATIENCE) => Err(anyhow!("no leader accepted the request; see `coroner explain {node}`")),
                () = interruption => Err(anyhow!("interrupted before a leader accepted the request")),
            },
        };
        // A request that was reported as failed must not take effect later.
        if let Err(error) = &outcome {
            let withdrawn =
                write(None).await.with_context(|| format!("{error}, and the request may still be in the record"))?;
            if self.has_begun(&withdrawn.status) && withdrawn.status.open_incident().is_some_and(|it| it.id == id) {
                // Too late: the leader is acting on it.
                return Ok(write(Some(id)).await.map(drop)?);
            }
        }
        outcome
    }

    /// Returns the record with the ID of the incident that the request would be for.
    fn admit(self, node: &NodeName, record: Option<NodeRecord>) -> anyhow::Result<(NodeRecord, u64)> {
        let record = record.with_context(|| format!("Coroner has no record of a node {node}"))?;
        let Status { phase, why, .. } = &record.status;
        let refusal = || format!("refused: {node} is {phase}: {}", why.message);
        let id =
            record.status.open_incident().with_context(|| format!("refused: {node} is {phase}, and still answers"))?.id;
        let is_blocked = match (self, &why.reason) {
            (_, Reason::Paused | Reason::Held | Reason::Observing) => true,
            (
                Self::Retire,
                Reason::PodsHeld { .. }
                | Reason::VolumeInUse { .. }
                | Reason::PoweringOff
                | Reason::PowerOffFailed { .. },
            ) => true,
            (Self::Retire, _) => !phase.has_verdict(),
            (Self::ConfirmDead, _) => false,
        };
        ensure!(!is_blocked, "{}. Remedy: {}", refusal(), why.remedy.as_deref().unwrap_or("wait for the verdict"));
        Ok((record, id))
    }

    fn is_accepted(self, status: &Status) -> bool {
        match self {
            Self::ConfirmDead => status.open_incident().is_some_and(|incident| incident.confirmed),
            Self::Retire => status.phase == Phase::Removed,
        }
    }

    /// A Node is saved just before it is deleted.
    fn has_begun(self, status: &Status) -> bool {
        self.is_accepted(status) || (matches!(self, Self::Retire) && status.saved_node().is_some())
    }

    fn plan(self, targets: &[(NodeRecord, u64)], refused: usize) -> Page {
        let records = || targets.iter().map(|(record, _)| record);
        let opened = |incident: &Incident| incident.opened_at.parse().map(when).unwrap_or_default();
        let nodes = records().map(|record| {
            let Status { phase, why, incident, .. } = &record.status;
            row![record.node(), phase, incident.as_ref().map(opened).unwrap_or_default(), &why.message]
        });
        let held = records().flat_map(|record| record.status.held().iter().map(|pod| row![&pod.id, record.node()]));
        let (effect, risk) = match self {
            Self::ConfirmDead => (
                "Every pod of these nodes will be force-deleted on your word alone, and its volumes freed.",
                "If a machine is in fact running, its pods will run twice and may corrupt their data.",
            ),
            Self::Retire => (
                "Each Node will be deleted now, with the pods that remain. Its record keeps a copy of it.",
                "Some distributions remove the etcd member of a deleted Node, and its local volumes are lost.",
            ),
        };
        let mut page = Page::default();
        page.table(&["NODE", "PHASE", "INCIDENT OPENED", "REASON"], nodes).table(&["HELD POD", "NODE"], held);
        page.gap().line(effect).line(Tone::Bad.paint(risk));
        if refused > 0 {
            let doubt = "Is the whole group really off?";
            page.line(
                Tone::Bad.paint(format!("{} of the selection will be left alone. {doubt}", count(refused, "node"))),
            );
        }
        page
    }

    fn field(self) -> &'static str {
        match self {
            Self::ConfirmDead => "confirmedDead",
            Self::Retire => "retired",
        }
    }

    fn outcome(self) -> &'static str {
        match self {
            Self::ConfirmDead => "confirmed dead",
            Self::Retire => "retired",
        }
    }
}
