//! The operator's commands. They read and write through the API server, so Kubernetes decides who may run them.

mod brake;
mod completion;
mod explain;
mod installation;
mod output;
mod page;
mod pause;
mod phrases;
mod picture;
mod preflight;
mod prompt;
mod report;
mod request;
mod roll_call;
mod selection;
mod session;
mod status;
mod sweep;
mod text;
mod uninstall;
mod watch;

use std::process::ExitCode;

use clap::Subcommand;

pub use self::{
    completion::{complete, is_run_as},
    session::Globals,
};
use self::{request::Request, text::Tone};
use crate::words;

pub const EXIT_CODES: &str =
    "Exit codes: 0 done; 1 failed or refused; 2 wrong usage; 3 ran, and found something amiss.";

#[derive(Subcommand)]
pub enum Command {
    /// Show each node's phase, signals and protection, worst first.
    Status(status::Options),
    /// Say why a node or a pod is as it is, what happens next, and what would unblock it.
    Explain(explain::Options),
    /// Check that each node is fit to be armed, and say how to fix what is not.
    Preflight(preflight::Options),
    /// Serve the status page on this machine, and print its address.
    Page(page::Options),
    /// Show past incidents, what observe mode would have done, and the lease that the heartbeats suggest.
    Report(report::Options),
    /// Disarm some nodes and leave them alone, as for maintenance.
    Hold(brake::HoldOptions),
    /// Disarm every agent and stop all clearing.
    Pause(brake::PauseOptions),
    /// End a pause, or the holds on some nodes.
    Resume(brake::ResumeOptions),
    /// Say that silent machines are off, so that their exclusive pods are released.
    ConfirmDead(request::Options),
    /// Delete the Node of a dead machine now, even if it is of a kind that is kept.
    Retire(request::Options),
    /// Delete what a rules file says is left behind: finished pods, expired objects and orphans.
    Sweep(sweep::Options),
    /// Print the script that completes this program's arguments in a shell.
    Completion(completion::Options),
    /// Stop Coroner so that deleting it strands nothing. `helm uninstall` does this by itself.
    PrepareUninstall(uninstall::Options),
}

/// How a verb ended that did not fail.
#[derive(Clone, Copy)]
pub enum Outcome {
    Done,
    /// It ran, and found something that needs an operator.
    Amiss,
}

impl Outcome {
    fn amiss_if(condition: bool) -> Self {
        if condition { Self::Amiss } else { Self::Done }
    }
}

impl Command {
    pub async fn run(self, globals: &Globals) -> anyhow::Result<Outcome> {
        let session = async || globals.connect().await;
        match self {
            Self::Page(options) => options.run(&session().await?).await,
            Self::Status(options) => options.run(&session().await?).await,
            Self::Explain(options) => options.run(&session().await?).await,
            Self::Preflight(options) => options.run(&session().await?).await,
            Self::Report(options) => options.run(&session().await?).await,
            Self::Hold(options) => options.run(&session().await?).await,
            Self::Pause(options) => options.run(&session().await?).await,
            Self::Resume(options) => options.run(&session().await?).await,
            Self::ConfirmDead(options) => Request::ConfirmDead.make(&session().await?, options).await,
            Self::Retire(options) => Request::Retire.make(&session().await?, options).await,
            Self::Sweep(options) => options.run(globals).await,
            Self::Completion(options) => options.run(),
            Self::PrepareUninstall(options) => options.run(&session().await?).await,
        }
    }
}

pub fn exit_code(outcome: anyhow::Result<Outcome>) -> ExitCode {
    match outcome {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Amiss) => ExitCode::from(3),
        Err(error) => {
            output::note(Tone::Bad.paint("Error: ") + words::causes(&error));
            ExitCode::FAILURE
        }
    }
}
