//! Running other programs.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end and returns the standard output. A failure carries both outputs.
    fn run(&mut self) -> Result<String>;

    /// Runs a command that must fail, and returns what it said.
    fn refusal(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        let (succeeded, stdout, stderr) = finish(self)?;
        ensure!(succeeded, "{self:?} failed: {stdout}{stderr}");
        Ok(stdout)
    }

    fn refusal(&mut self) -> Result<String> {
        let (succeeded, stdout, stderr) = finish(self)?;
        ensure!(!succeeded, "{self:?} should have failed: {stdout}{stderr}");
        Ok(stdout + &stderr)
    }
}

fn finish(command: &mut Command) -> Result<(bool, String, String)> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {command:?}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok((output.status.success(), text(&output.stdout), text(&output.stderr)))
}

/// A shell script that stops at its first error.
pub fn script(text: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.args(["-euc", text]);
    bash
}
