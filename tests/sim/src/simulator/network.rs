//! Partitions, loss and delay. A request and its answer each meet their own fate.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::timeline::draw_millis;

/// Where the API server is: outside every cut.
pub const CONTROL_PLANE: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Api,
    /// Between an agent and an aggregator.
    Leader,
    Witness,
    Probe,
}

impl Traffic {
    pub const ALL: [Self; 4] = [Self::Api, Self::Leader, Self::Witness, Self::Probe];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Inward,
    Outward,
}

/// A boundary around some nodes, which still reach each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    pub inside: Range<usize>,
    /// `None` for both.
    pub direction: Option<Direction>,
    pub traffic: &'static [Traffic],
}

impl Cut {
    pub fn cable(inside: Range<usize>) -> Self {
        Self { inside, direction: None, traffic: &Traffic::ALL }
    }

    fn blocks(&self, from: usize, to: usize, traffic: Traffic) -> bool {
        let crossing = match (self.inside.contains(&from), self.inside.contains(&to)) {
            (true, false) => Direction::Outward,
            (false, true) => Direction::Inward,
            _ => return false,
        };
        self.direction.is_none_or(|direction| direction == crossing) && self.traffic.contains(&traffic)
    }
}

/// The shares of messages and writes that are lost, and that are seconds late.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub loss: f32,
    pub lateness: f32,
}

#[derive(Default)]
pub struct Network {
    pub cuts: Vec<Cut>,
    pub noise: Option<Noise>,
}

impl Network {
    pub fn connects(&self, a: usize, b: usize, traffic: Traffic) -> bool {
        self.passes(a, b, traffic) && self.passes(b, a, traffic)
    }

    /// How long a message takes, if it arrives.
    pub fn transit(&self, from: usize, to: usize, traffic: Traffic, rng: &mut Rng) -> Option<Duration> {
        match self.noise {
            _ if !self.passes(from, to, traffic) => None,
            Some(noise) if rng.f32() < noise.loss => None,
            Some(noise) if rng.f32() < noise.lateness => {
                let longest = if rng.bool() { 1_500 } else { 20_000 };
                Some(draw_millis(rng, 1..longest))
            }
            _ => Some(Duration::ZERO),
        }
    }

    fn passes(&self, from: usize, to: usize, traffic: Traffic) -> bool {
        !self.cuts.iter().any(|cut| cut.blocks(from, to, traffic))
    }
}
