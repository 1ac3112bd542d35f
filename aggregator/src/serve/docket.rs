//! Deciding which node is looked at when. Each node has at most one hearing at a time.

use std::{
    collections::{BTreeSet, HashMap},
    ops::ControlFlow,
    sync::Arc,
    time::Duration,
};

use coroner_core::{Case, Decision, decide};
use coroner_link::now;
use coroner_protocol::{Moment, NodeName};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{
    hearing,
    queues::{Queue, Queues},
    state::Aggregator,
};

const TICK: Duration = Duration::from_millis(200);
/// A node is looked at once in so many censuses when nothing calls for it.
const CENSUSES_PER_GLANCE: u32 = 5;
/// A census takes time in proportion to the cluster, so a large one has them further apart.
const CENSUS_GAP_PER_NODE: Duration = Duration::from_micros(200);
const LONGEST_CENSUS_GAP: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
/// How often a node that waits for a routine inquest is asked whether it can still wait.
const RECHECK: Duration = Duration::from_millis(500);

enum Turn {
    At(Moment),
    /// Holds whether the node has been woken since.
    InProgress(watch::Sender<bool>),
}

struct Docket {
    aggregator: Arc<Aggregator>,
    turns: HashMap<NodeName, Turn>,
    hearings: JoinSet<(NodeName, Moment)>,
    next_census: Moment,
    queues: Arc<Queues>,
}

/// Fails only if a hearing panics.
pub async fn keep(aggregator: &Arc<Aggregator>) -> anyhow::Result<!> {
    let mut docket = Docket {
        aggregator: aggregator.clone(),
        turns: HashMap::new(),
        hearings: JoinSet::new(),
        next_census: Moment::BOOT,
        queues: Queues::new().into(),
    };
    let mut tick = interval(TICK);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = tick.tick() => docket.tick(),
            Some(finished) = docket.hearings.join_next() => {
                let (node, next) = finished?;
                let finished = docket.turns.insert(node.clone(), Turn::At(next));
                if matches!(finished, Some(Turn::InProgress(woken)) if *woken.borrow()) {
                    docket.look_at(node);
                }
            }
            woken = aggregator.woken() => docket.wake(woken),
        }
    }
}

impl Docket {
    fn tick(&mut self) {
        let now = now();
        self.aggregator.observer.lock().tick(now);
        if now >= self.next_census {
            self.census();
            self.next_census = now + self.census_gap() - TICK / 2;
        }
        let is_due = |turn: &Turn| matches!(turn, Turn::At(due) if *due <= now);
        let due: Vec<_> = self.turns.iter().filter(|(_, turn)| is_due(turn)).map(|(node, _)| node.clone()).collect();
        due.into_iter().for_each(|node| self.look_at(node));
    }

    fn census_gap(&self) -> Duration {
        CENSUS_GAP_PER_NODE.mul_f64(self.turns.len() as f64).clamp(TICK, LONGEST_CENSUS_GAP)
    }

    fn census(&mut self) {
        let Aggregator { settings, cluster, observer, .. } = &*self.aggregator;
        let cluster = cluster.read();
        let roll = cluster.roll();
        let members: Vec<_> = roll.members().collect();
        {
            let mut observer = observer.lock();
            let now = now();
            observer.census(&members, self.aggregator.leading_since(now), settings, now);
        }
        if self.turns.len() != members.len() || !members.iter().all(|it| self.turns.contains_key(it.name)) {
            observer.lock().forget_others(|name| roll.has_member(name), now());
            self.turns.retain(|name, turn| roll.has_member(name) || matches!(turn, Turn::InProgress(_)));
            members.iter().for_each(|it| _ = self.turns.entry(it.name.clone()).or_insert(Turn::At(Moment::BOOT)));
        }
    }

    fn wake(&mut self, nodes: BTreeSet<NodeName>) {
        for node in nodes {
            match self.turns.get_mut(&node) {
                Some(Turn::InProgress(woken)) => _ = woken.send_replace(true),
                Some(Turn::At(_)) => self.look_at(node),
                None => {}
            }
        }
    }

    fn look_at(&mut self, node: NodeName) {
        let turn = match self.triage(&node) {
            ControlFlow::Break(next) => Turn::At(next),
            ControlFlow::Continue(queue) => self.start_hearing(node.clone(), queue),
        };
        self.turns.insert(node, turn);
    }

    /// No later than when the node's last heartbeat runs out.
    fn next_glance(&self, node: &NodeName) -> Moment {
        let heard = self.aggregator.observer.lock().signals(node).and_then(|signals| Some(signals.heard()?.0));
        let expiry = heard.map(|heard| heard + self.aggregator.settings.lease).filter(|expiry| *expiry > now());
        (now() + CENSUSES_PER_GLANCE * self.census_gap()).min(expiry.unwrap_or(Moment::NEVER))
    }

    /// Decides from memory when to look again, or which queue the node's hearing joins.
    fn triage(&self, node: &NodeName) -> ControlFlow<Moment, Queue> {
        let glance = self.next_glance(node);
        if self.aggregator.leading_since(now()).is_none() {
            return ControlFlow::Break(glance);
        }
        let facts = self.aggregator.cached_facts(node);
        match self.aggregator.consider(&facts, None, decide) {
            None => ControlFlow::Break(glance),
            Some(Decision::Wait(until)) => ControlFlow::Break(glance.min(until)),
            Some(Decision::Proceed { status, steps, .. }) if *status == facts.record.status && steps.is_empty() => {
                ControlFlow::Break(glance)
            }
            Some(Decision::Inquire) => ControlFlow::Continue(inquest_queue(&self.aggregator, node)),
            Some(_) => ControlFlow::Continue(Queue::Quick),
        }
    }

    fn start_hearing(&mut self, node: NodeName, queue: Queue) -> Turn {
        let (aggregator, queues) = (self.aggregator.clone(), self.queues.clone());
        let (wake, mut woken) = watch::channel(false);
        self.hearings.spawn(async move {
            let _place = tokio::select! {
                biased;
                place = queues.enter(queue) => place,
                // It may belong in another queue now.
                _ = woken.changed() => return (node, now()),
                () = outgrows_routine(&aggregator, &node), if queue == Queue::Routine => return (node, now()),
            };
            // Boxed only now, since every node may be in the queue and a hearing's state is large.
            let next = Box::pin(hearing::hold(&aggregator, &node)).await.unwrap_or_else(|error| {
                aggregator.metrics.hearing_failures.inc();
                aggregator.events.hearing_failed(&node, &error);
                now() + RETRY
            });
            (node, next)
        });
        Turn::InProgress(wake)
    }
}

fn inquest_queue(aggregator: &Aggregator, node: &NodeName) -> Queue {
    let choose = |case: &Case<'_>| match case.is_routine() {
        _ if case.informants().is_empty() => Queue::Quick,
        true => Queue::Routine,
        false => Queue::Pressing,
    };
    aggregator.consider(&aggregator.cached_facts(node), None, choose).unwrap_or(Queue::Quick)
}

async fn outgrows_routine(aggregator: &Aggregator, node: &NodeName) {
    while inquest_queue(aggregator, node) == Queue::Routine {
        sleep(RECHECK).await;
    }
}
