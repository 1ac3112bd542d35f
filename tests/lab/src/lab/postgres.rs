//! A real PostgreSQL server: a StatefulSet on a `local` volume, behind a Service.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Kind, Lab, Volume, Workload};
use crate::cluster::Node;
use crate::host::command::Run;
use crate::host::in_checkout;
use crate::wait::eventually;

const INSTALLATION: &str = "/run/lab/tools/postgres";
/// The image has no shell, libraries or user database, so the pod mounts the node's.
const SYSTEM_PATHS: [&str; 5] = ["/usr", "/bin", "/lib", "/lib64", "/etc/passwd"];
/// `$0` is the installation prefix.
const ENTRYPOINT: &str = r#"
    [ -e /disk/PG_VERSION ] || "$0/bin/initdb" --username=postgres --no-locale --no-sync /disk
    echo 'host all all all trust' >/disk/pg_hba.conf
    exec "$0/bin/postgres" -D /disk '--listen_addresses=*' --unix_socket_directories= --shared_buffers=8MB"#;
const PORT: u16 = 5432;
/// The ID of `nobody`. PostgreSQL does not run as root.
const USER_ID: u32 = 65534;

pub struct Postgres<'a> {
    pub workload: Workload<'a>,
    service_address: String,
}

impl<'a> Postgres<'a> {
    /// Starts a server on `node`, and waits until its pod is Ready.
    pub fn start(lab: &'a Lab, node: &'a Node) -> Result<Self> {
        let data_directory = node.file("postgres");
        fs::create_dir(&data_directory)?;
        chown(&data_directory, Some(USER_ID), Some(USER_ID))?;
        let volume = Volume::local(lab, node, &data_directory)?;

        // conda-forge's build finds its files only under the prefix at which it was installed.
        let prefix = in_checkout("target/tools/postgres").canonicalize().context("run `make tools`")?;
        let prefix = prefix.to_str().context("the checkout's path is not UTF-8")?;
        let mut plan = Kind::StatefulSet
            .on(node)
            .claiming(volume.name)
            .with("securityContext", json!({"runAsUser": USER_ID, "runAsGroup": USER_ID}))
            .with_read_only_host_path(INSTALLATION, prefix)
            .with_container_field("command", json!(["/bin/sh", "-euc", ENTRYPOINT]))
            .with_container_field("readinessProbe", json!({"tcpSocket": {"port": PORT}, "periodSeconds": 2}))
            .running(&[prefix]);
        for path in SYSTEM_PATHS.into_iter().filter(|path| Path::new(path).exists()) {
            plan = plan.with_read_only_host_path(path, path);
        }
        let workload = lab.bind(plan)?;
        let spec = json!({"selector": {"workload": workload.name}, "ports": [{"port": PORT}]});
        let service = json!({"metadata": {"name": "postgres"}, "spec": spec});
        let service = lab.api.create("/api/v1/namespaces/default/services", &service)?;
        let service_address = service["spec"]["clusterIP"].as_str().context("the Service has no clusterIP")?.into();
        eventually(|| workload.check_ready())?;
        Ok(Self { workload, service_address })
    }

    /// Runs `sql` on a new connection from `client` to the Service, and returns the rows without headers.
    pub fn run_query(&self, client: &Node, sql: &str) -> Result<String> {
        let connection = format!("host={} user=postgres connect_timeout=2 sslmode=disable", self.service_address);
        let mut psql = client.enter()?;
        psql.args(["timeout", "5", &format!("{INSTALLATION}/bin/psql"), &connection]);
        Ok(psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", sql]).run()?.trim().into())
    }
}
