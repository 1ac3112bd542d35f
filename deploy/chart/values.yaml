# No image is published: build one with `make image` and push it.
image:
  repository: coroner
  tag: dev
  pullPolicy: IfNotPresent
  pullSecrets: []

config:
  # enforce: arm the agents and clear dead nodes. release: clear, but never freeze. observe: only report.
  mode: enforce
  # Other modes for some nodes, such as [{nodeSelector: {pool: new}, mode: observe}]. The first match applies.
  modes: []
  heartbeat: 1s
  # At least four heartbeats. Shorter fails over sooner, and freezes pods over briefer network faults.
  lease: 5s
  # The wait when more than two nodes fall silent together. It should outlast a switch's reboot.
  groupDelay: 5m
  # How long a node that never had an agent must be NotReady.
  agentlessAfter: 5m
  # The cap on the coroner.dev/release-after annotation.
  maxReleaseAfter: 1h
  # How long a node must be silent before its bare pods, its Jobs' pods and the pods that no other node can run are
  # released. Shorter destroys them in briefer outages. It accepts `never`.
  nodeBoundReleaseAfter: 5m
  # From the verdict to the deletion of the Node. Both accept `never`.
  deleteNodeAfter: 1h
  deleteCordonedNodeAfter: 24h
  # Only Nodes with these labels get an agent and are judged.
  nodeSelector: {}
  # The Node label that names a rack or zone.
  topologyKey: topology.kubernetes.io/zone
  # Switching a dead machine off when nothing else proves that its pods have stopped. See docs/power.md.
  power:
    # By Node name, such as {n1: {redfish: {url: "https://10.0.9.1", secret: bmc, ca: {configMap: bmc-ca}}}}.
    nodes: {}
    # For one attempt, from connecting until the new state is read back.
    timeout: 1m
    # Switch a machine that Coroner switched off on again, once its pods and volumes have left it.
    powerOn: false

agent:
  # Where the host mounts its cgroups.
  cgroupRoot: /sys/fs/cgroup
  # The kubelet's podLogsDir.
  podLogsDir: /var/log/pods
  # Where each node serves its agent's metrics, without TLS or a token. 0 serves none.
  metricsPort: 9742
  # Resets a cut-off node that has volumes which no gate covers, such as Fibre Channel. Read docs/storage.md first.
  watchdog:
    # Such as /dev/watchdog0. Empty uses none.
    device: ""
    # Whole seconds, from 5s to 10m. It should outlast a switch's reboot; a failover waits four times as long.
    timeout: 30s
  priorityClassName: system-node-critical
  # The CPU request is its weight on a busy node. Set no limit: throttling delays heartbeats and the fence.
  resources:
    requests: {cpu: 50m, memory: 16Mi}

aggregator:
  # An image of your own that adds fence agents. Empty means the one above.
  image: ""
  replicas: 2
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    # If both replicas' nodes die, only Kubernetes can replace them, and by default it waits five minutes.
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
  # Enough for 500 nodes with 15,000 pods. For more, see docs/performance.md.
  resources:
    requests: {cpu: 100m, memory: 64Mi}

sweep:
  # The text of a rules file: --set-file sweep.rules=deploy/sweep/evicted-pods.yaml. With none, nothing is swept.
  rules: ""

monitoring:
  # These three need the Prometheus Operator's CRDs. Choose one of the two monitors.
  podMonitor: false
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # For all of the above.
  labels: {}

# Admits traffic to the aggregators' two ports alone. Each list holds NetworkPolicy peers; an empty one admits anyone.
networkPolicy:
  enabled: false
  # Port 8443. Agents are on the host's network, so list the nodes' addresses: [{ipBlock: {cidr: 10.0.0.0/16}}].
  agentsFrom: []
  # Port 8080: Prometheus, and the API servers, through which the command line asks.
  httpFrom: []
