//! Time as one machine sees it. Only durations cross the network to be compared.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A reading of one machine's boot-time clock, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Moment(i64);

impl Moment {
    pub const BOOT: Self = Self(0);
    /// Later than every reading.
    pub const NEVER: Self = Self(i64::MAX);

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

/// How long a probe waits for an answer: long enough for the kernel to send its SYN twice.
pub const PROBE_TIME: Duration = Duration::from_millis(1200);

/// How long an agent may take, after its deadline, to freeze its pods.
pub const TIME_TO_FREEZE: Duration = Duration::from_millis(500);

/// The longest that `duration` on one clock can last on another. Their rates may differ by 2%.
pub fn with_drift(duration: Duration) -> Duration {
    duration.saturating_add(duration / 50)
}

/// The inverse of [`with_drift`].
pub fn remove_drift(duration: Duration) -> Duration {
    duration / 51 * 50
}

/// How long after hearing a heartbeat the promise for it has run out and the sender has had time to freeze.
pub fn proof_silence(lease: Duration) -> Duration {
    with_drift(lease + TIME_TO_FREEZE)
}

/// An observer's doubt of itself: silence counts only from the last time that it was stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vigil {
    since: Moment,
    last_tick: Moment,
}

impl Vigil {
    /// A longer gap between two ticks is a stall.
    pub const LONGEST_GAP: Duration = Duration::from_secs(2);

    pub fn new(now: Moment) -> Self {
        Self { since: now, last_tick: now }
    }

    pub fn tick(&mut self, now: Moment) {
        *self = Self { since: self.attentive_since(now), last_tick: now };
    }

    pub fn attentive_since(&self, now: Moment) -> Moment {
        if now.since(self.last_tick) > Self::LONGEST_GAP { now } else { self.since }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_observer_counts_afresh_even_before_its_next_tick() {
        let at = |seconds| Moment::BOOT + Duration::from_secs(seconds);
        let mut vigil = Vigil::new(at(0));
        vigil.tick(at(2));
        assert_eq!(vigil.attentive_since(at(3)), at(0));
        assert_eq!(vigil.attentive_since(at(9)), at(9));
        vigil.tick(at(9));
        assert_eq!(vigil.attentive_since(at(10)), at(9));
    }
}
