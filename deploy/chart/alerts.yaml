# Both aggregators report the same gauges, so each rule takes their max.
groups:
  - name: coroner
    rules:
      - alert: CoronerNodeDead
        expr: max by (node) (coroner_node_phase{phase="Dead"}) == 1
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is dead.
          runbook: docs/monitoring.md#coronernodedead
      - alert: CoronerPodsHeld
        # A pod that only waits out its delay needs nobody.
        expr: max by (node) (coroner_node_pods_held unless coroner_node_pods_held == coroner_node_pods_delayed) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Pods on dead node {{ $labels.node }} cannot be released. `coroner explain {{ $labels.node }}` gives the remedy.
          runbook: docs/monitoring.md#coronerpodsheld
      - alert: CoronerBrakeOn
        # One alert for a whole rack. A pause or a hold brakes nothing until a node is silent.
        expr: >-
          count by (reason) (
            max by (node, reason) (coroner_node_reason{reason=~"GroupSilence|MajoritySilent|ColdStart|Paused|Held"})
            and on (node) coroner_node_phase{phase=~"Suspect|Dead"}
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Silent nodes that the {{ $labels.reason }} brake keeps from being cleared: {{ $value }}."
          runbook: docs/monitoring.md#coronerbrakeon
      - alert: CoronerNodeFenced
        # A node that is cut off cannot be scraped, so this usually fires when it is back.
        expr: max by (node) (coroner_agent_fenced == 1 or increase(coroner_agent_fences_total[30m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} lost its lease and froze its exclusive pods.
          runbook: docs/monitoring.md#coronernodefenced
      - alert: CoronerNodeUnprotected
        # Other modes, a pause and a hold are the operator's choice, and an unarmed node has an alert of its own.
        expr: >-
          max by (node) (coroner_node_pods_unprotected{mode="enforce"}) > 0
          and on (node) coroner_node_phase{phase="Alive"}
          unless on (node) coroner_node_reason{reason=~"Paused|Held|Arming|WitnessesUnreachable|RecentCrash|SelfTestFailed"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pods that would be held if node {{ $labels.node }} died now: {{ $value }}."
          runbook: docs/monitoring.md#coronernodeunprotected
      - alert: CoronerNodeUnarmed
        expr: max by (node) (coroner_node_reason{reason=~"Arming|WitnessesUnreachable|RecentCrash|SelfTestFailed"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is unarmed, so its exclusive pods would be held.
          runbook: docs/monitoring.md#coronernodeunarmed
      - alert: CoronerAgentDown
        expr: max by (node) (coroner_node_phase{phase="AgentDown"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is alive and its agent is silent.
          runbook: docs/monitoring.md#coroneragentdown
      - alert: CoronerNodeNeedsAttention
        expr: >-
          max by (node, phase) (
            coroner_node_phase{phase=~"KubeletDown|Returning"}
            or coroner_node_phase{phase="Suspect"}
              unless on (node) coroner_node_reason{reason=~"GroupSilence|MajoritySilent|ColdStart|Paused|Held"}
          ) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is {{ $labels.phase }}. `coroner explain {{ $labels.node }}` says why.
          runbook: docs/monitoring.md#coronernodeneedsattention
      - alert: CoronerHasNoLeader
        expr: absent(coroner_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No aggregator leads, so no dead node will be cleared.
          runbook: docs/monitoring.md#coronerhasnoleader
      - alert: CoronerPauseForgotten
        expr: max(coroner_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: Coroner has been paused for four hours, and protects nothing.
          runbook: docs/monitoring.md#coronerpauseforgotten
      - alert: CoronerSweepHindered
        expr: max by (reason) (coroner_sweep_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Part of the sweep is stopped: {{ $labels.reason }}."
          runbook: docs/monitoring.md#coronersweephindered
