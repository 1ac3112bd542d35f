//! What stops a verdict, and every step after one, although the node is silent.

use std::{collections::BTreeSet, time::Duration};

use coroner_protocol::{Moment, NodeName};

use crate::{Case, Delay, Reason};

/// More than two nodes that fall silent within this time are a group.
const GROUP_WINDOW: Duration = Duration::from_secs(30);
const SMALLEST_GROUP: usize = 3;

/// How much of the cluster is silent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Crowd {
    pub silent: usize,
    pub total: usize,
    /// Many agents are reconnecting.
    pub is_rushing: bool,
}

impl Crowd {
    pub fn is_majority(&self) -> bool {
        self.silent * 2 > self.total
    }
}

pub(crate) struct SilentNode {
    pub name: NodeName,
    pub fell: Option<Moment>,
}

/// The nodes that fell silent in a group.
pub(crate) fn groups(silent: &[SilentNode]) -> BTreeSet<&NodeName> {
    let mut falls: Vec<_> = silent.iter().filter_map(|node| Some((node.fell?, &node.name))).collect();
    falls.sort_unstable();
    let together =
        falls.windows(SMALLEST_GROUP).filter(|run| run[SMALLEST_GROUP - 1].0.since(run[0].0) <= GROUP_WINDOW);
    together.flatten().map(|(_, name)| *name).collect()
}

impl Case<'_> {
    /// The brakes that an operator applies. They also disarm.
    pub(crate) fn manual_brake(&self) -> Option<Reason> {
        let held = self.node.is_some_and(|node| node.held);
        self.paused.then_some(Reason::Paused).or(held.then_some(Reason::Held))
    }

    pub fn brake(&self) -> Option<Reason> {
        // The other brakes doubt that the machine is off, which is what a confirmation answers.
        self.manual_brake().or_else(|| self.crowd_brake().filter(|_| !self.is_confirmed()))
    }

    fn crowd_brake(&self) -> Option<Reason> {
        let Crowd { silent, total, .. } = self.crowd;
        let wait = Delay::After(self.settings.group_delay);
        let waiting = |since| self.now.since(since) < self.settings.group_delay;
        if self.crowd.is_majority() {
            Some(Reason::MajoritySilent { silent, total })
        } else if self.signals.grouped_at.is_some_and(waiting) {
            Some(Reason::GroupSilence { wait })
        } else {
            (self.fell_unobserved() && waiting(self.signals.first_seen)).then_some(Reason::ColdStart { wait })
        }
    }

    /// Nobody can say whether the node fell alone, or is the slowest to boot after everything went down.
    fn fell_unobserved(&self) -> bool {
        let signals = self.signals;
        self.status.charter.is_some()
            && !self.status.phase.has_verdict()
            && signals.last_seen().is_none()
            && signals.relayed < Some(signals.first_seen - GROUP_WINDOW)
    }
}
