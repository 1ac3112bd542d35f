//! True time, which no simulated program can read, and the clocks that they read instead.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range, time::Duration};

use coroner_protocol::Moment;
use fastrand::Rng;

/// Since the start of the run.
pub type Time = Duration;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn draw_millis(rng: &mut Rng, range: Range<u64>) -> Duration {
    millis(rng.u64(range))
}

/// Events by their time, and then in the order that they were scheduled.
pub struct Timeline<E> {
    now: Time,
    due: BinaryHeap<Reverse<(Time, usize)>>,
    events: Vec<Option<E>>,
}

impl<E> Timeline<E> {
    pub fn new() -> Self {
        Self { now: Time::ZERO, due: BinaryHeap::new(), events: Vec::new() }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn after(&mut self, delay: Duration, event: E) {
        self.due.push(Reverse((self.now + delay, self.events.len())));
        self.events.push(Some(event));
    }

    pub fn advance(&mut self) -> Option<E> {
        let Reverse((time, index)) = self.due.pop()?;
        self.now = time;
        self.events[index].take()
    }
}

/// One boot's clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    booted: Time,
    /// Its microseconds in a true millisecond.
    rate: u64,
}

impl Clock {
    /// Most are as fast or as slow as the fault model allows.
    pub fn boot(now: Time, rng: &mut Rng) -> Self {
        Self { booted: now, rate: [991, 1000, 1010][rng.usize(..3)] }
    }

    pub fn read(&self, now: Time) -> Moment {
        const UPTIME_AT_START: Duration = secs(20);
        let elapsed = now - self.booted;
        let milliseconds = elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis());
        Moment::BOOT + (UPTIME_AT_START + Duration::from_micros(milliseconds * self.rate))
    }
}
