//! Reading and switching a machine's power. Whether to do so is decided elsewhere.

mod fence_agent;
mod https;
mod process;
mod redfish;
mod secrets;
#[cfg(test)]
mod tests;
mod trust;

use std::time::Duration;

use coroner_core::{Bmc, BmcFault, Goal, PowerOutcome, PowerState};
use kube::Client;
use tokio::time::{Instant, sleep, timeout};

use self::{fence_agent::FenceAgent, redfish::Redfish};

const POLL: Duration = Duration::from_millis(500);
/// A request with no answer is taken for lost once the state has stayed the same for this long.
const DOUBT: Duration = Duration::from_secs(15);

/// The right to switch a machine, which can end at any moment.
pub trait Warrant {
    /// Asked when nothing is left to do but send the request.
    async fn confirm(&self) -> bool;
    /// Completes when the right has ended.
    async fn revoked(&self);
}

trait Driver {
    async fn read(&self) -> Result<PowerState, BmcFault>;
    /// Does all that is slow and harmless. The request is sent when the returned future is polled, and not before.
    async fn prepare(&self, goal: Goal) -> Result<impl Future<Output = Result<(), BmcFault>>, BmcFault>;
}

/// One machine's power. Its Secrets are read at each use, so a new password needs no restart.
pub struct Machine<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub bmc: &'a Bmc,
    pub system_uuid: String,
    pub patience: Duration,
}

impl Machine<'_> {
    pub async fn read(&self) -> Result<PowerState, BmcFault> {
        let read = async {
            match self.bmc {
                Bmc::Redfish(settings) => self.redfish(settings).await?.read().await,
                Bmc::FenceAgent(settings) => self.fence_agent(settings).await?.read().await,
            }
        };
        timeout(self.patience, read).await.unwrap_or(Err(BmcFault::Timeout))
    }

    pub async fn switch(&self, goal: Goal, warrant: &impl Warrant) -> PowerOutcome {
        match self.bmc {
            Bmc::Redfish(settings) => switch(self.redfish(settings), goal, warrant, self.patience).await,
            Bmc::FenceAgent(settings) => switch(self.fence_agent(settings), goal, warrant, self.patience).await,
        }
    }
}

async fn switch(
    driver: impl Future<Output = Result<impl Driver, BmcFault>>,
    goal: Goal,
    warrant: &impl Warrant,
    patience: Duration,
) -> PowerOutcome {
    let mut if_time_runs_out = BmcFault::Timeout;
    let attempt = async {
        let driver = driver.await?;
        if goal.is_met_by(driver.read().await?) {
            return Ok(PowerOutcome::Found);
        }
        let request = driver.prepare(goal).await?;
        if !warrant.confirm().await {
            return Ok(PowerOutcome::Withdrawn);
        }
        let answer = tokio::select! {
            biased;
            () = warrant.revoked() => Ok(()),
            answer = request => answer,
        };
        // A request that was cut short, or whose answer was lost, may have arrived all the same.
        let doubt = match answer {
            Ok(()) => None,
            Err(fault) if fault.is_inconclusive() => Some(fault),
            Err(refusal) => return Err(refusal),
        };
        let give_up = Instant::now() + DOUBT;
        loop {
            if_time_runs_out = match driver.read().await {
                Ok(state) if goal.is_met_by(state) => return Ok(PowerOutcome::Switched),
                Ok(state) => match &doubt {
                    Some(fault) if Instant::now() >= give_up => return Err(fault.clone()),
                    _ => BmcFault::Unchanged { state },
                },
                // Some BMCs drop off the network for a moment as the power changes.
                Err(fault @ (BmcFault::Unreachable | BmcFault::Timeout | BmcFault::Http { .. })) => fault,
                Err(fault) => return Err(fault),
            };
            sleep(POLL).await;
        }
    };
    let outcome = timeout(patience, attempt).await;
    outcome.unwrap_or(Err(if_time_runs_out)).unwrap_or_else(PowerOutcome::Failed)
}
