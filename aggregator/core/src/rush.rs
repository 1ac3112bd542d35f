//! Telling when agents are coming back by the dozen, as after a fault on the aggregator's own side.
//!
//! Those still unheard are then most likely queueing for a handshake. To investigate them, or to replace them as
//! witnesses, would cost more than to let them in, and so keep them out for longer.

use std::time::Duration;

use coroner_protocol::Moment;

/// So many fewer agents unheard than at the census before.
const SMALLEST_RUSH: usize = 10;
/// A rush is over after this long without such a fall.
const LULL: Duration = Duration::from_secs(10);
/// No rush excuses a longer silence.
pub(crate) const LONGEST_QUEUE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rush {
    unheard: usize,
    until: Option<Moment>,
}

impl Rush {
    pub fn count(&mut self, unheard: usize, now: Moment) {
        if unheard + SMALLEST_RUSH <= self.unheard {
            self.until = Some(now + LULL);
        }
        self.unheard = unheard;
    }

    pub fn is_on(&self, now: Moment) -> bool {
        Some(now) < self.until
    }
}
