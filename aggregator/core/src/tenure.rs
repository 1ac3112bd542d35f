//! Leader election that compares no wall clocks.
//!
//! The holder leads for one term from when it *sent* its last successful write. A challenger waits a little more
//! than a term from when it *saw* that write. So two aggregators never lead at once.

use std::time::Duration;

use coroner_protocol::{Moment, with_drift};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tenure {
    /// From when, and until when, we lead without a break.
    term: Option<(Moment, Moment)>,
    /// The version of another holder's lock, and when we first saw it.
    rival: Option<(String, Moment)>,
}

impl Tenure {
    pub const TERM: Duration = Duration::from_secs(6);
    pub const RENEW_EVERY: Duration = Duration::from_secs(2);

    /// Since when we have led without a break, if we lead now.
    pub fn leading_since(&self, now: Moment) -> Option<Moment> {
        self.term.filter(|(_, until)| now < *until).map(|(since, _)| since)
    }

    /// Takes a read that shows another holder, and says whether its term is surely over.
    pub fn rival_has_expired(&mut self, version: &str, now: Moment) -> bool {
        self.term = None;
        let (_, seen) = match self.rival.take() {
            Some(rival) if rival.0 == version => self.rival.insert(rival),
            _ => self.rival.insert((version.into(), now)),
        };
        now.since(*seen) >= with_drift(Self::TERM)
    }

    /// Takes the success of a write, sent at `sent`, that names us as the holder.
    pub fn won(&mut self, sent: Moment, now: Moment) {
        self.term = Some((self.leading_since(now).unwrap_or(now), sent + Self::TERM));
    }

    /// Must come before the write that frees the lock.
    pub fn resign(&mut self) {
        self.term = None;
    }
}
