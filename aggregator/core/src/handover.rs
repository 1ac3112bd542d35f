//! Leaving a node to Kubernetes, when Coroner is uninstalled.
//!
//! A node that is cut off cannot be told anything, and nobody will be there to tell it when it returns. So its last
//! orders are left where its kubelet will find them. They are orders like any other: stored before they are sent,
//! which voids the proof of a lapse, and never without the pods that were released.

use std::collections::BTreeSet;

use coroner_protocol::{NodeName, Orders, PodUid};

use crate::{NodeProfile, Phase, PodId, PowerStage, Reason, Status, arming, deleted_pods::may_have_lost_volume};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    /// To be stored, by a compare-and-swap, before anything else is done.
    pub status: Status,
    /// For an agent that is not known to have disarmed.
    pub last_orders: Option<Orders>,
    /// Whether our taints come off the Node.
    pub untaint: bool,
    /// The gravest first.
    pub leftovers: Vec<Leftover>,
}

/// What an operator must know about a node once Coroner is gone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Leftover {
    #[error("its Node was deleted, and nothing will restore it; the record keeps a copy")]
    NodeSaved,
    #[error("it may be frozen, and has no Node through which to thaw it")]
    OutOfReach,
    #[error("its volumes have moved and it has not rebooted, so it keeps its taints and its gate stays shut")]
    RebootNeeded { taints: Vec<String> },
    #[error("pod {0} may have been replaced, so it is killed, but it was never deleted")]
    ReleaseInterrupted(PodId),
    #[error("it may be frozen; when it returns, a stand-down pod kills the released pods and thaws the rest")]
    StandsDownOnReturn,
    #[error("its BMC was asked to switch it off, and nothing will switch it on")]
    SwitchedOff,
}

impl Leftover {
    pub fn remedy(&self, node: &NodeName) -> String {
        match self {
            Self::NodeSaved => format!(
                "power-cycle {node} before it rejoins, and take its labels and taints from \
                 `kubectl get noderecord {node} -o jsonpath={{.status.incident.savedNode}}`"
            ),
            Self::OutOfReach => format!("power-cycle {node} before it rejoins"),
            Self::RebootNeeded { taints } if taints.is_empty() => format!("power-cycle {node}"),
            Self::RebootNeeded { taints } => {
                format!("power-cycle {node}, then run `kubectl taint node {node} {}-`", taints.join("- "))
            }
            Self::ReleaseInterrupted(PodId { namespace, name, .. }) => {
                format!("run `kubectl delete pod -n {namespace} {name}`")
            }
            Self::SwitchedOff => format!("switch {node} on when you want it back"),
            Self::StandsDownOnReturn => format!("keep Coroner's namespace until {node} is back, or reboot {node}"),
        }
    }
}

/// `pods` are those on the node that nobody has deleted. Coroner has been paused for longer than a lease, so an
/// agent that missed the news has been found silent.
pub fn hand_over(name: &NodeName, status: &Status, node: Option<&NodeProfile>, pods: &[PodId]) -> Handover {
    let mut handover = Handover { status: status.clone(), last_orders: None, untaint: false, leftovers: Vec::new() };
    let incident = status.incident.as_ref();
    match node {
        // No pod can be left on a node that has no Node, and all that it ran has been given up.
        None if status.saved_node().is_some() => handover.leftovers.push(Leftover::NodeSaved),
        None if status.has_armed_terms() => handover.leftovers.push(Leftover::OutOfReach),
        None => {}
        Some(node) => {
            let taints: Vec<_> = node.taints.iter().filter(|it| it.is_ours()).map(|it| it.key.clone()).collect();
            let deleted: BTreeSet<_> = list_deleted_pods(status, pods).cloned().collect();
            if let Some(incident) = &mut handover.status.incident
                && incident.lapse.as_ref().is_some_and(|lapse| may_have_lost_volume(&deleted, &lapse.coverage, &[]))
            {
                incident.tainted_boot = status.charter.as_ref().map(|charter| charter.terms.boot.clone());
            }
            let tainted_boot = handover.status.incident.as_ref().and_then(|incident| incident.tainted_boot.as_ref());
            if tainted_boot.is_some_and(|boot| *boot == node.boot || node.boot.as_str().is_empty()) {
                handover.leftovers.push(Leftover::RebootNeeded { taints });
            } else {
                handover.untaint = !taints.is_empty();
            }
            let released = incident.iter().flat_map(|incident| &incident.released);
            let interrupted = released.filter(|pod| pod.proof.condemns() && pods.contains(&pod.id));
            handover.leftovers.extend(interrupted.map(|pod| Leftover::ReleaseInterrupted(pod.id.clone())));
            if !status.has_disarmed() {
                arming::disarm(false, &mut handover.status);
                handover.last_orders = handover.status.orders().map(|orders| Orders { deleted, ..orders });
                handover.leftovers.push(Leftover::StandsDownOnReturn);
            }
        }
    }
    let power = status.open_incident().and_then(|incident| incident.power.as_ref());
    if power.is_some_and(|power| !matches!(power.stage, PowerStage::FoundOff | PowerStage::SwitchedOn)) {
        handover.leftovers.push(Leftover::SwitchedOff);
    }
    // The record outlives Coroner, and the output of the command that did this may not.
    if let Some(gravest) = handover.leftovers.first() {
        handover.status.why.message = format!("Coroner was uninstalled: {gravest}");
        handover.status.why.remedy = Some(gravest.remedy(name));
    }
    handover
}

/// Returns the pods that the incident knows to be frozen or held, and that are not among `pods`.
fn list_deleted_pods<'a>(status: &'a Status, pods: &'a [PodId]) -> impl Iterator<Item = &'a PodUid> {
    let lapses = status.incident.iter().flat_map(|incident| &incident.lapse);
    let known = lapses.flat_map(|lapse| &lapse.coverage.pinned).chain(status.held().iter().map(|pod| &pod.id.uid));
    known.filter(|uid| pods.iter().all(|pod| pod.uid != **uid))
}

impl Status {
    /// The leader has not yet stored "unarmed" for an agent that it hears.
    pub fn awaits_disarming(&self) -> bool {
        self.is_heard() && self.has_armed_terms()
    }

    /// Or has never had an agent.
    pub fn has_disarmed(&self) -> bool {
        self.charter.is_none() || (self.is_heard() && !self.awaits_disarming())
    }

    /// As far as the record says.
    pub(crate) fn is_heard(&self) -> bool {
        matches!(self.phase, Phase::Alive | Phase::KubeletDown) && self.why.reason != Reason::HeardByWitnessesOnly
    }
}
