# Cases for `promtool test rules`. Samples are a minute apart, and both aggregators report each gauge.
rule_files: [../deploy/chart/alerts.yaml]
tests:
  - name: a dead node gives one alert, which ends when its Node is removed
    interval: 1m
    input_series:
      - {series: 'coroner_node_phase{node="n1", phase="Dead", pod="a"}', values: 1x5 stale}
      - {series: 'coroner_node_phase{node="n1", phase="Dead", pod="b"}', values: 1x5 stale}
      - {series: 'coroner_node_phase{node="n1", phase="Removed"}', values: _x6 1x5}
      - {series: 'coroner_node_phase{node="n2", phase="Alive"}', values: 1x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: CoronerNodeDead
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Node n1 is dead."
              runbook: docs/monitoring.md#coronernodedead
      - {eval_time: 8m, alertname: CoronerNodeDead, exp_alerts: []}

  - name: a pod that is held for a moment, or only for its delay, wakes nobody
    interval: 1m
    input_series:
      - {series: 'coroner_node_pods_held{node="n1"}', values: _x3 2x5}
      - {series: 'coroner_node_pods_held{node="n2"}', values: 1 stale}
      - {series: 'coroner_node_pods_delayed{node="n1"}', values: _x3 1x5}
      - {series: 'coroner_node_pods_held{node="n3"}', values: 2x8}
      - {series: 'coroner_node_pods_delayed{node="n3"}', values: 2x8}
    alert_rule_test:
      - {eval_time: 2m, alertname: CoronerPodsHeld, exp_alerts: []}
      - eval_time: 5m
        alertname: CoronerPodsHeld
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: "Pods on dead node n1 cannot be released. `coroner explain n1` gives the remedy."
              runbook: docs/monitoring.md#coronerpodsheld

  - name: a silent rack gives one alert
    interval: 1m
    input_series:
      - {series: 'coroner_node_phase{node="n1", phase="Suspect"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n1", reason="GroupSilence", pod="a"}', values: 1x30}
      - {series: 'coroner_node_phase{node="n2", phase="Suspect"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n2", reason="GroupSilence", pod="a"}', values: 1x30}
      - {series: 'coroner_node_phase{node="n3", phase="Suspect"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n3", reason="GroupSilence", pod="a"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n1", reason="GroupSilence", pod="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: CoronerBrakeOn
        exp_alerts:
          - exp_labels: {reason: GroupSilence, severity: critical}
            exp_annotations:
              summary: "Silent nodes that the GroupSilence brake keeps from being cleared: 3."
              runbook: docs/monitoring.md#coronerbrakeon
      - {eval_time: 5m, alertname: CoronerNodeNeedsAttention, exp_alerts: []}

  - name: a hold is a brake only once the node is silent
    interval: 1m
    input_series:
      - {series: 'coroner_node_phase{node="n1", phase="Alive"}', values: 1x9 stale}
      - {series: 'coroner_node_phase{node="n1", phase="Suspect"}', values: _x10 1x9}
      - {series: 'coroner_node_reason{node="n1", reason="Held"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: CoronerBrakeOn, exp_alerts: []}
      - eval_time: 12m
        alertname: CoronerBrakeOn
        exp_alerts:
          - exp_labels: {reason: Held, severity: critical}
            exp_annotations:
              summary: "Silent nodes that the Held brake keeps from being cleared: 1."
              runbook: docs/monitoring.md#coronerbrakeon

  - name: a freeze is reported though the node could not be scraped while it lasted
    interval: 1m
    input_series:
      - {series: 'coroner_agent_fences_total{node="n1"}', values: 0x4 stale _x9 1x60}
      - {series: 'coroner_agent_fenced{node="n1"}', values: 0x4 stale _x9 0x60}
    alert_rule_test:
      - {eval_time: 4m, alertname: CoronerNodeFenced, exp_alerts: []}
      - eval_time: 16m
        alertname: CoronerNodeFenced
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Node n1 lost its lease and froze its exclusive pods."
              runbook: docs/monitoring.md#coronernodefenced
      - {eval_time: 50m, alertname: CoronerNodeFenced, exp_alerts: []}

  - name: a node that stays frozen stays reported
    interval: 1m
    input_series:
      - {series: 'coroner_agent_fences_total{node="n1"}', values: 1x60}
      - {series: 'coroner_agent_fenced{node="n1"}', values: 1x60}
    alert_rule_test:
      - eval_time: 50m
        alertname: CoronerNodeFenced
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Node n1 lost its lease and froze its exclusive pods."
              runbook: docs/monitoring.md#coronernodefenced

  - name: unprotected pods matter in enforce mode
    interval: 1m
    input_series:
      - {series: 'coroner_node_pods_unprotected{node="n1", mode="enforce"}', values: 2x30}
      - {series: 'coroner_node_phase{node="n1", phase="Alive"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CoronerNodeUnprotected, exp_alerts: []}
      - eval_time: 16m
        alertname: CoronerNodeUnprotected
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Pods that would be held if node n1 died now: 2."
              runbook: docs/monitoring.md#coronernodeunprotected

  - name: what the operator chose is no alarm
    interval: 1m
    input_series:
      - {series: 'coroner_node_pods_unprotected{node="n1", mode="observe"}', values: 2x30}
      - {series: 'coroner_node_phase{node="n1", phase="Alive"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n1", reason="NotEnforcing"}', values: 1x30}
      - {series: 'coroner_node_pods_unprotected{node="n2", mode="release"}', values: 2x30}
      - {series: 'coroner_node_phase{node="n2", phase="Alive"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n2", reason="NotEnforcing"}', values: 1x30}
      - {series: 'coroner_node_pods_unprotected{node="n3", mode="enforce"}', values: 2x30}
      - {series: 'coroner_node_phase{node="n3", phase="Alive"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n3", reason="Paused"}', values: 1x30}
      - {series: 'coroner_node_pods_unprotected{node="n4", mode="enforce"}', values: 2x30}
      - {series: 'coroner_node_phase{node="n4", phase="Alive"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n4", reason="Held"}', values: 1x30}
      - {series: 'coroner_node_phase{node="n5", phase="Alive"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n5", reason="TooFewNodes"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: CoronerNodeUnprotected, exp_alerts: []}
      - {eval_time: 20m, alertname: CoronerNodeUnarmed, exp_alerts: []}

  - name: a node that cannot be armed gives one alert, whichever reason it has
    interval: 1m
    input_series:
      - {series: 'coroner_node_pods_unprotected{node="n1", mode="enforce"}', values: 2x30}
      - {series: 'coroner_node_phase{node="n1", phase="Alive"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n1", reason="RecentCrash"}', values: 1x5 stale}
      - {series: 'coroner_node_reason{node="n1", reason="SelfTestFailed"}', values: _x6 1x30}
    alert_rule_test:
      - eval_time: 11m
        alertname: CoronerNodeUnarmed
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Node n1 is unarmed, so its exclusive pods would be held."
              runbook: docs/monitoring.md#coronernodeunarmed
      - {eval_time: 20m, alertname: CoronerNodeUnprotected, exp_alerts: []}

  - name: an agent may restart, but not stay down
    interval: 1m
    input_series:
      - {series: 'coroner_node_phase{node="n1", phase="AgentDown"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: CoronerAgentDown, exp_alerts: []}
      - eval_time: 3m
        alertname: CoronerAgentDown
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Node n1 is alive and its agent is silent."
              runbook: docs/monitoring.md#coroneragentdown

  - name: a node that is stuck on its way back needs attention
    interval: 1m
    input_series:
      - {series: 'coroner_node_phase{node="n1", phase="Returning"}', values: 1x30}
      - {series: 'coroner_node_reason{node="n1", reason="RebootNeeded"}', values: 1x30}
    alert_rule_test:
      - eval_time: 3m
        alertname: CoronerNodeNeedsAttention
        exp_alerts:
          - exp_labels: {node: n1, phase: Returning, severity: warning}
            exp_annotations:
              summary: "Node n1 is Returning. `coroner explain n1` says why."
              runbook: docs/monitoring.md#coronernodeneedsattention

  - name: a change of leader is no alarm, but followers alone are, and so is no aggregator at all
    interval: 1m
    input_series:
      - {series: 'coroner_leader{pod="a"}', values: 1 0x10 stale}
      - {series: 'coroner_leader{pod="b"}', values: 0 0 1 1 1 0x6 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: CoronerHasNoLeader, exp_alerts: []}
      - eval_time: 8m
        alertname: CoronerHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No aggregator leads, so no dead node will be cleared."
              runbook: docs/monitoring.md#coronerhasnoleader
      - eval_time: 20m
        alertname: CoronerHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No aggregator leads, so no dead node will be cleared."
              runbook: docs/monitoring.md#coronerhasnoleader

  - name: a pause is forgotten after four hours, though an aggregator restarts
    interval: 1m
    input_series:
      - {series: 'coroner_paused{pod="a"}', values: 1x100 stale}
      - {series: 'coroner_paused{pod="b"}', values: _x90 1x200}
    alert_rule_test:
      - {eval_time: 3h, alertname: CoronerPauseForgotten, exp_alerts: []}
      - eval_time: 4h1m
        alertname: CoronerPauseForgotten
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Coroner has been paused for four hours, and protects nothing."
              runbook: docs/monitoring.md#coronerpauseforgotten

  - name: a sweep that stays hindered is reported
    interval: 1m
    input_series:
      - {series: 'coroner_sweep_problems{reason="BadRules"}', values: 0x19 1x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: CoronerSweepHindered, exp_alerts: []}
      - eval_time: 36m
        alertname: CoronerSweepHindered
        exp_alerts:
          - exp_labels: {reason: BadRules, severity: warning}
            exp_annotations:
              summary: "Part of the sweep is stopped: BadRules."
              runbook: docs/monitoring.md#coronersweephindered
