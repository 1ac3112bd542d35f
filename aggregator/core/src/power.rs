//! Power fencing: when a dead node's BMC is asked, and what its answer proves.
//!
//! It is the last resort, since it ends whatever still runs there. An `Off` is good for the rest of its incident: a
//! machine that boots again starts no pod but static ones until its kubelet reaches the API server, which is life.

use std::{fmt, time::Duration};

use coroner_protocol::Moment;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BmcFault, Case, Decision, Delay, Goal, Incident, Inquest, Mode, NodeFacts, PowerOrder, PowerOutcome, Proof, Reason,
    Status, Step, decide,
    verdict::{self, Finding},
};

/// A proof that comes this soon after the lapse is waited for.
pub(crate) const IMMINENT: Duration = Duration::from_secs(15);

/// Each `Switching` stage is stored before the BMC is asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Power {
    pub stage: PowerStage,
    /// Why the latest attempt failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<BmcFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum PowerStage {
    SwitchingOff,
    /// It is off, and not known to be so by our doing.
    FoundOff,
    SwitchedOff,
    SwitchingOn,
    SwitchedOn,
}

impl fmt::Display for Power {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.stage {
            PowerStage::SwitchingOff => "asking the BMC to switch the machine off",
            PowerStage::FoundOff => "the BMC reports that the machine is off",
            PowerStage::SwitchedOff => "the BMC has switched the machine off",
            PowerStage::SwitchingOn => "asking the BMC to switch the machine on",
            PowerStage::SwitchedOn => "the BMC reports that the machine is on again",
        })?;
        self.fault.iter().try_for_each(|fault| write!(f, ", but {fault}"))
    }
}

impl From<PowerStage> for Power {
    fn from(stage: PowerStage) -> Self {
        Self { stage, fault: None }
    }
}

impl Incident {
    pub(crate) fn has_been_off(&self) -> bool {
        self.power_stage().is_some_and(|stage| stage != PowerStage::SwitchingOff)
    }

    fn power_stage(&self) -> Option<PowerStage> {
        self.power.as_ref().map(|power| power.stage)
    }

    fn power_order(&self) -> Option<PowerOrder> {
        let goal = match self.power_stage()? {
            PowerStage::SwitchingOff => Goal::Off,
            PowerStage::SwitchingOn => Goal::On,
            _ => return None,
        };
        Some(PowerOrder { incident: self.id, goal })
    }
}

impl Case<'_> {
    /// Whether the request may be sent now. It takes an inquest of its own, since a BMC can be slow to get this far.
    pub fn warrants_power(&self, order: PowerOrder, inquest: &Inquest) -> bool {
        self.allows_power(order, inquest.asked)
            && self.still_warrants(inquest)
            && matches!(verdict::find(self), Finding::Dead(_))
            && matches!(decide(self), Decision::Proceed { status, .. } if intends(&status, order))
    }

    /// Whether anything has spoken against `order` since it was warranted at `since`.
    pub fn allows_power(&self, order: PowerOrder, since: Moment) -> bool {
        intends(self.status, order)
            && self.mode() != Mode::Observe
            && self.is_silent_since(since)
            && self.brake().is_none()
    }

    /// Once a Node is gone, its BMC may be another machine's.
    fn node_with_bmc(&self) -> Option<&NodeFacts> {
        self.node.filter(|_| self.settings.power.nodes.contains_key(self.name))
    }
}

fn intends(status: &Status, order: PowerOrder) -> bool {
    status.open_incident().and_then(Incident::power_order) == Some(order)
}

/// Writes down how the latest attempt ended, if it was made for this incident and this silence.
pub(crate) fn absorb(case: &Case<'_>, incident: &mut Incident) {
    let attempts = &case.signals.attempts;
    let Some(attempt) = &attempts.latest else { return };
    if attempt.order.incident != incident.id || !case.is_silent_since(attempt.began) {
        return;
    }
    let is_awaited = incident.power_order() == Some(attempt.order);
    match (&attempt.outcome, attempt.order.goal) {
        (PowerOutcome::Found | PowerOutcome::Switched, Goal::Off) if !incident.has_been_off() => {
            // The request may be from the incident before, if the machine came back while it was in flight.
            let by_us = attempts.switched_off_at > case.signals.last_life();
            incident.power = Some(if by_us { PowerStage::SwitchedOff } else { PowerStage::FoundOff }.into());
        }
        (PowerOutcome::Found | PowerOutcome::Switched, Goal::On) if is_awaited => {
            incident.power = Some(PowerStage::SwitchedOn.into());
        }
        (PowerOutcome::Failed(fault), _) if is_awaited => {
            incident.power.iter_mut().for_each(|power| power.fault = Some(fault.clone()));
        }
        _ => {}
    }
}

/// For a pod or a volume that has no other proof, because of `lack`.
pub(crate) fn prove(case: &Case<'_>, incident: &Incident, lack: Reason) -> Result<Proof, Reason> {
    if incident.has_been_off() {
        return Ok(Proof::PowerOff);
    }
    let is_imminent = matches!(lack, Reason::AwaitingGate | Reason::AwaitingFreeze { .. })
        || matches!(lack, Reason::AwaitingWatchdog { wait: Delay::After(wait) } if wait <= IMMINENT);
    if is_imminent || case.node_with_bmc().is_none() {
        return Err(lack);
    }
    let fault = incident.power.as_ref().and_then(|power| power.fault.clone());
    Err(fault.map_or(Reason::PoweringOff, |fault| Reason::PowerOffFailed { fault }))
}

/// Whether the removal of a node that is empty must wait for it to be switched on. A BMC that fails delays nothing.
pub(crate) fn awaits_power_on(case: &Case<'_>, incident: &Incident) -> bool {
    is_owed_power(case, incident) && incident.power.as_ref().is_some_and(|power| power.fault.is_none())
}

/// A cordon, a confirmation or a retirement says that an operator has the machine in hand.
fn is_owed_power(case: &Case<'_>, incident: &Incident) -> bool {
    case.settings.power.power_on
        && matches!(incident.power_stage(), Some(PowerStage::SwitchedOff | PowerStage::SwitchingOn))
        && case.node_with_bmc().is_some_and(|node| !node.profile.cordoned)
        && case.attachments.is_empty()
        && !incident.confirmed
        && case.spec.retired != Some(incident.id)
}

/// Stores the intention that follows from why the node and its pods are held, and starts an attempt if one is due.
pub(crate) fn direct(case: &Case<'_>, incident: &mut Incident, reason: &Reason, steps: &mut Vec<Step>) {
    let mut reasons = incident.held.iter().map(|pod| &pod.why.reason).chain([reason]);
    let stage = if reasons.any(|reason| matches!(reason, Reason::PoweringOff | Reason::PowerOffFailed { .. })) {
        Some(PowerStage::SwitchingOff)
    } else if is_owed_power(case, incident) && !matches!(reason, Reason::PodsHeld { .. } | Reason::Releasing) {
        Some(PowerStage::SwitchingOn)
    } else {
        match incident.power_stage() {
            Some(PowerStage::SwitchingOff) => None,
            Some(PowerStage::SwitchingOn) => Some(PowerStage::SwitchedOff),
            settled => settled,
        }
    };
    if stage != incident.power_stage() {
        incident.power = stage.map(Power::from);
    }
    if let Some(order) = incident.power_order().filter(|order| case.signals.attempts.is_due(*order, case.now)) {
        // It takes no time, and a later step that is refused must not keep it from starting.
        steps.insert(0, Step::Power(order));
    }
}
