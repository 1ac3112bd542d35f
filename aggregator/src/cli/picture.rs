//! What can be learnt of the nodes: the leader's live view or, failing that, the records that it stored.

use std::{cell::OnceCell, collections::BTreeSet, time::Duration};

use anyhow::{Context, anyhow};
use coroner_core::{Settings, Status};
use coroner_protocol::NodeName;
use kube::Api;
use serde::Serialize;
use tokio::time::timeout;

use super::{installation::Installation, pause::Pause, session::Session};
use crate::words::causes;
use crate::{
    api::{self, ClientError, GetNode, GetSummary, ListNodes, NodeView, Question},
    kubernetes::bounded,
    record::NodeRecord,
};

/// After this, the records are more use than an answer that may never come.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Picture {
    pub leader: Option<String>,
    /// Absent too if the Namespace cannot be read and no leader answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Why there is no live view.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
    #[serde(skip)]
    pub settings: Option<Settings>,
    /// By name.
    pub nodes: Vec<Node>,
}

#[derive(Serialize)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "the larger is the usual one")]
pub enum Node {
    Live(NodeView),
    Stored {
        name: NodeName,
        #[serde(flatten)]
        status: Status,
    },
}

/// Takes pictures. It is kept from one to the next for the sake of its ticket.
pub struct Camera<'a> {
    session: &'a Session,
    api: OnceCell<api::Client>,
}

impl<'a> Camera<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, api: OnceCell::new() }
    }

    /// Of the nodes with these names that have a record, or of all. A single node comes with its pods.
    pub async fn take(&self, names: Option<&BTreeSet<NodeName>>) -> anyhow::Result<Picture> {
        let only = names.filter(|names| names.len() == 1).and_then(BTreeSet::first);
        let installation = Installation::find(&self.session.client).await;
        let pause = async { Pause::read(&self.session.client, &installation.as_ref().ok()?.namespace).await.ok()? };
        let live = async {
            let installation = installation.as_ref().map_err(|error| anyhow!(causes(error)))?;
            installation.leader.as_ref().context("no aggregator leads")?;
            self.api.get_or_init(|| api::Client::new(self.session.client.clone(), &installation.namespace));
            tokio::try_join!(self.ask(&GetSummary {}), self.live_nodes(only))
        };
        let (pause, live) = tokio::join!(pause, live);
        let leader = installation.ok().and_then(|installation| installation.leader);
        let mut picture = Picture { leader, pause, missing: None, settings: None, nodes: Vec::new() };
        match live {
            Ok((summary, nodes)) => {
                picture.pause = picture.pause.or_else(|| summary.paused.then(Pause::default));
                // Another may have taken over since the Lease was read.
                picture.leader = Some(summary.leader);
                picture.settings = Some(summary.settings);
                picture.nodes = nodes.into_iter().map(Node::Live).collect();
            }
            Err(error) => {
                picture.missing = Some(causes(&error));
                let records = self.records(only).await?.into_iter();
                picture.nodes = records.map(|it| Node::Stored { name: it.node(), status: it.status }).collect();
            }
        }
        picture.nodes.retain(|node| names.is_none_or(|names| names.contains(node.name())));
        Ok(picture)
    }

    /// A further question to the leader that a picture has found.
    pub async fn ask<Q: Question>(&self, question: &Q) -> anyhow::Result<Q::Answer> {
        let answer = timeout(PATIENCE, self.api.get().context("no aggregator leads")?.ask(question)).await;
        Ok(answer.map_err(|_| anyhow!("no aggregator answered within {PATIENCE:?}"))??)
    }

    async fn live_nodes(&self, only: Option<&NodeName>) -> anyhow::Result<Vec<NodeView>> {
        let Some(name) = only.cloned() else { return self.ask(&ListNodes::default()).await };
        match self.ask(&GetNode { name }).await {
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::NotFound)) => Ok(Vec::new()),
            answer => Ok(vec![answer?]),
        }
    }

    async fn records(&self, only: Option<&NodeName>) -> anyhow::Result<Vec<NodeRecord>> {
        let Some(name) = only else { return self.session.records().await };
        let record = bounded(Api::all(self.session.client.clone()).get_opt(name.as_str())).await;
        Ok(Vec::from_iter(record.context("cannot read the NodeRecord")?))
    }
}

impl Picture {
    /// Fails if a node that was asked for by name is not in it.
    pub fn require(&self, names: &[NodeName]) -> anyhow::Result<()> {
        let unknown = names.iter().find(|name| self.nodes.iter().all(|node| node.name() != *name));
        unknown.map_or(Ok(()), |name| Err(anyhow!("Coroner has no record of a node {name}")))
    }

    /// A warning that `lacking` cannot be shown, if there is no live view.
    pub fn caveat(&self, lacking: &str) -> Option<String> {
        let cause = self.missing.as_ref()?;
        Some(format!("{cause}. This is from the NodeRecords, which may be out of date; {lacking} are missing."))
    }
}

impl Node {
    pub fn name(&self) -> &NodeName {
        let (Self::Live(NodeView { name, .. }) | Self::Stored { name, .. }) = self;
        name
    }

    pub fn status(&self) -> &Status {
        let (Self::Live(NodeView { status, .. }) | Self::Stored { status, .. }) = self;
        status
    }

    pub fn live(&self) -> Option<&NodeView> {
        match self {
            Self::Live(view) => Some(view),
            Self::Stored { .. } => None,
        }
    }

    pub fn agent(&self) -> Option<&api::AgentView> {
        self.live()?.agent.as_ref()
    }
}
