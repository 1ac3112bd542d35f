//! What one aggregator remembers of its attempts to switch one machine. They run beside the hearings, one at a time.

use std::time::Duration;

use coroner_protocol::Moment;

use crate::{BmcFault, PowerState};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Many BMCs lock an account after a few failed logins in a minute.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PowerOrder {
    pub incident: u64,
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    Off,
    On,
}

impl Goal {
    pub fn is_met_by(self, state: PowerState) -> bool {
        matches!((self, state), (Self::Off, PowerState::Off) | (Self::On, PowerState::On))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PowerOutcome {
    /// The machine was as wanted already, and nothing was sent.
    Found,
    /// The request was sent, and the new state read back.
    Switched,
    /// The warrant did not hold, and nothing was sent.
    Withdrawn,
    Failed(BmcFault),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attempts {
    running_since: Option<Moment>,
    /// The running attempt has sent an off request, which cannot be taken back.
    pub(crate) off_in_flight: bool,
    pub(crate) latest: Option<Attempt>,
    /// When an off request of ours last succeeded, or ended in a way that leaves it possible that it did.
    pub(crate) switched_off_at: Option<Moment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attempt {
    pub order: PowerOrder,
    pub began: Moment,
    pub outcome: PowerOutcome,
    ended: Moment,
    backoff: Duration,
}

impl Attempts {
    pub fn begin(&mut self, now: Moment) {
        self.running_since = Some(now);
    }

    pub fn send(&mut self, order: PowerOrder) {
        self.off_in_flight = order.goal == Goal::Off;
    }

    pub fn end(&mut self, order: PowerOrder, outcome: PowerOutcome, now: Moment) {
        let Some(began) = self.running_since.take() else { return };
        let was_sent = std::mem::take(&mut self.off_in_flight);
        let may_have_switched = match &outcome {
            PowerOutcome::Switched => order.goal == Goal::Off,
            PowerOutcome::Failed(fault) => was_sent && fault.is_inconclusive(),
            PowerOutcome::Found | PowerOutcome::Withdrawn => false,
        };
        if may_have_switched {
            self.switched_off_at = Some(now);
        }
        // A new fault is a sign that somebody is mending the BMC.
        let repeated = self.latest.as_ref().filter(|latest| latest.order == order && latest.outcome == outcome);
        let backoff = repeated.map_or(FIRST_BACKOFF, |latest| (2 * latest.backoff).min(LONGEST_BACKOFF));
        self.latest = Some(Attempt { order, began, outcome, ended: now, backoff });
    }

    pub(crate) fn is_due(&self, order: PowerOrder, now: Moment) -> bool {
        let is_resting = |latest: &Attempt| latest.order == order && now.since(latest.ended) < latest.backoff;
        self.running_since.is_none() && !self.latest.as_ref().is_some_and(is_resting)
    }
}
