//! The flags that every verb takes, and the connection that they describe.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use kube::{
    Api, Client, Config,
    api::{ListParams, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{output::Output, selection::object_name};
use crate::{
    kubernetes::{self, ApiError, bounded},
    record::NodeRecord,
};

#[derive(Args, Default)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The kubeconfig to use, instead of $KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use, instead of the current one.
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of the pods that are named, instead of the context's.
    #[arg(short, long, global = true, value_name = "NAME", value_parser = object_name)]
    pub(super) namespace: Option<String>,
    /// The format of the output.
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table")]
    pub(super) output: Output,
}

pub struct Session {
    /// Its default namespace is the one that `--namespace` or the context names.
    pub client: Client,
    pub output: Output,
}

impl Session {
    pub async fn records(&self) -> anyhow::Result<Vec<NodeRecord>> {
        match bounded(Api::<NodeRecord>::all(self.client.clone()).list(&ListParams::default())).await {
            Err(error @ ApiError::Refused(_)) if error.is_gone() => bail!("Coroner is not installed in this cluster"),
            records => Ok(records.context("cannot list NodeRecords")?.items),
        }
    }
}

/// Flux takes over, and then removes, the fields of any manager whose name starts with `kubectl`.
pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("coroner-cli".into()), ..PatchParams::default() }
}

impl Globals {
    pub async fn connect(&self) -> anyhow::Result<Session> {
        let mut config = self.config().await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(Session { client: kubernetes::client(config)?, output: self.output })
    }

    /// A file or a context that was asked for must be found: no other cluster will do instead.
    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await }.await
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await,
            (None, None) => return Config::infer().await.context("cannot find a cluster; set KUBECONFIG"),
        };
        config.context("cannot use the kubeconfig")
    }
}
