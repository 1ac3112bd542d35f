//! `coroner explain`: why a node or a pod is as it is, what happens next, and what would change that.

mod evidence;
mod fates;
mod outlook;
mod pod;

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use coroner_core::Reason;
use coroner_protocol::NodeName;
use serde::Serialize;

use self::pod::{PodName, PodStory};
use super::{
    Outcome, completion,
    output::{Output, print, warn},
    pause::Pause,
    phrases,
    picture::{Camera, Node},
    selection::object_name,
    session::Session,
    text::{Page, Text, Tone, row},
    watch,
};

const LIVE_ONLY: &str = "the ages of signals and the forecast for pods";

#[derive(clap::Args)]
pub struct Options {
    /// A node, or else a pod. Also node/NAME, pod/NAME or NAMESPACE/POD.
    #[arg(value_name = "NODE|POD", value_parser = subject, add = completion::nodes())]
    subject: Subject,
    /// Go on, and explain again at each change.
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone)]
enum Subject {
    Either(String),
    Node(String),
    Pod { namespace: Option<String>, name: String },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Story {
    Node(Box<NodeStory>),
    Pod(Box<PodStory>),
}

#[derive(Serialize)]
struct NodeStory {
    #[serde(flatten)]
    node: Node,
    #[serde(skip_serializing_if = "Option::is_none")]
    pause: Option<Pause>,
    /// What Coroner will do by itself.
    next: String,
    /// Why there is no live view.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<String>,
    #[serde(skip)]
    caveat: Option<String>,
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    Ok(match text.split_once('/') {
        None => Subject::Either(object_name(text)?),
        Some(("node" | "nodes" | "no", name)) => Subject::Node(object_name(name)?),
        Some(("pod" | "pods" | "po", name)) => Subject::Pod { namespace: None, name: object_name(name)? },
        Some((namespace, name)) => Subject::Pod { namespace: Some(object_name(namespace)?), name: object_name(name)? },
    })
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let (camera, output) = (Camera::new(session), session.output);
        let mut story = self.subject.tell(session, &camera).await?;
        print(&story.render(output)?)?;
        story.node().and_then(|node| node.caveat.as_ref()).inspect(|caveat| warn(caveat));
        if !self.watch {
            return Ok(Outcome::Done);
        }
        watch::follow(async || {
            let before = std::mem::replace(&mut story, self.subject.tell(session, &camera).await?);
            if before.gist() == story.gist() {
                return Ok(String::new());
            }
            story.node().and_then(|node| node.caveat.as_ref()).inspect(|caveat| warn(caveat));
            Ok(format!("\n{}", story.render(output)?))
        })
        .await
    }
}

impl Subject {
    async fn tell(&self, session: &Session, camera: &Camera<'_>) -> anyhow::Result<Story> {
        let (namespace, name) = match self {
            Self::Pod { namespace, name } => (namespace.as_deref(), name),
            Self::Either(name) | Self::Node(name) => match NodeStory::tell(camera, name.as_str().into()).await? {
                Some(story) => return Ok(Story::Node(Box::new(story))),
                None if matches!(self, Self::Node(_)) => bail!("Coroner has no record of a node {name}"),
                None => (None, name),
            },
        };
        let namespace = namespace.unwrap_or(session.client.default_namespace());
        let story =
            PodStory::tell(session, camera, PodName { namespace: namespace.into(), name: name.clone() }).await?;
        let what = if matches!(self, Self::Either(_)) { format!("node {name}, nor of a pod") } else { "pod".into() };
        story
            .map(|story| Story::Pod(Box::new(story)))
            .with_context(|| format!("Coroner knows of no {what} {name} in namespace {namespace}"))
    }
}

impl Story {
    fn node(&self) -> Option<&NodeStory> {
        match self {
            Self::Node(story) => Some(story),
            Self::Pod(story) => story.node.as_ref(),
        }
    }

    /// Without the ages, which always change.
    fn gist(&self) -> impl PartialEq {
        let pods = match self {
            Self::Node(story) => fates::of(&story.node).map(|(id, fate)| (Some(id), None, Some(fate))).collect(),
            Self::Pod(story) => vec![(None, story.class, story.fate.clone())],
        };
        let node = self.node().map(|NodeStory { node, missing, .. }| {
            (node.name(), node.status().phase, &node.status().why, missing.is_some())
        });
        (node, pods)
    }

    fn render(&self, output: Output) -> anyhow::Result<String> {
        output.render(self, |page| match self {
            Self::Node(story) => story.draw(output == Output::Wide, page),
            Self::Pod(story) => story.draw(page),
        })
    }
}

impl NodeStory {
    async fn tell(camera: &Camera<'_>, name: NodeName) -> anyhow::Result<Option<Self>> {
        let mut picture = camera.take(Some(&[name].into())).await?;
        let Some(node) = picture.nodes.pop() else { return Ok(None) };
        let (next, caveat) = (outlook::next(&node, &picture), picture.caveat(LIVE_ONLY));
        Ok(Some(Self { node, pause: picture.pause, next, missing: picture.missing, caveat }))
    }

    fn headline(&self) -> Text {
        let status = self.node.status();
        Tone::Strong.paint(self.node.name())
            + " is "
            + phrases::phase(status.phase)
            + format!(": {}", status.why.message)
    }

    fn draw(&self, is_wide: bool, page: &mut Page) {
        let status = self.node.status();
        page.line(self.headline()).gap().fields(evidence::fields(&self.node, self.pause.as_ref()));
        let entries = status.incident.iter().flat_map(|incident| incident.timeline.entries());
        page.table(&["TIME", "EVENT"], entries.map(|entry| row![&entry.at, &entry.message]));
        fates::draw(&self.node, is_wide, page);

        match status.why.reason {
            Reason::Healthy | Reason::NotEnforcing => {
                self.draw_outlook(fates::forecast_remedies(&self.node).collect::<BTreeSet<_>>(), page)
            }
            _ => self.draw_outlook(phrases::remedies(status), page),
        }
    }

    fn draw_outlook<'a>(&self, remedies: impl IntoIterator<Item = &'a str>, page: &mut Page) {
        let remedies = remedies.into_iter().map(|remedy| ("Remedy", Tone::Strong.paint(remedy)));
        page.gap().fields(std::iter::once(("Next", Text::from(&self.next))).chain(remedies));
    }
}
