//! `coroner serve` is the aggregator. The other verbs are the command line, which talks only to the API server.

mod api;
mod cli;
mod cluster;
mod config;
mod delete;
mod events;
mod gaps;
#[cfg(test)]
#[path = "../../tests/golden/mod.rs"]
mod golden;
mod kubernetes;
mod power;
mod record;
mod serve;
mod sweep;
mod words;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Confirms that a Kubernetes node is dead, then removes its pods and its Node
#[derive(Parser)]
#[command(version, after_help = cli::EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: cli::Globals,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cli(cli::Command),
    /// Run the aggregator. The chart does this.
    Serve(serve::Options),
}

fn main() -> anyhow::Result<ExitCode> {
    if let Some(outcome) = cli::complete() {
        return Ok(cli::exit_code(outcome));
    }
    let name = if cli::is_run_as("kubectl-coroner") { "kubectl coroner" } else { "coroner" };
    let Arguments { command, globals } =
        Arguments::from_arg_matches(&Arguments::command().bin_name(name).get_matches())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match command {
        Command::Serve(options) => serve::run(&options, &runtime).map(|()| ExitCode::SUCCESS),
        Command::Cli(command) => Ok(cli::exit_code(runtime.block_on(command.run(&globals)))),
    }
}
