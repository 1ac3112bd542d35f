//! How fast things may go.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use crate::{Rules, Subject, object::after};

const SECOND: Duration = Duration::from_secs(1);

/// At most so many of something in any second.
#[derive(Default)]
pub struct Allowance(VecDeque<Timestamp>);

impl Allowance {
    pub fn room(&mut self, most: usize, now: Timestamp) -> usize {
        // A time in the future means that the clock has stepped back.
        self.0.retain(|time| now.duration_since(*time).unsigned_abs() < SECOND);
        most.saturating_sub(self.0.len())
    }

    pub fn spend(&mut self, now: Timestamp) {
        self.0.push_back(now);
    }
}

#[derive(Default)]
pub struct Pace {
    deletions: Allowance,
    /// When each controller may next lose a running pod.
    controllers: HashMap<String, Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Wait {
    /// This second's deletions are spent.
    Rate,
    /// Another running pod of its controller has just gone.
    Sibling { until: Timestamp },
}

impl Pace {
    pub fn has_room(&mut self, rules: &Rules, now: Timestamp) -> bool {
        self.deletions.room(rules.max_per_second, now) > 0
    }

    /// Takes a turn to delete `subject`.
    pub fn admit(&mut self, rules: &Rules, subject: &Subject, now: Timestamp) -> Result<(), Wait> {
        if !self.has_room(rules, now) {
            return Err(Wait::Rate);
        }
        self.admit_sibling(rules, subject, now)?;
        self.deletions.spend(now);
        Ok(())
    }

    /// The same, whatever the rate.
    pub fn admit_sibling(&mut self, rules: &Rules, subject: &Subject, now: Timestamp) -> Result<(), Wait> {
        if let Some(controller) = controller_of_running(subject) {
            self.controllers.retain(|_, until| now < *until);
            if let Some(&until) = self.controllers.get(controller) {
                return Err(Wait::Sibling { until });
            }
            self.controllers.insert(controller.clone(), after(now, rules.eviction_gap));
        }
        Ok(())
    }

    /// The pod was surely not evicted, so its siblings need not wait.
    pub fn refund(&mut self, subject: &Subject) {
        controller_of_running(subject).map(|controller| self.controllers.remove(controller));
    }
}

fn controller_of_running(subject: &Subject) -> Option<&String> {
    subject.pod.as_ref().filter(|pod| pod.is_running)?.controller.as_ref()
}
