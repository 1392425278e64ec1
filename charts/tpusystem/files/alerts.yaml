# Prometheus rules. `max by` drops the operator's pod, so that a failover does not restart an alert's clock.
groups:
  - name: tpusystem
    rules:
      - alert: TPUSystemOperatorDown
        expr: absent(tpusystem_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the operator leads. Programs go on, but nothing starts or recovers.
      - alert: TPUSystemFailed
        expr: max by (namespace, system) (tpusystem_system_info{phase="Failed"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.system }} has failed, and will not try again by itself."
      - alert: TPUSystemNotReady
        expr: max by (namespace, system) (tpusystem_system_info{phase=~"Initializing|Recovering"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.system }} has had nodes for 30 minutes and is not Ready."
      - alert: TPUSystemPending
        expr: max by (namespace, system) (tpusystem_system_info{phase="Pending"})
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.system }} has waited two hours to be placed."
      - alert: TPUSystemChipsIdle
        expr: max by (namespace, system) (tpusystem_chips_idle) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.system }} has held {{ $value }} chips for two hours with no run."
      - alert: TPUSystemWrongAnswer
        # From the counter: a system may recover between two scrapes of tpusystem_check_passed.
        expr: sum(increase(tpusystem_failures_total{reason="CheckFailed"}[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A device gave a wrong answer. The event CheckFailed names its node.
      - alert: TPUSystemStraggler
        expr: max by (namespace, system, check) (tpusystem_check_stragglers) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.system }} has hosts that are slow in the {{ $labels.check }} check."
      - alert: TPUSystemRunHung
        # Without the reason, which may change while the run stays hung.
        expr: max by (namespace, system, run) (tpusystem_run_diagnosis{reason=~"HostStuck|AllWaiting|ProgramsDiverged|HostLeft"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The run {{ $labels.namespace }}/{{ $labels.run }} has hung for 15 minutes, and holds {{ $labels.system }}."
      - alert: TPUSystemRunFailed
        expr: max by (namespace, run, reason) (tpusystem_run_failed)
        labels: {severity: warning}
        annotations:
          summary: "The run {{ $labels.namespace }}/{{ $labels.run }} has failed with {{ $labels.reason }}."
      - alert: TPUSystemFailuresRepeat
        expr: sum by (reason) (increase(tpusystem_failures_total{reason!~"Preempted|Maintenance"}[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Systems failed more than five times in an hour with {{ $labels.reason }}.
