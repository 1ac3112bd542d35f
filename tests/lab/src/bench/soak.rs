//! A long run under packet loss, CPU pressure and pod churn, in which nothing dies and so nothing should happen.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use serde_json::json;

use super::cost::resident_mib;
use super::figure::{Figure, Unit, quantile};
use super::harm;
use crate::cluster::{AGENT_PROCESS, Fault, SUPERVISOR_PROCESS, Spec};
use crate::kube::PODS;
use crate::lab::{Kind, Lab};
use crate::wait::{eventually, seconds, throughout};

const NODES: u8 = 4;
/// A pod comes and a pod goes in each step.
const STEP: Duration = seconds(10);
/// The percentage of packets that is lost in each step of a minute.
const LOSS: [u8; 6] = [0, 2, 5, 10, 10, 5];
/// For how many seconds one node's pods want every core, once in so many steps. That meets each level of loss.
const BURST: (&str, usize) = ("4", 7);
const PASSING_PODS: usize = 4;
/// What the allocator may add without any leak.
const MOST_GROWTH_MIB: f64 = 1.0;

pub fn measure(minutes: u16) -> Result<()> {
    let lab = Lab::armed(Spec::of(NODES), &[])?;
    let (writers, token, nodes) = (lab.start_writers()?, lab.viewer_token()?, NODES.into());
    let list_pids = |program| lab.nodes.iter().map(|node| node.process(program)).collect::<Result<_>>();
    let aggregators =
        lab.aggregators()?.iter().map(|pod| lab.host_of(pod)?.process("coroner")).collect::<Result<_>>()?;
    let mut memories = [
        Memory::of("an agent", list_pids(AGENT_PROCESS)?),
        Memory::of("a supervisor", list_pids(SUPERVISOR_PROCESS)?),
        Memory::of("an aggregator", aggregators),
    ];

    let (start, mut passing, mut steps, mut found_frozen) = (Instant::now(), VecDeque::new(), 0, 0);
    while start.elapsed() < seconds(60) * minutes.into() {
        lab.mend_network()?;
        if let percent @ 1.. = LOSS[steps % LOSS.len()] {
            lab.break_network(&[Fault::Loss { percent }])?;
        }
        let work: &[&str] = if steps % BURST.1 == 0 { &["spin", BURST.0] } else { &[] };
        let plan = Kind::Pod.on(&lab.nodes[steps % nodes]).running(work).with("restartPolicy", json!("Never"));
        let plan = plan.with("terminationGracePeriodSeconds", json!(1));
        lab.create(&plan)?;
        passing.push_back(plan.name);
        if passing.len() > PASSING_PODS {
            passing.pop_front().iter().try_for_each(|name| lab.api.delete(&format!("{PODS}/{name}")))?;
        }
        throughout(STEP, || {
            writers.iter().try_for_each(|writer| writer.freezer().map(|it| found_frozen += usize::from(it.is_some())))
        })?;
        memories.iter_mut().try_for_each(Memory::sample)?;
        steps += 1;
    }
    lab.mend_network()?;

    let verdicts = lab.nodes.iter().map(|node| Ok(lab.record(node)?.incidents().flat_map(|it| &it.dead_at).count()));
    let mut figures = vec![
        Figure::count(format!("Soak of {minutes} minutes, pods made and deleted"), nodes, steps),
        Figure::count("Soak, verdicts", nodes, verdicts.sum::<Result<_>>()?).target(0.0),
        Figure::count("Soak, leases lapsed", nodes, harm::lapses(&lab)?).target(0.0),
        Figure::count("Soak, times that a pod was found frozen", nodes, found_frozen).target(0.0),
        Figure::count("Soak, nodes suspected", nodes, eventually(|| harm::suspicions(&lab, &token))?),
    ];
    figures.extend(memories.iter().flat_map(|memory| memory.figures(nodes)));
    let has_failed = figures.iter().any(Figure::misses_target);
    figures.into_iter().for_each(Figure::publish);
    ensure!(!has_failed, "the soak missed a target");
    // An unarmed node could not have frozen.
    lab.await_armed()?;
    writers.iter().try_for_each(|writer| writer.check_untouched().and(writer.check_writing()))
}

/// The resident size of the largest of some processes, at each step.
struct Memory {
    program: &'static str,
    processes: Vec<Pid>,
    samples: Vec<f64>,
}

impl Memory {
    fn of(program: &'static str, processes: Vec<Pid>) -> Self {
        Self { program, processes, samples: Vec::new() }
    }

    fn sample(&mut self) -> Result<()> {
        let sizes: Result<Vec<_>> = self.processes.iter().copied().map(resident_mib).collect();
        self.samples.extend(quantile(1.0, sizes.with_context(|| format!("{} has exited", self.program))?));
        Ok(())
    }

    /// The first quarter is left out, since caches are filling then.
    fn figures(&self, nodes: usize) -> [Figure; 2] {
        let most_in = |quarter: usize| {
            let at = |quarter| quarter * self.samples.len() / 4;
            quantile(1.0, self.samples[at(quarter - 1)..at(quarter)].iter().copied())
        };
        let (early, late, program) = (most_in(2), most_in(4), self.program);
        let growth = late.zip(early).map(|(late, early)| late - early);
        [
            Figure::new(format!("Soak, memory of {program} in the last quarter"), nodes, late, Unit::Mebibytes)
                .beside("the second quarter", early),
            Figure::new(format!("Soak, growth of {program}"), nodes, growth, Unit::Mebibytes).target(MOST_GROWTH_MIB),
        ]
    }
}
