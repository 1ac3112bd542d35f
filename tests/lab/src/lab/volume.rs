//! PersistentVolumes and their claims. The CSI volumes have no driver: the lab acts as the attacher, and the kubelet
//! and the controller manager do the rest.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Lab, Plan, Workload, path_of};
use crate::cluster::Node;
use crate::wait::eventually;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const NETWORK_DRIVER: &str = "disks.lab.test";
const LOCAL_DRIVER: &str = "lvm.lab.test";
const LOCAL_TOPOLOGY_KEY: &str = "topology.lvm.lab.test/node";

pub struct Volume<'a> {
    lab: &'a Lab,
    /// The name of both the PersistentVolume and its claim.
    pub name: &'static str,
}

fn build_node_affinity(key: &str, node: &Node) -> Value {
    let requirement = json!({"key": key, "operator": "In", "values": [node.name]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}})
}

impl<'a> Volume<'a> {
    pub fn network(lab: &'a Lab) -> Result<Self> {
        Self::create_network(lab, "network", "ReadWriteOnce")
    }

    pub fn create_network(lab: &'a Lab, name: &'static str, access_mode: &str) -> Result<Self> {
        Self::create(lab, name, access_mode, json!({"csi": {"driver": NETWORK_DRIVER, "volumeHandle": name}}))
    }

    /// A `local` volume at `path` on `node`.
    pub fn local(lab: &'a Lab, node: &Node, path: &Path) -> Result<Self> {
        let affinity = build_node_affinity("kubernetes.io/hostname", node);
        Self::create(lab, "local", "ReadWriteOnce", json!({"local": {"path": path}, "nodeAffinity": affinity}))
    }

    /// A CSI volume as TopoLVM provisions it: it needs no attachment, and the driver's own label ties it to `node`.
    pub fn create_local_csi(lab: &'a Lab, name: &'static str, node: &Node) -> Result<Self> {
        let drivers = "/apis/storage.k8s.io/v1/csidrivers";
        if lab.api.find::<Value>(&format!("{drivers}/{LOCAL_DRIVER}"))?.is_none() {
            lab.api.create(drivers, &json!({"metadata": {"name": LOCAL_DRIVER}, "spec": {"attachRequired": false}}))?;
        }
        lab.api.patch(&path_of(node), &json!({"metadata": {"labels": {LOCAL_TOPOLOGY_KEY: node.name}}}))?;
        let spec = json!({
            "csi": {"driver": LOCAL_DRIVER, "volumeHandle": name},
            "nodeAffinity": build_node_affinity(LOCAL_TOPOLOGY_KEY, node),
        });
        Self::create(lab, name, "ReadWriteOnce", spec)
    }

    /// A `hostPath` volume at `path`, with no node affinity.
    pub fn create_host_path(lab: &'a Lab, path: &str) -> Result<Self> {
        Self::create(lab, "host-path", "ReadWriteOnce", json!({"hostPath": {"path": path}}))
    }

    /// Creates the volume and a claim of the same name, and waits until they are bound.
    fn create(lab: &'a Lab, name: &'static str, access_mode: &str, mut spec: Value) -> Result<Self> {
        let (modes, size) = (json!([access_mode]), json!({"storage": "1Gi"}));
        let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
        (spec["accessModes"], spec["capacity"]) = (modes, size);
        for (collection, spec) in [(VOLUMES, spec), (CLAIMS, claim)] {
            lab.api.create(collection, &json!({"metadata": {"name": name}, "spec": spec}))?;
        }
        let volume = Self { lab, name };
        volume.wait_for_phase(CLAIMS, "Bound")?;
        Ok(volume)
    }

    fn wait_for_phase(&self, collection: &str, expected: &str) -> Result<()> {
        let path = format!("{collection}/{}", self.name);
        eventually(|| {
            let phase = self.lab.api.get::<Value>(&path)?["status"]["phase"].take();
            ensure!(phase == expected, "the phase of {path} is {phase}, expected {expected}");
            Ok(())
        })
    }

    /// Deletes the claim, and waits until the volume is `Released`.
    pub fn delete_claim(&self) -> Result<()> {
        self.lab.api.delete(&format!("{CLAIMS}/{}", self.name))?;
        self.wait_for_phase(VOLUMES, "Released")
    }

    /// Binds a pod that claims the volume, attaches it, and waits until the kubelet reports it in use.
    pub fn mount(&self, plan: Plan<'a>) -> Result<Workload<'a>> {
        let workload = self.lab.bind(plan.claiming(self.name))?;
        let attachment = eventually(|| self.attachment(workload.node)?.context("nothing asks to attach the volume"))?;
        self.lab.api.patch(&format!("{attachment}/status"), &json!({"status": {"attached": true}}))?;
        let unique_name = format!("kubernetes.io/csi/{NETWORK_DRIVER}^{}", self.name);
        eventually(|| {
            let in_use = self.lab.object(workload.node)?.status.volumes_in_use;
            ensure!(in_use.contains(&unique_name), "{unique_name} is not in volumesInUse: {in_use:?}");
            Ok(())
        })?;
        Ok(workload)
    }

    /// The path of the volume's VolumeAttachment to `node`.
    pub fn attachment(&self, node: &Node) -> Result<Option<String>> {
        let attachments: Vec<Value> = self.lab.api.list(ATTACHMENTS)?;
        let found = attachments.iter().find(|attachment| {
            let spec = &attachment["spec"];
            spec["nodeName"] == node.name.as_str() && spec["source"]["persistentVolumeName"] == self.name
        });
        Ok(found.and_then(|it| it["metadata"]["name"].as_str()).map(|name| format!("{ATTACHMENTS}/{name}")))
    }

    pub fn check_detached(&self, node: &Node) -> Result<()> {
        ensure!(self.attachment(node)?.is_none(), "volume {} is still attached to {}", self.name, node.name);
        Ok(())
    }
}
