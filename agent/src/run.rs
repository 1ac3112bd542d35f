//! The agent's life: resume, serve, and then hand over to the supervisor or say goodbye.

use std::{fs, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use coroner_link::{AGENT_PORT, AGGREGATOR_PORT, now, serve, single_thread_runtime, start_logging, termination};
use coroner_protocol::{BootId, Guard, HostPaths, Incarnation, Keepalive, NodeName, Posture, Witness};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    runtime::{Handle, Runtime},
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    agent::Agent,
    cgroups::Kubepods,
    enrol::Enroller,
    fence::FenceKeeper,
    gate::GateKeeper,
    links,
    listener::Listener,
    metrics::Exporter,
    options::{Host, Pod},
    realtime,
    state::{Routes, State, StateDir},
    supervisor::Supervisor,
    survey::{self, Survey},
    volumes::{Kernel, Resolver},
};

/// How many heartbeats a leaving witness stays for, so that each of its subjects gets a standing promise.
const LINGER: u32 = 3;
/// How long the goodbye may take. The pod's grace period is longer.
const LONGEST_GOODBYE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(host: &Host, pod: Pod) -> anyhow::Result<()> {
    let locked = realtime::lock_memory();
    let _log = start_logging();
    if let Err(error) = locked {
        tracing::warn!(%error, "the fence runs without locked memory");
    }
    let (dir, boot) = (StateDir::new(&host.state_dir), read_boot_id(&pod)?);
    let kubepods = Kubepods::containing(&host.cgroup_root, &pod.uid.as_str().into()).map_err(|error| error.to_string());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    // The supervisor starts first, since its predecessor exits as soon as the lock is asked for.
    let lock = dir.open_lock()?;
    let supervisor = kubepods.is_ok().then(|| Supervisor::start(lock.try_clone()?)).transpose()?;
    let lease = dir.load().ok().flatten().and_then(|state| state.guard.directive().get_lease());
    let send_keepalive = || supervisor.iter().for_each(|it| it.send_keepalive(Keepalive::new_resuming(lease, now())));
    while supervisor.as_ref().is_some_and(|it| !it.is_ready() && it.get_failure().is_none()) {
        send_keepalive();
        std::thread::sleep(POLL_INTERVAL / 10);
    }
    dir.acquire_lock(&lock, send_keepalive)?;
    let service = Service::start(Role::Agent(supervisor.clone()), dir.clone(), pod, boot, kubepods)?;
    let stop = runtime.block_on(async { termination() })?;
    print!("{}", dir.take_supervisor_log().unwrap_or_default());

    service.serve(runtime, async |service| {
        stop.await;
        if supervisor.is_some_and(|it| it.is_ready()) { Exit::HandOver } else { service.shut_down().await }
    })
}

pub fn read_boot_id(pod: &Pod) -> anyhow::Result<BootId> {
    let path = &pod.boot_id_file;
    Ok(fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?.trim().into())
}

pub enum Role {
    /// It has no supervisor if it cannot find the pods' cgroups, and is then never armed.
    Agent(Option<Arc<Supervisor>>),
    Supervisor,
}

pub enum Exit {
    /// Another process resumes the lease, so the fence, the gate and the watchdog are left as they are.
    HandOver,
    ShutDown,
}

/// The work of whichever process holds the lock on the state directory.
pub struct Service {
    pub agent: Arc<Agent>,
    witness: Arc<Mutex<Witness>>,
    pod: Pod,
    dir: StateDir,
}

impl Service {
    /// The fence starts before anything that may take time.
    pub fn start(
        role: Role,
        dir: StateDir,
        pod: Pod,
        boot: BootId,
        kubepods: Result<Kubepods, String>,
    ) -> io::Result<Self> {
        let (state, was_stopped) = resume(&dir, &pod, boot);
        // Only a crash of both processes leaves the lease unkept, and so counts against arming.
        let (crashed, supervisor) = match role {
            Role::Agent(supervisor) => (!was_stopped, supervisor),
            Role::Supervisor => (false, None),
        };
        let start_fence = |kubepods| FenceKeeper::start(kubepods, state.guard.directive(), supervisor);
        let fence = kubepods.clone().ok().map(start_fence).transpose()?;
        realtime::reset_priority();
        tracing::info!(node = pod.node, crashed, posture = ?state.guard.lease.posture(), "starting");

        let resolver = Resolver::new(Kernel::under(Path::new("/")), pod.uid.as_str().into(), kubepods.clone().ok());
        let gate = GateKeeper::start(&state, resolver, pod.watchdog.clone(), &dir)?;
        let agent = Arc::new(Agent::new(state, crashed, dir.clone(), fence, gate));
        agent.save();
        Survey::start(agent.clone(), pod.clone(), dir.clone(), kubepods)?;
        let witness = Arc::new(Mutex::new(Witness::new(Incarnation(rand::random()), now())));
        Ok(Self { agent, witness, pod, dir })
    }

    /// Sends and answers heartbeats until `wait_for_exit` returns. The process must then exit.
    pub fn serve(&self, runtime: Runtime, wait_for_exit: impl AsyncFnOnce(&Self) -> Exit) -> anyhow::Result<()> {
        let Self { agent, witness, pod, dir } = self;
        let _exporter = pod.metrics_port.map(|port| export_metrics(pod, port)).transpose()?;
        let reception = single_thread_runtime("reception")?;
        let exit = runtime.block_on(async {
            tokio::select! {
                never = work(agent, witness, pod, dir.clone(), reception.handle()) => never,
                exit = wait_for_exit(self) => exit,
            }
        });
        match exit {
            Exit::HandOver => {
                agent.mark_stopping();
                tracing::info!("handing over the lease");
            }
            Exit::ShutDown => self.stop_fencing(),
        }
        runtime.shutdown_background();
        Ok(())
    }

    /// Says goodbye, and returns once the node is unarmed.
    pub async fn disarm(&self) {
        self.say_goodbye(|posture| posture == Posture::Unarmed).await;
    }

    async fn say_goodbye(&self, is_done: impl Fn(Posture) -> bool) {
        tracing::info!("saying goodbye");
        self.witness.lock().leave();
        self.agent.begin_goodbye();
        sleep(LINGER * self.agent.routes().interval).await;
        while !is_done(self.agent.posture()) {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Tries to disarm, for a process that has been told to stop and has no successor. A fenced node does not wait:
    /// at the end of a shutdown its network is already down.
    pub async fn shut_down(&self) -> Exit {
        _ = timeout(LONGEST_GOODBYE, self.say_goodbye(|posture| posture != Posture::Armed)).await;
        Exit::ShutDown
    }

    /// An agent that is still armed has been vouched for, and must not leave its pods running.
    fn stop_fencing(&self) {
        let agent = &self.agent;
        agent.update(|guard, _| guard.forfeit());
        agent.fence.iter().for_each(FenceKeeper::finish);
        agent.save();
        agent.gate.finish();
        match agent.posture() {
            Posture::Unarmed => tracing::info!("stopped"),
            _ => tracing::error!("stopped with pods frozen; the next agent thaws them, or `coroner-agent thaw`"),
        }
    }
}

/// Returns the state that an earlier process left during this boot, and false if that process crashed.
fn resume(dir: &StateDir, pod: &Pod, boot: BootId) -> (State, bool) {
    let node = NodeName::from(pod.node.as_str());
    let saved = dir.load().unwrap_or_else(|error| {
        tracing::error!(%error, "the state file is unreadable; pods are left as they are until the leader answers");
        None
    });
    let mut state = saved.filter(|state| state.guard.lease.is_for(&node, &boot)).unwrap_or_else(|| State {
        guard: Guard::new(node, boot),
        routes: Routes::default(),
        host_paths: HostPaths::new(),
        stopping: true,
    });
    state.guard.lease.restart();
    // The leader may have disarmed the node while the agent was down, and then nothing need be frozen.
    if let Some(orders) = survey::read_orders(&pod.orders_file) {
        state.guard.obey(&orders, now());
    }
    if dir.thaw_request().exists() {
        state.guard.lease.break_glass();
    }
    let was_stopped = std::mem::take(&mut state.stopping);
    (state, was_stopped)
}

async fn work(agent: &Arc<Agent>, witness: &Arc<Mutex<Witness>>, pod: &Pod, dir: StateDir, reception: &Handle) -> ! {
    let service = SocketAddr::new(pod.service, AGGREGATOR_PORT);
    let mut enroller = Enroller {
        service,
        token_file: pod.token_file.clone(),
        trust_file: pod.trust_file.clone(),
        identity: dir.load_identity().unwrap_or_default(),
        dir,
    };
    let (renewed, credentials) = watch::channel(enroller.first_credentials().await);
    let listener = Arc::new(Listener { witness: witness.clone(), credentials: credentials.clone() });
    let listen = async {
        serve(
            bind(SocketAddr::new(pod.address, AGENT_PORT), "witnesses no other").await,
            listener.clone(),
            reception.clone(),
        )
        .await
    };
    tokio::select! {
        never = listen => never,
        never = listener.keep_vigil() => never,
        never = links::keep(agent.clone(), service, credentials) => never,
        never = enroller.follow(renewed) => never,
    }
}

/// Serves the metrics until the runtime is dropped.
fn export_metrics(pod: &Pod, port: u16) -> io::Result<Runtime> {
    let (address, exporter) = (SocketAddr::new(pod.address, port), Arc::new(Exporter { node: pod.node.clone() }));
    let runtime = single_thread_runtime("metrics")?;
    runtime.spawn(async move { serve(bind(address, "has no metrics").await, exporter, Handle::current()).await });
    Ok(runtime)
}

/// A port that is taken is no reason to stop keeping our own lease. A predecessor holds it for a moment as it exits.
async fn bind(address: SocketAddr, loss: &str) -> TcpListener {
    const ATTEMPTS_BEFORE_LOGGING: u64 = 10;
    let mut attempt_count = 0;
    loop {
        attempt_count += 1;
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if attempt_count == ATTEMPTS_BEFORE_LOGGING => {
                tracing::error!(%address, %error, "cannot listen, so this node {loss}");
            }
            Err(_) => {}
        }
        sleep(POLL_INTERVAL).await;
    }
}
