//! Everything in one run, and the loop that moves it.

use std::time::Duration;

use coroner_core::Settings;
use coroner_protocol::{Heartbeat, Moment, NodeName, Pulse};
use fastrand::Rng;

use super::{
    Options,
    agent::{Answer, Caller},
    cluster::{Cluster, Write},
    faults::Faults,
    machine::Machine,
    network::{CONTROL_PLANE, Network, Traffic},
    pass::{PassId, Turn},
    promises::{Audit, Tally, Violation},
    replica::{Bid, Replica},
    scenario::Scenario,
    timeline::{Time, Timeline, draw_millis, millis, secs},
};

const CENSUS_PERIOD: Duration = millis(250);

pub struct World {
    pub scenario: Scenario,
    pub options: Options,
    pub settings: Settings,
    pub rng: Rng,
    pub names: Vec<NodeName>,
    /// `None` without power.
    pub machines: Vec<Option<Machine>>,
    pub replicas: [Option<Replica>; 2],
    pub cluster: Cluster,
    pub network: Network,
    pub faults: Faults,
    pub audit: Audit,
    timeline: Timeline<Event>,
}

enum Event {
    NodeTick(usize),
    ReplicaTick(usize),
    SpellBegins(usize),
    SpellEnds,
    Inspection,
    Arrival(Box<Message>),
}

pub enum Message {
    ToWitness { witness: usize, caller: Caller, heartbeat: Heartbeat },
    ToReplica { slot: usize, caller: Caller, heartbeat: Heartbeat },
    Answer { caller: Caller, pulse: Pulse, answer: Answer },
    Bid(Bid),
    Won { slot: usize, bid: Bid },
    Inquiry { informant: usize, id: PassId },
    Probed { informant: usize, id: PassId, answered: bool },
    Pass(PassId, Turn),
    Write(PassId, Write),
    KeepaliveDue(usize),
    Takeover(usize),
}

impl World {
    pub fn new(scenario: Scenario, options: Options, mut rng: Rng) -> Self {
        let nodes = scenario.nodes;
        let mut timeline = Timeline::new();
        for node in 0..nodes {
            timeline.after(draw_millis(&mut rng, 0..1_000), Event::NodeTick(node));
        }
        for slot in 0..2 {
            timeline.after(draw_millis(&mut rng, 1_000..1_250), Event::ReplicaTick(slot));
        }
        for (index, spell) in scenario.spells.iter().enumerate() {
            timeline.after(spell.during.start, Event::SpellBegins(index));
            timeline.after(spell.during.end, Event::SpellEnds);
        }
        timeline.after(scenario.calm_from(), Event::Inspection);
        let (faults, network) = Faults::at(Time::ZERO, &scenario);
        Self {
            options,
            settings: Scenario::settings(),
            names: (0..nodes).map(|node| format!("{node:03}").into()).collect(),
            machines: (0..nodes).map(|_| Some(Machine::boot(Time::ZERO, &mut rng))).collect(),
            replicas: [None, None],
            cluster: Cluster::new(nodes),
            audit: Audit::new(&scenario, options.trace),
            network,
            faults,
            scenario,
            rng,
            timeline,
        }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        loop {
            match self.timeline.advance().expect("ticks never end") {
                Event::NodeTick(node) => {
                    self.run_controllers(node);
                    self.run_kubelet(node);
                    self.run_agent(node);
                    self.audit_node(node);
                    let jitter = draw_millis(&mut self.rng, 0..30);
                    self.timeline.after(self.settings.heartbeat + jitter, Event::NodeTick(node));
                }
                Event::ReplicaTick(slot) => {
                    self.run_replica(slot);
                    self.timeline.after(CENSUS_PERIOD, Event::ReplicaTick(slot));
                }
                Event::SpellBegins(index) => self.strike(self.scenario.spells[index].fault.clone()),
                Event::SpellEnds => self.review_faults(),
                Event::Inspection if self.has_settled() => return self.audit.close(self.timeline.now()),
                Event::Inspection => self.timeline.after(secs(1), Event::Inspection),
                Event::Arrival(message) => self.deliver(*message),
            }
            self.audit.check()?;
        }
    }

    pub fn now(&self) -> Time {
        self.timeline.now()
    }

    pub fn read_clock(&self, node: usize) -> Moment {
        self.machines[node].as_ref().expect("the machine has power").clock.read(self.now())
    }

    pub fn get_machine_mut(&mut self, node: usize) -> &mut Machine {
        self.machines[node].as_mut().expect("the machine has power")
    }

    pub fn index_of(name: &NodeName) -> usize {
        name.as_str().parse().expect("nodes are named by their index")
    }

    pub fn host_of(&self, slot: usize) -> Option<usize> {
        self.replicas[slot].as_ref().map(|replica| replica.host)
    }

    pub fn reaches_api(&self, node: usize) -> bool {
        !self.faults.api_is_down && self.network.connects(node, CONTROL_PLANE, Traffic::Api)
    }

    pub fn send(&mut self, from: usize, to: usize, traffic: Traffic, message: Message) {
        match self.network.transit(from, to, traffic, &mut self.rng) {
            Some(Duration::ZERO) => self.deliver(message),
            Some(delay) => self.later(delay, message),
            None => {}
        }
    }

    pub fn later(&mut self, delay: Duration, message: Message) {
        self.timeline.after(delay, Event::Arrival(Box::new(message)));
    }

    fn deliver(&mut self, message: Message) {
        match message {
            _ if self.is_for_stalled_process(&message) => {
                let retry = draw_millis(&mut self.rng, 100..1_500);
                self.later(retry, message);
            }
            Message::ToWitness { witness, caller, heartbeat } => self.witness_hears(witness, caller, heartbeat),
            Message::ToReplica { slot, caller, heartbeat } => self.replica_hears(slot, caller, heartbeat),
            Message::Answer { caller, pulse, answer } => self.agent_hears(caller, &pulse, answer),
            Message::Bid(bid) => self.land_bid(bid),
            Message::Won { bid, .. } => self.win(&bid),
            Message::Inquiry { informant, id } => self.probe(informant, id),
            Message::Probed { informant, id, answered } => self.testify(informant, id, answered),
            Message::Pass(id, turn) => self.continue_pass(id, turn),
            Message::Write(id, write) => self.land_write(id, write),
            Message::KeepaliveDue(node) => self.check_keepalive(node),
            Message::Takeover(node) => self.take_over(node),
        }
    }

    fn is_for_stalled_process(&self, message: &Message) -> bool {
        match message {
            Message::ToWitness { witness: node, .. }
            | Message::Answer { caller: Caller { node, .. }, .. }
            | Message::Inquiry { informant: node, .. }
            | Message::Probed { informant: node, .. } => self.is_agent_stalled(*node),
            Message::ToReplica { slot, .. } | Message::Won { slot, .. } | Message::Pass(PassId { slot, .. }, _) => {
                self.faults.stalled_replicas[*slot]
            }
            Message::Bid(_) | Message::Write(..) | Message::KeepaliveDue(_) | Message::Takeover(_) => false,
        }
    }
}
