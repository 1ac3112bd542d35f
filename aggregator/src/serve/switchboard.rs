//! Talking to BMCs beside the hearings, so that a slow one holds up nothing else.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use coroner_core::{Attempts, Bmc, BmcFault, PowerOrder, PowerOutcome, PowerState};
use coroner_link::{Refusal, now};
use coroner_protocol::{Moment, NodeName};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};

use super::{inquest, routes::Answer, state::Aggregator};
use crate::{
    api::{BmcCheck, CheckBmcs, CheckResult},
    power::{Machine, Warrant},
};

/// Each may be a Python process.
const MOST_ATTEMPTS_AT_ONCE: usize = 32;
const MOST_CHECKS_AT_ONCE: usize = 4;
/// However often it is asked for, a BMC is checked no more often than this.
const CHECK_LIFETIME: Duration = Duration::from_secs(60);
const WARRANT_POLL: Duration = Duration::from_millis(50);

/// Each queue holds a node at most once.
#[derive(Default)]
pub struct Switchboard {
    orders: Queue<(NodeName, PowerOrder)>,
    requests: Queue<NodeName>,
    /// Each result, and when it expires.
    checks: Mutex<HashMap<NodeName, (CheckResult, Moment)>>,
    /// The nodes whose BMCs have called them off while they ran, and have not called them on since.
    miswired: Mutex<HashSet<NodeName>>,
}

impl Answer for CheckBmcs {
    async fn answer(self, Aggregator { settings, switchboard, .. }: &Aggregator) -> Result<Vec<BmcCheck>, Refusal> {
        let mut checks = switchboard.checks.lock();
        checks.retain(|_, (_, expiry)| now() < *expiry);
        let surveyed = settings.power.nodes.iter().map(|(node, bmc)| {
            let (result, _) = checks.entry(node.clone()).or_insert_with(|| {
                switchboard.requests.push(node.clone());
                (CheckResult::Pending, Moment::NEVER)
            });
            BmcCheck { node: node.clone(), driver: bmc.driver().into(), result: result.clone() }
        });
        Ok(surveyed.collect())
    }
}

/// Starts an attempt. The node is woken when it ends.
pub fn order(aggregator: &Aggregator, node: &NodeName, order: PowerOrder) {
    note(aggregator, node, Attempts::begin);
    aggregator.switchboard.orders.push((node.clone(), order));
}

pub async fn attend(aggregator: &Aggregator) -> ! {
    let Switchboard { orders, requests, .. } = &aggregator.switchboard;
    tokio::select! {
        never = orders.serve(MOST_ATTEMPTS_AT_ONCE, |(node, order)| attempt(aggregator, node, order)) => never,
        never = requests.serve(MOST_CHECKS_AT_ONCE, |node| check(aggregator, node)) => never,
    }
}

async fn attempt(aggregator: &Aggregator, node: NodeName, order: PowerOrder) {
    let warrant = LiveWarrant { aggregator, node: &node, order, since: Cell::new(now()) };
    let outcome = match machine(aggregator, &node) {
        Ok(_) if aggregator.switchboard.miswired.lock().contains(&node) => {
            PowerOutcome::Failed(BmcFault::OffWhileAlive)
        }
        Ok(machine) => machine.switch(order.goal, &warrant).await,
        Err(fault) => PowerOutcome::Failed(fault),
    };
    aggregator.metrics.power_attempted(order.goal, &outcome);
    tracing::info!(%node, goal = ?order.goal, ?outcome, "an attempt to switch the power ended");
    note(aggregator, &node, |attempts, now| attempts.end(order, outcome, now));
    aggregator.wake(node);
}

async fn check(aggregator: &Aggregator, node: NodeName) {
    let read = async {
        let state = machine(aggregator, &node)?.read().await?;
        let answered = now();
        // A heartbeat that follows the answer cannot come from a machine that is off.
        let is_heard = || aggregator.observer.lock().signals(&node)?.heard().map(|(at, _)| *at > answered);
        if state == PowerState::Off {
            sleep(2 * aggregator.settings.heartbeat).await;
            if is_heard() == Some(true) {
                return Err(BmcFault::OffWhileAlive);
            }
        }
        Ok(state)
    };
    let (reading, Switchboard { checks, miswired, .. }) = (read.await, &aggregator.switchboard);
    match reading {
        Err(BmcFault::OffWhileAlive) => _ = miswired.lock().insert(node.clone()),
        Ok(PowerState::On) => _ = miswired.lock().remove(&node),
        _ => {}
    }
    checks.lock().insert(node, (reading.into(), now() + CHECK_LIFETIME));
}

fn machine<'a>(aggregator: &'a Aggregator, node: &NodeName) -> Result<Machine<'a>, BmcFault> {
    let Aggregator { client, settings, replica, cluster, .. } = aggregator;
    let cluster = cluster.read();
    let nodes = cluster.nodes();
    let (bmc, entry) = settings.power.nodes.get(node).zip(nodes.get(node)).ok_or(BmcFault::NoNode)?;
    let system_uuid = entry.profile.system_uuid.clone();
    let is_shared = || nodes.iter().any(|(name, other)| name != node && other.profile.system_uuid == system_uuid);
    if matches!(bmc, Bmc::Redfish(redfish) if redfish.check_uuid) && is_shared() {
        return Err(BmcFault::SharedUuid);
    }
    Ok(Machine { client, namespace: &replica.namespace, bmc, system_uuid, patience: settings.power.timeout })
}

fn note(aggregator: &Aggregator, node: &NodeName, change: impl FnOnce(&mut Attempts, Moment)) {
    let mut observer = aggregator.observer.lock();
    let now = now();
    change(&mut observer.signals_mut(node, now).attempts, now);
}

struct LiveWarrant<'a> {
    aggregator: &'a Aggregator,
    node: &'a NodeName,
    order: PowerOrder,
    /// The node has been silent since.
    since: Cell<Moment>,
}

impl LiveWarrant<'_> {
    fn is_allowed(&self) -> bool {
        let facts = self.aggregator.cached_facts(self.node);
        self.aggregator.consider(&facts, None, |case| case.allows_power(self.order, self.since.get())) == Some(true)
    }
}

impl Warrant for LiveWarrant<'_> {
    async fn confirm(&self) -> bool {
        let Self { aggregator, node, order, .. } = *self;
        let Ok(found) = inquest::hold(aggregator, aggregator.cached_facts(node).record).await else { return false };
        self.since.set(found.inquest.asked);
        let warranted =
            aggregator.consider(&found.facts, Some(&found.inquest), |case| case.warrants_power(order, &found.inquest));
        let is_sending = warranted == Some(true) && self.is_allowed();
        if is_sending {
            note(aggregator, node, |attempts, _| attempts.send(order));
            tracing::warn!(%node, goal = ?order.goal, "asking the BMC to switch the power");
        }
        is_sending
    }

    async fn revoked(&self) {
        while self.is_allowed() {
            sleep(WARRANT_POLL).await;
        }
    }
}

struct Queue<T> {
    sender: mpsc::UnboundedSender<T>,
    receiver: tokio::sync::Mutex<mpsc::UnboundedReceiver<T>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver: receiver.into() }
    }
}

impl<T> Queue<T> {
    fn push(&self, item: T) {
        _ = self.sender.send(item);
    }

    async fn serve<F: Future<Output = ()>>(&self, at_once: usize, work: impl FnMut(T) -> F) -> ! {
        let mut receiver = self.receiver.lock().await;
        stream::poll_fn(|context| receiver.poll_recv(context)).for_each_concurrent(at_once, work).await;
        unreachable!("the queue holds its own sender")
    }
}
