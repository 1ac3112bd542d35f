//! A large cluster: the real API server and aggregators, a few real nodes, and thousands of synthetic ones.

mod agent;
mod enrolment;
pub mod floor;
mod objects;
mod shocks;
mod swarm;

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use coroner_link::{AGGREGATOR_PORT, Principal};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::enrolment::Authority;
use self::objects::Objects;
use self::swarm::Swarm;
use super::cost::{Usage, WINDOW, leading_process, resident_mib, usage};
use super::failover::{Blow, Death};
use super::figure::{Figure, Unit, quantile};
use super::latency;
use super::traffic::Requests;
use crate::cluster::Spec;
use crate::host::cgroup::Cgroup;
use crate::lab::{Kind, Lab, Workload, time_releases};
use crate::wait::{PATIENCE, eventually, seconds, within};

pub const CPU: &str = "Leader, CPU";
pub const MEMORY: &str = "Leader, memory";
pub const FAILOVER: &str = "Power loss to an exclusive pod released, median of 3";
const FLOOR: &str = "a bare TLS server";
/// Where in the kubelet's cycle each real node without an aggregator dies.
const PHASES: [f64; 3] = [1.0 / 6.0, 0.5, 5.0 / 6.0];
/// Three deaths within 30 s are a group, which Coroner waits out.
const BETWEEN_DEATHS: Duration = seconds(16);
/// Long enough to take in the API server's garbage collections, which make the tail.
const TAIL_WINDOW: Duration = seconds(60);
/// Until every agent has been told of its pods, and has announced them.
const SETTLING: Duration = seconds(5);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub nodes: u16,
    pub pods_per_node: u8,
    pub most_renewals_per_second: u16,
    /// Whether shocks and deaths follow the measurements at rest.
    pub troubled: bool,
}

struct Large<'a> {
    lab: &'a Lab,
    swarm: Swarm,
    token: &'a str,
    nodes: usize,
    pods: usize,
}

pub fn measure(size: Size) -> Result<()> {
    // Each synthetic agent has a listener, and a connection to each replica.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let lab = &Lab::armed(Spec::of(2 + PHASES.len() as u8), &[])?;
    // This process stands for thousands of machines. With the share of one, it would miss their heartbeats.
    Cgroup::of(Pid::this())?.multiply_cpu_share(2)?;
    // The annotation replaces the bare pods' node-bound delay, and leaves the default for the synthetic pods.
    let plan = |node| Kind::Pod.on(node).annotated("coroner.dev/release-after", "0s");
    let victims = lab.start_all(lab.plain_nodes()?.into_iter().map(plan))?;
    // They would schedule, evict and collect what has no machine behind it.
    lab.stop_controllers()?;
    Requests::start_counting(lab)?;
    let authority = Authority::read()?;
    let machines = authority.enrol(size.nodes)?;
    let floor = floor::measure(&machines, &authority.identify(&Principal::Aggregator)?)?;

    let address = |pod: &crate::kube::Pod| Ok(SocketAddr::new(pod.address()?, AGGREGATOR_PORT));
    let swarm = Swarm::start(&machines, &lab.aggregators()?.iter().map(address).collect::<Result<Vec<_>>>()?)?;
    let (nodes, token) = (machines.len(), &lab.viewer_token()?);
    let large = Large { lab, swarm, token, nodes, pods: nodes * usize::from(size.pods_per_node) };
    let objects = Objects::new(&lab.api, &machines, size.most_renewals_per_second);
    objects.renewing(|| {
        large.populate(&objects)?;
        large.rest(floor)?;
        latency::measure(lab, nodes, token)?;
        if size.troubled {
            large.rest_alone()?;
            let shocks = large.shock();
            large.fail_over(&victims).and(shocks)?;
        }
        Ok(())
    })
}

impl Large<'_> {
    fn populate(&self, objects: &Objects) -> Result<()> {
        self.swarm.await_leader()?;
        let start = Instant::now();
        objects.register_nodes()?;
        self.await_armed()?;
        Figure::seconds("From no Node to every node armed", self.nodes, start.elapsed()).publish();

        let leader = leading_process(self.lab)?;
        let without_pods = resident_mib(leader)?;
        objects.bind_pods(self.pods)?;
        sleep(SETTLING);
        self.await_armed()?;
        let each = (resident_mib(leader)? - without_pods) * 1024.0 * 1024.0 / self.pods as f64;
        Figure::new(format!("Leader, memory for each of {} pods", self.pods), self.nodes, each, Unit::Bytes).publish();
        Ok(())
    }

    fn await_armed(&self) -> Result<()> {
        within(2 * PATIENCE, || {
            let status: Value = self.lab.ask(&self.lab.leader()?, "/api/v1/status", Some(self.token))?.json()?;
            ensure!(status["armed"] == self.nodes + self.lab.nodes.len(), "nodes armed: {}", status["armed"]);
            Ok(())
        })
    }

    fn rest(&self, (floor, floor_p99): (Usage, Option<f64>)) -> Result<()> {
        let requests =
            || Requests::so_far(self.lab, [Requests::LeaseWrites, Requests::OtherWrites, Requests::OtherReads]);
        let (nodes, before) = (self.nodes, requests()?);
        let ((leader, after), p99) = self.swarm.observe(|| {
            let ([leader], after) = (usage([leading_process(self.lab)?])?, requests()?);
            sleep(TAIL_WINDOW - WINDOW);
            Ok((leader, after))
        })?;
        let [renewals, writes, reads] = std::array::from_fn(|kind| after[kind] - before[kind]);
        ensure!(renewals > 0, "the API server is not counting Coroner's requests");
        [
            Figure::new(CPU, nodes, leader.millicores, Unit::Millicores).target(300.0).beside(FLOOR, floor.millicores),
            Figure::new(MEMORY, nodes, leader.resident_mib, Unit::Mebibytes)
                .target(256.0)
                .beside(FLOOR, floor.resident_mib),
            Figure::new("Heartbeat, p99", nodes, p99, Unit::Milliseconds).target(10.0).beside(FLOOR, floor_p99),
            Figure::count(format!("API writes in {WINDOW:?}, but for the leader's Lease"), nodes, writes)
                .target(0.0)
                .beside("that Lease", renewals as f64),
            Figure::count(format!("API reads in {WINDOW:?}"), nodes, reads),
        ]
        .into_iter()
        .for_each(Figure::publish);
        Ok(())
    }

    fn rest_alone(&self) -> Result<()> {
        let wait = || {
            sleep(TAIL_WINDOW);
            Ok(())
        };
        let ((), p99) = self.lab.with_control_plane_aside(|| self.swarm.observe(wait))?;
        let measure = "Heartbeat, p99, with the API server and etcd at idle priority";
        Figure::new(measure, self.nodes, p99, Unit::Milliseconds).publish();
        Ok(())
    }

    fn fail_over(&self, victims: &[Workload]) -> Result<()> {
        let (mut times, mut last_death) = (Vec::new(), None::<Instant>);
        for (victim, phase) in victims.chunks(1).zip(PHASES) {
            sleep(last_death.map(|death| BETWEEN_DEATHS.saturating_sub(death.elapsed())).unwrap_or_default());
            eventually(|| self.lab.check_armed(victim[0].node))?;
            let death = *last_death.insert(Blow { death: Death::PowerLoss, phase }.strike(self.lab, victim[0].node)?);
            times.extend(time_releases(victim, death, PATIENCE / 2, Workload::check_released));
        }
        let seconds = || times.iter().map(|time| time.map_or(f64::INFINITY, |time| time.as_secs_f64()));
        Figure::new(FAILOVER, self.nodes, quantile(0.5, seconds()), Unit::Seconds)
            .beside("the worst", quantile(1.0, seconds()))
            .publish();
        Ok(())
    }
}
