//! The brake on a rule that suddenly matches most of its kind.

use std::{
    collections::{HashMap, VecDeque},
    fmt,
    time::Duration,
};

use jiff::Timestamp;

use crate::{Plan, object::before, reading::BY_ANNOTATION};

/// Three objects out of four say nothing about a rule.
const FEWEST: usize = 10;
/// What a rule has taken this lately still counts, or matches that arrive one by one would never add up.
const SUDDEN: Duration = Duration::from_secs(30);

/// A rule, or with none the annotations, and a kind.
pub type Lane = (Option<usize>, usize);

#[derive(Default)]
pub struct Brakes {
    swept: HashMap<Lane, VecDeque<Timestamp>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Braked {
    pub rule: String,
    pub kind: String,
    pub matched: usize,
    pub of: usize,
    pub percent: usize,
}

impl Brakes {
    pub fn count(&mut self, lane: Lane, now: Timestamp) {
        let times = self.swept.entry(lane).or_default();
        times.drain(..times.partition_point(|time| *time <= before(now, SUDDEN)));
        times.push_back(now);
    }

    pub fn check(&self, plan: &Plan, lane: Lane, due: usize, population: usize, now: Timestamp) -> Option<Braked> {
        let lately = |times: &VecDeque<_>| times.len() - times.partition_point(|time| *time <= before(now, SUDDEN));
        let swept = self.swept.get(&lane).map_or(0, lately);
        let (matched, of) = (due + swept, population + swept);
        let rules = &plan.rules.list;
        let rule = lane.0.map(|rule| &rules[rule]).or(rules.last().filter(|rule| rule.ttl.is_none()));
        let percent = rule.map(|rule| rule.brake).unwrap_or_default().0;
        (matched >= FEWEST && matched * 100 > of * percent).then(|| Braked {
            rule: rule.map_or(BY_ANNOTATION, |rule| &rule.id).into(),
            kind: plan.kinds[lane.1].to_string(),
            matched,
            of,
            percent,
        })
    }
}

impl fmt::Display for Braked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, kind, matched, of, percent } = self;
        let remedy = match rule.as_str() {
            BY_ANNOTATION => "give the file an `expiry` section for this kind, with",
            _ => "give it",
        };
        write!(
            f,
            "the brake is on: `{rule}` matches {matched} of {of} {kind} at once, which is over {percent}%; \
             if that is right, {remedy} `brake: 100%`"
        )
    }
}
