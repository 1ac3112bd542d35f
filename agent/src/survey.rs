//! Looking at the host once a second, on a thread of its own so that a stuck disk stalls no heartbeat.

use std::{collections::BTreeSet, fs, io, path::Path, sync::Arc, thread, time::Duration};

use coroner_protocol::{AGGREGATOR_POD_PREFIX, Health, Orders, PodUid};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, System};

use crate::{
    agent::{Agent, Findings},
    cgroups::Kubepods,
    fence::FenceKeeper,
    options::Pod,
    self_test,
    state::StateDir,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Health is read, and a failed self-test repeated, on one survey in so many.
const SLOW_SURVEY: u64 = 30;
/// A pod that had processes is looked into on one survey in so many. To do it each time is most of a full node's cost.
const SURVEYS_PER_RECHECK: u64 = 10;

pub struct Survey {
    agent: Arc<Agent>,
    pod: Pod,
    dir: StateDir,
    /// Or why the pods' cgroups cannot be found.
    kubepods: Result<Kubepods, String>,
    self_test: Result<(), String>,
    health: Health,
    obeyed: Option<Orders>,
    inventory: BTreeSet<PodUid>,
}

impl Survey {
    /// Makes the first survey before it returns, so that the first heartbeat is complete.
    pub fn start(agent: Arc<Agent>, pod: Pod, dir: StateDir, kubepods: Result<Kubepods, String>) -> io::Result<()> {
        let mut survey = Self {
            // The test needs the pod's cgroup. A supervisor stays armed only if its agent was, and so had passed.
            self_test: if pod.supervise { Ok(()) } else { Err(String::new()) },
            agent,
            pod,
            dir,
            kubepods,
            health: Health::default(),
            obeyed: None,
            inventory: BTreeSet::new(),
        };
        survey.run(0);
        thread::Builder::new().name("survey".into()).spawn(move || {
            for round in 1..=u64::MAX {
                thread::sleep(INTERVAL);
                survey.run(round);
            }
        })?;
        Ok(())
    }

    fn run(&mut self, round: u64) {
        if self.dir.thaw_request().exists() {
            tracing::warn!("an operator broke the glass");
            self.agent.update(|guard, _| guard.lease.break_glass());
            self.agent.save();
            _ = fs::remove_file(self.dir.thaw_request());
        }
        // The annotation is never removed, and obeying it again would condemn pods that are long gone.
        let orders = read_orders(&self.pod.orders_file).filter(|orders| self.obeyed.as_ref() != Some(orders));
        // The leader's own answer is preferred, since it checks the current inventory for deleted pods.
        if let Some(orders) = orders.filter(|_| !self.agent.awaits_thaw_by_leader()) {
            self.agent.update(|guard, now| guard.obey(&orders, now));
            self.obeyed = Some(orders);
        }
        if let Some(fence) = &self.agent.fence {
            fence.set_our_pods(our_pods(&self.pod));
        }
        if round.is_multiple_of(SLOW_SURVEY) {
            self.health = health().unwrap_or_default();
            self.test_fence();
        }
        let (cgroups, inventory) = self.take_inventory(round).unzip();
        self.inventory = inventory.clone().unwrap_or_default();
        let fence_failure = self.self_test.clone().err().or_else(|| self.agent.fence.as_ref()?.failure());
        self.agent.set_findings(Findings { inventory, cgroups, fence_failure, health: self.health.clone() });
    }

    /// The pods that have cgroups, and those of them that have processes or lately had.
    fn take_inventory(&self, round: u64) -> Option<(BTreeSet<PodUid>, BTreeSet<PodUid>)> {
        // A node's return waits for its released pods to leave the inventory.
        let is_awaited = self.agent.fence.as_ref().is_some_and(FenceKeeper::has_condemned);
        let is_due = is_awaited || round.is_multiple_of(SURVEYS_PER_RECHECK);
        let (mut all, mut populated) = (BTreeSet::new(), BTreeSet::new());
        for (uid, cgroup) in self.kubepods.as_ref().ok()?.pods().ok()? {
            if (!is_due && self.inventory.contains(&uid)) || cgroup.is_populated().ok()? {
                populated.insert(uid.clone());
            }
            all.insert(uid);
        }
        Some((all, populated))
    }

    fn test_fence(&mut self) {
        if self.self_test.is_err() {
            let own_pod = self.pod.uid.as_str().into();
            let test = |kubepods| self_test::run(&kubepods, &own_pod).map_err(|error| error.to_string());
            self.self_test = self.kubepods.clone().and_then(test);
            match &self.self_test {
                Ok(()) => tracing::info!("the fence passed its self-test"),
                Err(error) => tracing::error!(error, "the fence failed its self-test, so this node stays unarmed"),
            }
        }
    }
}

/// The orders in the pod's annotation. The file is empty while there is none.
pub fn read_orders(file: &Path) -> Option<Orders> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// The kubelet names a pod's log directory `NAMESPACE_NAME_UID` before it starts the pod.
fn our_pods(pod: &Pod) -> BTreeSet<PodUid> {
    let prefix = format!("{}_{AGGREGATOR_POD_PREFIX}", pod.namespace);
    let names =
        fs::read_dir(&pod.pod_logs).into_iter().flatten().filter_map(|it| it.ok()?.file_name().into_string().ok());
    let aggregators = names.filter_map(|name| Some(name.strip_prefix(&prefix)?.rsplit_once('_')?.1.into()));
    aggregators.chain([pod.uid.as_str().into()]).collect()
}

fn health() -> Result<Health, sysinfo::Error> {
    const MIB: u64 = 1024 * 1024;
    let mut system = System::new()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    Ok(Health {
        load_percent: (100.0 * System::load_average()?.one / system.cpus().len().max(1) as f64) as u32,
        memory_total_mib: system.total_memory() / MIB,
        memory_available_mib: system.available_memory() / MIB,
    })
}
