//! What Coroner must do, and must not, on a real cluster. Each scenario has a lab of its own.

mod chart;
mod clearing;
mod command_line;
mod exclusive_pods;
mod first_use;
mod guest_gate;
mod guest_host_path;
mod guest_reset;
mod guest_storage;
mod guest_watchdog;
mod holding;
mod leadership;
mod living;
mod modes;
mod monitoring;
mod never_twice;
mod outages;
mod own_failures;
mod power;
mod release_order;
mod requests;
mod returning;
mod short_outages;
mod status_api;
mod supervisor;
mod sweep;
mod takeover;
mod uninstalling;
mod upgrade;
mod volumes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Conclusion, Trial};

use crate::host::sandbox;
use crate::lab::{Lab, Workload, diagnosis, time_releases};
use crate::wait::{PATIENCE, seconds, throughout};

/// A lab mostly waits, so several share each core.
const LABS_PER_CORE: usize = 3;
const MOST_LABS: usize = 8;

/// The longest from a node's death to the release of its pods.
const FAILOVER: Duration = seconds(15);
/// The same, when the node hosted the leader.
const LEADER_FAILOVER: Duration = seconds(20);
/// Long enough that any verdict would have come, even from a new leader.
const PAST_A_VERDICT: Duration = LEADER_FAILOVER;
/// An agent freezes a new pod of any class until it has been told that the pod is replaceable, and has said so.
const UNTIL_CLASSES_ARE_KNOWN: Duration = seconds(4);

struct Scenario {
    path: &'static str,
    run: fn() -> Result<()>,
}

impl Scenario {
    fn name(&self) -> &'static str {
        self.path.trim_start_matches(concat!(module_path!(), "::"))
    }
}

/// Lists a module's scenarios. One that is left out is dead code, which the compiler reports.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        pub(super) const SCENARIOS: &[super::Scenario] =
            &[$(super::Scenario { path: concat!(module_path!(), "::", stringify!($name)), run: $name }),*];
    };
}
use scenarios;

/// The slowest come first, so that all lanes end together.
fn all() -> impl Iterator<Item = &'static Scenario> {
    [
        takeover::SCENARIOS,
        uninstalling::SCENARIOS,
        leadership::SCENARIOS,
        power::SCENARIOS,
        short_outages::SCENARIOS,
        supervisor::SCENARIOS,
        outages::SCENARIOS,
        exclusive_pods::SCENARIOS,
        release_order::SCENARIOS,
        sweep::SCENARIOS,
        holding::SCENARIOS,
        command_line::SCENARIOS,
        living::SCENARIOS,
        own_failures::SCENARIOS,
        returning::SCENARIOS,
        monitoring::SCENARIOS,
        never_twice::SCENARIOS,
        volumes::SCENARIOS,
        modes::SCENARIOS,
        clearing::SCENARIOS,
        status_api::SCENARIOS,
        requests::SCENARIOS,
        chart::SCENARIOS,
    ]
    .into_iter()
    .flatten()
}

/// These are slow or need a long build first, so each has a make target, and is otherwise listed as ignored.
fn on_request() -> impl Iterator<Item = &'static Scenario> {
    [
        upgrade::SCENARIOS,
        first_use::SCENARIOS,
        guest_storage::SCENARIOS,
        guest_watchdog::SCENARIOS,
        guest_gate::SCENARIOS,
        guest_host_path::SCENARIOS,
        guest_reset::SCENARIOS,
    ]
    .into_iter()
    .flatten()
}

/// Runs the scenarios that `arguments` select, each in a sandbox that calls [`perform`].
pub fn run(mut arguments: Arguments) -> Conclusion {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert((cores * LABS_PER_CORE).min(MOST_LABS));
    let verbose = arguments.nocapture || arguments.show_output;
    let trial = |scenario: &'static Scenario| {
        Trial::test(scenario.name(), move || {
            let (start, mut output) = (Instant::now(), String::new());
            let outcome = sandbox::run("test", &["scenario", scenario.name()], |line| output.extend([line, "\n"]));
            if verbose {
                eprint!("{} took {:.0?}\n{output}", scenario.name(), start.elapsed());
            }
            outcome.map_err(|error| format!("{output}{error:#}").into())
        })
    };
    let ignored = on_request().map(|scenario| trial(scenario).with_ignored_flag(true));
    libtest_mimic::run(&arguments, all().map(trial).chain(ignored).collect())
}

/// Runs one scenario in this sandbox, and says whether it passed.
pub fn perform(name: &str) -> bool {
    let scenario =
        all().chain(on_request()).find(|scenario| scenario.name() == name).context("there is no such scenario");
    let outcome = scenario.and_then(|scenario| (scenario.run)());
    outcome.inspect_err(|error| println!("{}\nFAILED: {error:#}", diagnosis())).is_ok()
}

/// Combines independent `results` into one that reports every failure.
fn check_all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\nand: "));
    Ok(())
}

/// Every workload's pod is released within `bound` of `death`.
fn check_released_within(bound: Duration, death: Instant, workloads: &[Workload]) -> Result<()> {
    for (workload, time) in
        workloads.iter().zip(time_releases(workloads, death, PATIENCE / 2, Workload::check_released))
    {
        let time = time.with_context(|| format!("{} was never released", workload.name))?;
        println!("    {} was released after {time:.1?}", workload.name);
        ensure!(time <= bound, "{} was released after {time:.1?}, not within {bound:?}", workload.name);
    }
    Ok(())
}

/// No writer has ever paused, nor does one during `span`. It needs no API server.
fn check_writers_run_for(span: Duration, writers: &[Workload]) -> Result<()> {
    throughout(span, || writers.iter().try_for_each(Workload::check_never_paused))
}

/// No node has had a verdict, and no pod has been touched.
fn check_nothing_removed(lab: &Lab, workloads: &[Workload]) -> Result<()> {
    workloads.iter().try_for_each(Workload::check_untouched)?;
    lab.check_no_verdict()
}

/// Nothing is removed and no writer pauses, for long enough that a verdict would have come.
fn check_calm(lab: &Lab, writers: &[Workload]) -> Result<()> {
    check_writers_run_for(PAST_A_VERDICT, writers)?;
    check_nothing_removed(lab, writers)
}
