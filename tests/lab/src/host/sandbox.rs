//! The box that a lab lives in, so that it cannot leave anything behind.
//!
//! This program runs itself again in new PID, mount and network namespaces, with every file on a private tmpfs.
//! However that copy ends, the kernel takes the lab's processes, mounts, links and files with it. That leaves the
//! cgroups, and any pod that cgroup v1 holds frozen, which the copy outside removes.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::cgroup::Cgroup;
use super::in_checkout;
use crate::wait::eventually;

/// The lab's files. Nodes see them at the same path.
const FILES: &str = "/run/lab";
const CGROUP_PREFIX: &str = "coroner-lab.";
const NAME_VARIABLE: &str = "CORONER_LAB";

/// Bash stays as the first process, to reap orphans.
const INIT: &str = r#"
mount -t tmpfs tmpfs /run
mkdir /run/lab
mount -t tmpfs lab /run/lab
mkdir /run/lab/tools
mount --bind "$0" /run/lab/tools
"$@"
exit"#;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&flag)).expect("these signals can be caught");
    }
    flag
});

/// Read once, because a rebuild renames the file under a running program.
static THIS_PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| env::current_exe().expect("/proc is mounted"));

pub fn file(path: impl AsRef<Path>) -> PathBuf {
    Path::new(FILES).join(path)
}

pub fn is_inside() -> bool {
    env::var_os(NAME_VARIABLE).is_some()
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// From inside: the cgroup that holds the whole lab.
pub fn cgroup() -> Result<Cgroup> {
    ensure!(is_inside(), "a lab runs only inside its sandbox");
    Ok(Cgroup::of(Pid::from_raw(1))?.parent())
}

/// Runs this program with `arguments` in a new sandbox, passing each line that it prints to `on_line`, then cleans up.
pub fn run(name: &str, arguments: &[impl AsRef<OsStr>], mut on_line: impl FnMut(&str) + Send) -> Result<()> {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    ensure!(Uid::effective().is_root(), "the lab needs root: use sudo");
    ensure!(!interrupted(), "interrupted");
    let home = Cgroup::home_for_labs()?;
    remove_abandoned(&home)?;

    let serial = STARTED.fetch_add(1, Ordering::Relaxed);
    let lab = home.child(&format!("{CGROUP_PREFIX}{}.{serial}.{name}", process::id()));
    thread::scope(|scope| {
        let outcome = start(&lab, name, arguments).and_then(|mut child| {
            let output = BufReader::new(child.stdout.take().context("the output is piped")?);
            scope.spawn(move || output.lines().map_while(Result::ok).for_each(|line| on_line(&line)));
            supervise(&lab, &mut child)
        });
        lab.destroy().and(outcome)
    })
}

fn start(lab: &Cgroup, name: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Child> {
    let first = lab.child("init");
    lab.create()?;
    first.create()?;
    let mut command = first.launcher();
    command.args(["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--mount-proc", "--net", "--kill-child"]);
    command.args(["bash", "-euc", INIT]).arg(in_checkout("target/tools")).arg(&*THIS_PROGRAM).args(arguments);
    set_environment(&mut command, name);
    // A process group of its own keeps Ctrl-C from it, so that the lab goes down in one piece.
    Ok(command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?)
}

fn supervise(lab: &Cgroup, child: &mut Child) -> Result<()> {
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the lab ended with {status}");
            return Ok(());
        }
        ensure!(!interrupted(), "interrupted");
        // The first process cannot finish exiting while a frozen pod is left.
        if init_of(lab).is_none() {
            lab.let_the_killed_die();
        }
        thread::sleep(Duration::from_millis(200));
    }
}

/// The sandbox's first process, from its start until it begins to exit.
fn init_of(lab: &Cgroup) -> Option<Pid> {
    let is_first_in_its_namespace = |process: &Pid| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    };
    lab.child("init").processes().into_iter().find(is_first_in_its_namespace)
}

/// Nothing of the caller's gets in, least of all a kubeconfig.
fn set_environment(command: &mut Command, name: &str) {
    command.env_clear().env(NAME_VARIABLE, name).env("HOME", FILES).env("KUBECONFIG", file("admin.kubeconfig"));
    command.env("PATH", format!("{FILES}/tools/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"));
}

/// A lab, as the name of its cgroup describes it.
pub struct Running {
    name: String,
    supervisor: Pid,
    cgroup: Cgroup,
}

fn labs(home: &Cgroup) -> impl Iterator<Item = Running> {
    home.child_names().into_iter().filter_map(|directory| {
        let mut parts = directory.strip_prefix(CGROUP_PREFIX)?.splitn(3, '.');
        let supervisor = Pid::from_raw(parts.next()?.parse().ok()?);
        Some(Running { name: parts.nth(1)?.into(), supervisor, cgroup: home.child(&directory) })
    })
}

/// A supervisor that was killed outright could not remove its cgroups.
fn remove_abandoned(home: &Cgroup) -> Result<()> {
    labs(home).filter(|lab| !lab.is_supervised()).try_for_each(|lab| lab.cgroup.destroy())
}

pub fn find(name: &str) -> Result<Running> {
    let home = Cgroup::home_for_labs()?;
    let found = labs(&home).find(|lab| lab.name == name && lab.is_supervised() && init_of(&lab.cgroup).is_some());
    found.with_context(|| format!("no lab called {name} is running"))
}

impl Running {
    fn is_supervised(&self) -> bool {
        Path::new("/proc").join(self.supervisor.to_string()).exists()
    }

    pub fn stop(&self) -> Result<()> {
        kill(self.supervisor, Signal::SIGTERM)?;
        eventually(|| {
            ensure!(!self.cgroup.exists(), "the lab is still up");
            Ok(())
        })
    }

    /// A command that enters the sandbox, then runs the program and arguments that are added to it.
    pub fn enter(&self) -> Result<Command> {
        let init = init_of(&self.cgroup).context("the lab has ended")?;
        let mut command = self.cgroup.child("init").launcher();
        // The working directory is entered afresh, as the caller's belongs to another mount namespace.
        command.args(["nsenter", "--pid", "--mount", "--net", "--target", &init.to_string(), "env", "--chdir"]);
        set_environment(command.arg(env::current_dir()?), &self.name);
        Ok(command)
    }
}
