//! What has become of a node's pods, or would.

use coroner_core::{Explanation, Mode, PodId, Proof, Protection};
use serde::Serialize;

use crate::cli::{
    phrases,
    picture::Node,
    text::{Page, Text, Tone, row},
};
use crate::words::{count, if_it_died, seconds, span};

/// More pods than this that need no proof are only counted, unless the output is wide.
const FEW: usize = 8;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Held(Explanation),
    Released(Proof),
    /// What enforce mode would have done, in an incident that was only observed.
    Rehearsed(Protection),
    /// If the node died now.
    Forecast(Protection),
}

/// Those of its incident, then those of the pods that it runs now.
pub fn of(node: &Node) -> impl Iterator<Item = (&PodId, Fate)> {
    let incident = || node.status().incident.iter();
    let held = node.status().held().iter().map(|pod| (&pod.id, Fate::Held(pod.why.clone())));
    let released = incident().flat_map(|it| &it.released).map(|pod| (&pod.id, Fate::Released(pod.proof)));
    let rehearsed = incident().flat_map(|it| &it.rehearsal).map(|pod| (&pod.id, Fate::Rehearsed(pod.outcome.clone())));
    let pods = node.live().into_iter().flat_map(|view| &view.pods);
    held.chain(released)
        .chain(rehearsed)
        .chain(pods.filter_map(|pod| Some((&pod.id, Fate::Forecast(pod.protection.clone()?)))))
}

impl Fate {
    pub fn text(&self) -> Text {
        let (proof, after, delay) = match self {
            Self::Held(why) => return Tone::Bad.paint("held") + format!("; {}", why.message),
            Self::Released(proof) => return format!("released {}", phrases::proof(*proof)).into(),
            Self::Rehearsed(Protection::Held(why)) | Self::Forecast(Protection::Held(why)) => {
                return Tone::Doubtful.paint("held") + format!("; {}", why.message);
            }
            Self::Rehearsed(Protection::Released { proof, delay, .. }) => (proof, String::new(), delay),
            Self::Forecast(Protection::Released { proof, within, delay }) => {
                (proof, format!(" within {},", span(*within)), delay)
            }
        };
        let delay = delay.as_ref().map(|delay| format!("; {}", delay.message)).unwrap_or_default();
        format!("released{after} {}{delay}", phrases::proof(*proof)).into()
    }

    pub fn obstacle(&self) -> Option<&Explanation> {
        match self {
            Self::Held(why) | Self::Rehearsed(Protection::Held(why)) | Self::Forecast(Protection::Held(why)) => {
                Some(why)
            }
            _ => None,
        }
    }

    /// Which question it answers.
    pub fn title(&self, node: &Node) -> &'static str {
        match self {
            Self::Held(_) | Self::Released(_) => "Outcome",
            Self::Rehearsed(_) => "Enforce mode would have",
            Self::Forecast(_) => if_it_died(node.live().map_or(Mode::Enforce, |view| view.mode)),
        }
    }

    fn is_routine(&self) -> bool {
        let proof = match self {
            Self::Released(proof) => proof,
            Self::Rehearsed(Protection::Released { proof, delay: None, .. })
            | Self::Forecast(Protection::Released { proof, delay: None, .. }) => proof,
            _ => return false,
        };
        *proof == Proof::Verdict
    }
}

pub fn draw(node: &Node, is_wide: bool, page: &mut Page) {
    let mut fates: Vec<_> = of(node).collect();
    for group in fates.chunk_by_mut(|(_, a), (_, b)| a.title(node) == b.title(node)) {
        group.sort_by_key(|(_, fate)| (fate.obstacle().is_none(), fate.is_routine()));
        let routine = group.iter().filter(|(_, fate)| fate.is_routine()).count();
        let left_out = if routine > FEW && !is_wide { routine } else { 0 };
        let rows = group[..group.len() - left_out].iter().map(|(id, fate)| row![id, fate.text()]);
        let rest = (left_out > 0)
            .then(|| row![count(left_out, "replaceable pod"), "released on the verdict alone; -o wide lists them"]);
        page.table(&["POD", &group[0].1.title(node).to_uppercase()], rows.chain(rest));
    }

    let Some(view) = node.live() else { return };
    let ghosts = view.ghosts.iter().map(|ghost| row![&ghost.id, seconds(ghost.for_seconds.0)]);
    let strays = view.strays.iter().map(|stray| row![&stray.uid, seconds(stray.for_seconds.0)]);
    page.table(&["GHOST POD", "CALLED RUNNING WITH NO PROCESS FOR"], ghosts);
    page.table(&["STRAY POD'S UID", "RUNNING WITH NO POD FOR"], strays);
}

/// For the pods that would be held if the node died now.
pub fn forecast_remedies(node: &Node) -> impl Iterator<Item = &str> {
    node.live().into_iter().flat_map(|view| &view.pods).filter_map(|pod| match pod.protection.as_ref()? {
        Protection::Held(why) => why.remedy.as_deref(),
        Protection::Released { .. } => None,
    })
}
