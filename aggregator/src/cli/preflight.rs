//! `coroner preflight`: whether each node is fit to be armed, and the fix for whatever is not. It changes nothing.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{bail, ensure};
use coroner_core::{BmcFault, Phase, Reason};
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT};
use coroner_protocol::NodeName;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{
    Outcome, output,
    picture::{Camera, Node},
    selection::Selection,
    session::Session,
    text::{Page, Text, Tone, row},
};
use crate::words::{count, list};
use crate::{
    api::CheckResult,
    api::{AgentView, CheckBmcs, Counts, NodeView},
};

const CHECKS: [&str; 7] = ["agent", "witnesses", "cgroups", "gate", "watchdog", "bmc", "pods"];
const BMC_PATIENCE: Duration = Duration::from_secs(30);
const BMC_POLL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Selection,
}

#[derive(Serialize)]
struct Inspection {
    node: NodeName,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Clone, Serialize)]
#[serde(tag = "result", rename_all = "camelCase")]
enum Finding {
    Ok {
        detail: String,
    },
    /// It is optional, and not set up.
    Off,
    Unknown,
    Warning {
        problem: String,
        fix: String,
    },
    Failed {
        problem: String,
        fix: String,
    },
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<Outcome> {
        let camera = Camera::new(session);
        let picture = camera.take(self.nodes.resolve(&session.client).await?.as_ref()).await?;
        if let Some(missing) = &picture.missing {
            bail!("{missing}; only the leader has the agents' self-tests");
        }
        picture.require(&self.nodes.names)?;
        let views = picture.nodes.iter().filter_map(Node::live).filter(|view| view.status.phase != Phase::Removed);
        let bmcs = check_bmcs(&camera).await?;
        let mut inspections: Vec<_> =
            views.map(|view| inspect(view, bmcs.get(&view.name).map_or(Finding::Off, bmc))).collect();
        ensure!(!inspections.is_empty(), "there is nothing to check: Coroner has no record of any such node");
        inspections.sort_by_key(Inspection::passes);
        session.output.show(&inspections, |page| draw(&inspections, page))?;
        Ok(Outcome::amiss_if(!inspections.iter().all(Inspection::passes)))
    }
}

/// The leader reads them in the background.
async fn check_bmcs(camera: &Camera<'_>) -> anyhow::Result<BTreeMap<NodeName, CheckResult>> {
    let deadline = Instant::now() + BMC_PATIENCE;
    let results = loop {
        let checks = camera.ask(&CheckBmcs {}).await?;
        let results: BTreeMap<_, _> = checks.into_iter().map(|check| (check.node, check.result)).collect();
        if Instant::now() >= deadline || !results.values().any(|result| matches!(result, CheckResult::Pending)) {
            break results;
        }
        sleep(BMC_POLL).await;
    };
    for (node, result) in &results {
        if let CheckResult::Failed { fault: BmcFault::NoNode, .. } = result {
            output::warn(format!("config.power has a BMC for {node}, but the cluster has no such Node"));
        }
    }
    Ok(results)
}

fn bmc(result: &CheckResult) -> Finding {
    match result {
        CheckResult::Pending => failed("the BMC has not answered yet", "run `coroner preflight` again in a minute"),
        CheckResult::Ok { state } => ok(format!("{state:?}")),
        CheckResult::Failed { message, remedy, .. } => failed(message, remedy),
    }
}

fn inspect(view: &NodeView, bmc: Finding) -> Inspection {
    let name = &view.name;
    let agent = view.heard_agent();
    let ask = |check: &dyn Fn(&AgentView) -> Finding| agent.map_or(Finding::Unknown, check);
    let findings = [
        presence(view, agent),
        ask(&|agent| witnesses(view, agent, &bmc)),
        ask(&|agent| cgroups(name, agent)),
        ask(&|agent| {
            let fix =
                "use a kernel with nf_tables, and let the agent run privileged; or give the node a BMC or a watchdog";
            optional(agent.gate.as_ref(), fix)
        }),
        ask(&|agent| {
            optional(
                agent.watchdog.as_ref(),
                "load a watchdog driver, and stop any other program from holding its device",
            )
        }),
        bmc.clone(),
        ask(&|_| pods(view)),
    ];
    let checks = CHECKS.into_iter().zip(findings).map(|(check, finding)| Check { check, finding }).collect();
    Inspection { node: name.clone(), checks }
}

fn ok(detail: impl Into<String>) -> Finding {
    Finding::Ok { detail: detail.into() }
}

fn failed(problem: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding::Failed { problem: problem.into(), fix: fix.into() }
}

fn failed_for(reason: Reason, node: &NodeName) -> Finding {
    failed(reason.to_string(), reason.remedy(node).unwrap_or_default())
}

fn presence(NodeView { name, status, .. }: &NodeView, agent: Option<&AgentView>) -> Finding {
    match agent {
        Some(agent) if agent.recent_crash => failed_for(Reason::RecentCrash, name),
        Some(_) => ok("heard"),
        None if status.open_incident().is_some() => {
            failed(format!("the node is {}", status.phase), format!("see `coroner explain {name}`"))
        }
        None => failed(
            "the leader does not hear the agent",
            format!(
                "check the coroner-agent pod on {name}, and allow TCP from there to port {AGGREGATOR_PORT} of the aggregators"
            ),
        ),
    }
}

fn witnesses(NodeView { name, status, .. }: &NodeView, agent: &AgentView, bmc: &Finding) -> Finding {
    let peers = status.witness_count();
    let silent = list(&agent.silent_witnesses);
    if !silent.is_empty() {
        failed(
            format!("no answer from {silent}"),
            format!("allow TCP from {name} to port {AGENT_PORT} of {silent}, and check the agents there"),
        )
    } else if peers < 2 && matches!(bmc, Finding::Ok { .. }) {
        // Its BMC takes the place of a quorum.
        Finding::Off
    } else if peers < 2 {
        failed_for(Reason::TooFewNodes { peers }, name)
    } else if !agent.witnessed {
        failed_for(Reason::WitnessesUnreachable, name)
    } else {
        ok(format!("{peers}/{peers}"))
    }
}

fn cgroups(name: &NodeName, agent: &AgentView) -> Finding {
    let fix = format!("let the agent run privileged with the host's /sys/fs/cgroup, and read its log on {name}");
    match &agent.self_test {
        test if !test.ok => {
            failed(format!("the self-test failed: {}", test.detail.as_deref().unwrap_or_default()), fix)
        }
        _ if !agent.reads_cgroups => failed("the pods' cgroups cannot be read", fix),
        _ => ok("ok"),
    }
}

fn optional(check: Option<&crate::api::Check>, fix: &str) -> Finding {
    match check {
        Some(check) if check.ok => ok(check.detail.as_deref().unwrap_or("ok")),
        Some(check) => failed(check.detail.clone().unwrap_or_default(), fix),
        None => Finding::Off,
    }
}

fn pods(view: &NodeView) -> Finding {
    match view.counts {
        Counts { exclusive_pods: 0, .. } => ok("ok"),
        Counts { exclusive_pods, unprotected_pods: 0, .. } => ok(format!("{exclusive_pods}/{exclusive_pods}")),
        Counts { unprotected_pods, .. } => Finding::Warning {
            problem: format!("{} would be held if the node died now", count(unprotected_pods, "exclusive pod")),
            fix: format!("see `coroner explain {}`", view.name),
        },
    }
}

impl Inspection {
    fn passes(&self) -> bool {
        !self.checks.iter().any(|check| matches!(check.finding, Finding::Failed { .. }))
    }
}

impl Finding {
    fn cell(&self) -> Text {
        match self {
            Self::Ok { detail } => Tone::Good.paint(detail),
            Self::Off => "off".into(),
            Self::Unknown => "?".into(),
            Self::Warning { .. } => Tone::Doubtful.paint("warning"),
            Self::Failed { .. } => Tone::Bad.paint("FAILED"),
        }
    }
}

fn draw(inspections: &[Inspection], page: &mut Page) {
    let titles = CHECKS.map(str::to_uppercase);
    let header: Vec<_> = std::iter::once("NODE").chain(titles.iter().map(String::as_str)).collect();
    let cells =
        |it: &Inspection| [row![&it.node], it.checks.iter().map(|check| check.finding.cell()).collect()].concat();
    page.table(&header, inspections.iter().map(cells));
    for Inspection { node, checks } in inspections {
        for Check { check, finding } in checks {
            if let Finding::Failed { problem, fix } | Finding::Warning { problem, fix } = finding {
                page.gap()
                    .line(Tone::Strong.paint(format!("{node}, {check}: ")) + problem)
                    .line(format!("  Fix: {fix}"));
            }
        }
    }
    let passed = inspections.iter().filter(|inspection| inspection.passes()).count();
    let tone = if passed == inspections.len() { Tone::Good } else { Tone::Bad };
    page.gap().line(tone.paint(format!("{passed} of {} passed.", count(inspections.len(), "node"))));
}
