//! `coroner sweep --once`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::Args;
use coroner_sweep::{LARGEST_FILE, Rules, RulesError};

use super::{
    Globals, Outcome, output,
    prompt::Consent,
    text::{Page, Tone, row},
};
use crate::sweep::once::{self, Once, Report};

#[derive(Args)]
pub struct Options {
    /// Sweep once, and exit. To sweep all the time, give the chart the rules.
    #[arg(long, required_unless_present = "check")]
    once: bool,
    /// The rules, in YAML. A kube-janitor rules file will do.
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,
    /// Show what would be deleted, and why.
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Only check the file. This needs no cluster.
    #[arg(long, conflicts_with_all = ["once", "dry_run", "yes"])]
    check: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Options {
    pub async fn run(self, globals: &Globals) -> anyhow::Result<Outcome> {
        let rules = load(&self.rules).with_context(|| format!("bad rules in {}", self.rules.display()))?;
        if self.check {
            let ids: Vec<_> = rules.ids().collect();
            globals.output.show(&ids, |page| _ = page.line(format!("The rules are sound: [{}]", ids.join(", "))))?;
            return Ok(Outcome::Done);
        }
        // Ignored, it would let a sweep that was meant for one namespace loose on all.
        ensure!(globals.namespace.is_none(), "--namespace does not limit a sweep; give each rule `namespaces`");
        let session = globals.connect().await?;
        let mut sweep = Once::look(session.client, rules).await?;
        sweep.report.warnings.iter().chain(&sweep.report.errors).for_each(output::warn);
        if !self.dry_run && sweep.report.objects.iter().any(|row| row.outcome == once::Outcome::Due) {
            if !self.consent.yes {
                let mut plan = Page::default();
                draw(&mut plan, &sweep.report);
                self.consent.ask(&plan, "sweep")?;
            }
            sweep.sweep().await;
        }
        let report = &sweep.report;
        session.output.show(report, |page| draw(page, report))?;
        let is_amiss = !report.errors.is_empty() || report.objects.iter().any(|row| is_setback(row.outcome));
        Ok(Outcome::amiss_if(is_amiss))
    }
}

fn load(path: &Path) -> anyhow::Result<Rules> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= LARGEST_FILE, RulesError::TooLarge);
    Ok(Rules::parse(str::from_utf8(&bytes).context("the file is not in UTF-8")?)?)
}

fn is_setback(outcome: once::Outcome) -> bool {
    !matches!(outcome, once::Outcome::Due | once::Outcome::Deleted | once::Outcome::Terminating)
}

fn draw(page: &mut Page, report: &Report) {
    let rows = report.objects.iter().map(|object| {
        let once::Row { resource, namespace, name, rule, reason, outcome, detail } = object;
        let tone = if is_setback(*outcome) { Tone::Doubtful } else { Tone::Good };
        let reason = detail.as_ref().map_or_else(|| reason.clone(), |detail| format!("{reason}; but {detail}"));
        row![
            resource,
            if namespace.is_empty() { "-" } else { namespace },
            name,
            tone.paint(format!("{outcome:?}")),
            rule,
            reason
        ]
    });
    page.table(&["RESOURCE", "NAMESPACE", "NAME", "OUTCOME", "RULE", "REASON"], rows);
    if report.objects.is_empty() {
        page.line("Nothing is due.");
    }
    if report.not_yet_due > 0 {
        page.gap().line(format!("Matched, but not yet due: {}.", report.not_yet_due));
    }
}
