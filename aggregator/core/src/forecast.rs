//! What each pod would get if its node died now.

use std::time::Duration;

use coroner_protocol::{Coverage, Heartbeat, NodeName, proof_silence, with_drift};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attachment, Class, Delay, Explanation, Mode, NodeFacts, PodFacts, Proof, Reason, Settings, Signals, Stage, Status,
    arming,
    decision::{INQUEST_TIME, ROUTINE},
    power, proof,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Protection {
    Released {
        proof: Proof,
        /// From the death, at worst, if the leader survives it and no brake is on.
        #[serde(with = "coroner_protocol::duration")]
        #[schemars(with = "String")]
        within: Duration,
        /// Why the release does not start at the verdict.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delay: Option<Explanation>,
    },
    Held(Explanation),
}

impl Protection {
    fn get_time_limit(&self) -> Delay {
        match self {
            Self::Released { within, .. } => Delay::After(*within),
            Self::Held(_) => Delay::Never,
        }
    }

    /// A finite `limit` leaves a held pod's reason as it is, since the pod is still held after it.
    fn postpone(&mut self, limit: Delay, why: Explanation) {
        match (limit, self) {
            (Delay::Never, forecast) => *forecast = Self::Held(why),
            (Delay::After(limit), Self::Released { within, delay, .. }) => {
                (*within, *delay) = (limit.max(*within), Some(why))
            }
            (Delay::After(_), Self::Held(_)) => {}
        }
    }
}

/// A living node. In observe mode the forecast is of what enforce mode would do.
#[derive(Clone, Copy, Debug)]
pub struct Prospect<'a> {
    pub settings: &'a Settings,
    pub paused: bool,
    pub name: &'a NodeName,
    pub status: &'a Status,
    pub node: &'a NodeFacts,
    pub attachments: &'a [Attachment],
    pub signals: &'a Signals,
}

impl Prospect<'_> {
    /// Returns the forecast for each of `pods`, which must be all of the node's.
    pub fn forecast_pods<'p>(
        &self,
        pods: &'p [PodFacts],
    ) -> impl Iterator<Item = (&'p PodFacts, Protection)> + use<'p> {
        let mut forecasts: Vec<_> = pods.iter().map(|pod| (pod, self.forecast_pod(pod))).collect();
        let workloads = forecasts.iter().filter(|(pod, _)| pod.is_unfinished_workload());
        let last_workload = workloads.map(|(_, forecast)| forecast.get_time_limit()).max();
        for (pod, forecast) in &mut forecasts {
            let waits = pod.kind.is_node_service() && pod.stage != Stage::Finished;
            if let Some(limit) = last_workload.filter(|limit| waits && *limit > forecast.get_time_limit()) {
                forecast.postpone(limit, Reason::WorkloadsRemain.explain(self.name));
            }
        }
        forecasts.into_iter()
    }

    fn forecast_pod(&self, pod: &PodFacts) -> Protection {
        let delay = pod.get_covered_release_delay(self.settings, self.get_coverage()).filter(|_| !self.has_ended(pod));
        let (wait, proof) = (delay.map_or(Delay::ZERO, |delay| delay.wait), self.proof(pod));
        let mut forecast = match proof {
            Ok((proof, after_lapse)) => {
                let lapse = proof_silence(self.settings.lease) + with_drift(after_lapse);
                let within = round_up(lapse.max(self.signals.renewal_patience()) + self.get_action_time(proof));
                Protection::Released { proof, within, delay: None }
            }
            Err(reason) => Protection::Held(reason.explain(self.name)),
        };
        if let Some(delay) = delay {
            let limit = match (wait, &forecast) {
                // The end of a delay is noticed by the next routine inquest.
                (Delay::After(wait), Protection::Released { proof, .. }) => {
                    Delay::After(round_up(wait.saturating_add(ROUTINE + self.get_action_time(*proof))))
                }
                _ => wait,
            };
            forecast.postpone(limit, Reason::from(delay).explain(self.name));
        }
        forecast
    }

    /// The BMC's answer is acted on after an inquest of its own.
    fn get_action_time(&self, proof: Proof) -> Duration {
        if proof == Proof::PowerOff { self.settings.power.timeout + 2 * INQUEST_TIME } else { INQUEST_TIME }
    }

    fn has_ended(&self, pod: &PodFacts) -> bool {
        let is_mounted = |coverage| proof::has_mounted(pod, coverage, self.attachments);
        pod.stage == Stage::Finished && !self.get_coverage().is_some_and(is_mounted)
    }

    fn get_coverage(&self) -> Option<&Coverage> {
        self.signals.heard().map(|(_, heartbeat)| &heartbeat.report.coverage)
    }

    fn proof(&self, pod: &PodFacts) -> Result<(Proof, Duration), Reason> {
        if let Some(brake) = self.paused.then_some(Reason::Paused).or(self.node.held.then_some(Reason::Held)) {
            return Err(brake);
        }
        if self.has_ended(pod) || pod.class() == Class::Replaceable {
            return Ok((Proof::Verdict, Duration::ZERO));
        }
        let by_itself = self.self_fence(pod);
        let is_imminent =
            by_itself.as_ref().is_ok_and(|(proof, after)| *proof != Proof::Watchdog || *after <= power::IMMINENT);
        if !is_imminent && self.settings.power.nodes.contains_key(self.name) {
            return Ok((Proof::PowerOff, Duration::ZERO));
        }
        by_itself
    }

    fn self_fence(&self, pod: &PodFacts) -> Result<(Proof, Duration), Reason> {
        let coverage = &self.armed_agent()?.report.coverage;
        proof::self_fence(pod, coverage, self.attachments).map(|fence| (fence.proof, fence.after))
    }

    /// The agent's latest heartbeat, or why it is not armed.
    fn armed_agent(&self) -> Result<&Heartbeat, Reason> {
        let (_, heartbeat) = self.signals.heard().ok_or(Reason::NoAgent)?;
        let obstacle = match self.settings.mode_for(&self.node.profile.labels) {
            Mode::Release => Some(Reason::NotEnforcing),
            _ if self.status.armed => None,
            mode => arming::unfitness(heartbeat, self.status.witness_count())
                .or((!heartbeat.pulse.witnessed).then_some(Reason::WitnessesUnreachable))
                .or((mode == Mode::Enforce).then_some(Reason::Unarmed)),
        };
        obstacle.map_or(Ok(heartbeat), Err)
    }
}

fn round_up(duration: Duration) -> Duration {
    Duration::from_secs(duration.as_secs().saturating_add(u64::from(duration.subsec_nanos() > 0)))
}
