//! The lab's command line.
//!
//! A verb that needs a cluster runs twice: outside, where it makes or enters a sandbox, and again inside.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use clap::{Parser, Subcommand};
use coroner_lab::cluster::{Cluster, Spec};
use coroner_lab::host::sandbox;
use coroner_lab::lab::diagnosis;
use coroner_lab::manual::Action;
use coroner_lab::{bench, demo, scenarios};

/// A real Kubernetes cluster on this machine, to try Coroner on. Needs root.
#[derive(Parser)]
struct Arguments {
    /// Which lab, when several are up.
    #[arg(long, default_value = "manual")]
    name: String,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Watch a node lose its power, then its cable.
    Demo,
    /// Run the scenarios. Takes the arguments of a test binary, such as a filter.
    Test(libtest_mimic::Arguments),
    /// Measure failover, cost and latency.
    Bench(bench::Options),
    /// Start a cluster, and keep it until Ctrl-C or `down`.
    Up(Spec),
    /// Take a cluster down.
    Down,
    /// Run a command, such as kubectl or helm, beside the control plane.
    Exec {
        /// Run it on this node instead.
        #[arg(long)]
        node: Option<String>,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    #[command(flatten)]
    Act(Action),
    #[command(hide = true)]
    Scenario { name: String },
    #[command(hide = true)]
    Measure { measurement: String },
}

fn main() -> ExitCode {
    let Arguments { name, verb } = Arguments::parse();
    let outcome = if sandbox::is_inside() { inside(verb) } else { outside(&name, verb) };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn outside(name: &str, verb: Verb) -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let again_inside = |name| sandbox::run(name, &arguments, |line| println!("{line}"));
    match verb {
        Verb::Demo => again_inside("demo"),
        Verb::Test(selection) => scenarios::run(selection).exit(),
        Verb::Bench(options) => bench::run(&options),
        Verb::Up(_) => {
            ensure!(sandbox::find(name).is_err(), "a lab called {name} is already up");
            again_inside(name).or_else(|error| if sandbox::interrupted() { Ok(()) } else { Err(error) })
        }
        Verb::Down => sandbox::find(name)?.stop(),
        Verb::Exec { .. } | Verb::Act(_) => {
            replace_with(sandbox::find(name)?.enter()?.arg(env::current_exe()?).args(&arguments))
        }
        Verb::Scenario { .. } | Verb::Measure { .. } => bail!("this verb is for use inside a sandbox"),
    }
}

fn inside(verb: Verb) -> Result<()> {
    let diagnosed = |outcome: Result<()>| outcome.inspect_err(|_| eprintln!("{}", diagnosis()));
    match verb {
        Verb::Demo => diagnosed(demo::perform()),
        Verb::Measure { measurement } => diagnosed(bench::perform(&measurement)),
        Verb::Scenario { name } => std::process::exit((!scenarios::perform(&name)).into()),
        Verb::Up(spec) => {
            let names: Vec<_> = Cluster::start(spec)?.nodes.into_iter().map(|node| node.name).collect();
            println!("Ready: {}", names.join(" "));
            loop {
                thread::park();
            }
        }
        Verb::Exec { node: None, command } => replace_with(Command::new("env").args(command)),
        Verb::Exec { node: Some(node), command } => {
            replace_with(Cluster::attach()?.node(&node)?.enter()?.args(command))
        }
        Verb::Act(action) => action.perform(&Cluster::attach()?),
        Verb::Test(_) | Verb::Bench(_) | Verb::Down => bail!("this verb is for use outside a sandbox"),
    }
}

/// Returns only if the command cannot be started.
fn replace_with(command: &mut Command) -> Result<()> {
    Err(command.exec().into())
}
