//! One pod. It may be gone already, or be the second of its name.

use anyhow::Context;
use coroner_core::{Class, PodId, Reason};
use coroner_protocol::NodeName;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde::Serialize;

use super::{
    NodeStory,
    fates::{self, Fate},
};
use crate::{
    api::{ClientError, GetPod},
    cli::{
        phrases,
        picture::Camera,
        session::Session,
        text::{Page, Text, Tone},
    },
    kubernetes::bounded,
};

#[derive(Serialize)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Serialize)]
pub struct PodStory {
    #[serde(flatten)]
    pod: PodName,
    /// Absent when the pod is gone, or no leader answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    pub fate: Option<Fate>,
    /// Pods of this name that were released in an incident that is not closed.
    released: Vec<Release>,
    /// Where it is, or else was.
    pub node: Option<NodeStory>,
}

#[derive(Serialize)]
struct Release {
    node: NodeName,
    #[serde(flatten)]
    fate: Fate,
}

impl PodName {
    fn is(&self, id: &PodId) -> bool {
        self.namespace == id.namespace && self.name == id.name
    }

    /// The leader is asked first, since that takes no right to read pods.
    async fn host(&self, session: &Session, camera: &Camera<'_>, is_live: bool) -> anyhow::Result<Option<NodeName>> {
        let Self { namespace, name } = self;
        if is_live {
            return match camera.ask(&GetPod { namespace: namespace.clone(), name: name.clone() }).await {
                Err(error) if matches!(error.downcast_ref(), Some(ClientError::NotFound)) => Ok(None),
                answer => Ok(Some(answer?.node)),
            };
        }
        let pod = bounded(Api::<Pod>::namespaced(session.client.clone(), namespace).get_opt(name)).await;
        Ok(pod.context("cannot read the pod")?.and_then(|pod| Some(pod.spec?.node_name?.into())))
    }
}

impl PodStory {
    pub async fn tell(session: &Session, camera: &Camera<'_>, pod: PodName) -> anyhow::Result<Option<Self>> {
        let picture = camera.take(None).await?;
        let (mut holder, mut released) = (None, Vec::new());
        for node in &picture.nodes {
            for (_, fate) in fates::of(node).filter(|(id, _)| pod.is(id)) {
                match fate {
                    Fate::Released(_) => released.push(Release { node: node.name().clone(), fate }),
                    _ => holder = Some(node.name().clone()),
                }
            }
        }
        let host = match pod.host(session, camera, picture.missing.is_none()).await {
            Err(error) if holder.is_none() && released.is_empty() => return Err(error),
            host => host.ok().flatten().or(holder),
        };
        let Some(name) = host.or_else(|| Some(released.last()?.node.clone())) else { return Ok(None) };

        let node = NodeStory::tell(camera, name).await?;
        let here = node.iter().flat_map(|story| fates::of(&story.node));
        let fate =
            here.filter(|(id, fate)| pod.is(id) && !matches!(fate, Fate::Released(_))).map(|(_, fate)| fate).next();
        let mut pods = node.iter().filter_map(|story| story.node.live()).flat_map(|view| &view.pods);
        let class = pods.find(|view| pod.is(&view.id)).map(|view| view.class);
        Ok(Some(Self { pod, class, fate, released, node }))
    }

    pub fn draw(&self, page: &mut Page) {
        let mut fields = vec![("Pod", Tone::Strong.paint(format!("{}/{}", self.pod.namespace, self.pod.name)))];
        fields.extend(self.class.map(|class| match class {
            Class::Exclusive => ("Class", "exclusive: it is released only on proof that it has stopped".into()),
            Class::Replaceable => ("Class", "replaceable: a second copy does no harm".into()),
        }));
        let Some(story) = &self.node else {
            fields.push(("Node", "Coroner has no record of its node, and leaves it alone".into()));
            page.fields(fields);
            return;
        };
        fields.push(("Node", story.headline()));
        fields.extend(self.fate.as_ref().map(|fate| (fate.title(&story.node), fate.text())));
        let is_gone =
            self.fate.is_none() && self.class.is_none() && self.released.iter().any(|it| it.node == *story.node.name());
        for Release { node, fate } in &self.released {
            fields.push(match is_gone {
                true => ("Outcome", fate.text()),
                false => ("Earlier", Text::from(format!("a pod of this name on {node} was ")) + fate.text()),
            });
        }
        page.fields(fields);
        if is_gone {
            return;
        }
        let own = self.fate.as_ref().and_then(|fate| fate.obstacle()?.remedy.as_deref());
        match (&self.fate, &story.node.status().why.reason) {
            (Some(_), Reason::PodsHeld { .. } | Reason::Healthy | Reason::NotEnforcing) => {
                story.draw_outlook(own, page)
            }
            _ => story.draw_outlook(phrases::remedies(story.node.status()), page),
        }
    }
}
