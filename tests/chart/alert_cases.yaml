rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'tpusystem_leader{pod="a"}', values: 1x9 stale}
      - {series: 'tpusystem_leader{pod="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: TPUSystemOperatorDown, eval_time: 14m}
      - alertname: TPUSystemOperatorDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the operator leads. Programs go on, but nothing starts or recovers.

  - name: the clock runs on through a failover and a change of phase
    interval: 1m
    input_series:
      - series: tpusystem_system_info{pod="a", namespace="ml", system="big", phase="Initializing"}
        values: 1x19 stale
      - series: tpusystem_system_info{pod="b", namespace="ml", system="big", phase="Recovering"}
        values: _x20 1x20
      - series: tpusystem_system_info{pod="b", namespace="ml", system="fine", phase="Ready"}
        values: 1x40
    alert_rule_test:
      - {alertname: TPUSystemNotReady, eval_time: 29m}
      - alertname: TPUSystemNotReady
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, system: big}
            exp_annotations: {summary: ml/big has had nodes for 30 minutes and is not Ready.}

  - name: failed and pending systems
    interval: 1m
    input_series:
      - {series: 'tpusystem_system_info{namespace="ml", system="bad", phase="Failed"}', values: 1x130}
      - {series: 'tpusystem_system_info{namespace="ml", system="late", phase="Pending"}', values: 1x130}
    alert_rule_test:
      - alertname: TPUSystemFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, system: bad}
            exp_annotations: {summary: "ml/bad has failed, and will not try again by itself."}
      - {alertname: TPUSystemPending, eval_time: 119m}
      - alertname: TPUSystemPending
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info, namespace: ml, system: late}
            exp_annotations: {summary: ml/late has waited two hours to be placed.}

  - name: one short run keeps a system from counting as idle
    interval: 1m
    input_series:
      - {series: 'tpusystem_chips_idle{namespace="ml", system="forgotten"}', values: 16x130}
      - {series: 'tpusystem_chips_idle{namespace="ml", system="used"}', values: 16x60 0 16x70}
    alert_rule_test:
      - alertname: TPUSystemChipsIdle
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info, namespace: ml, system: forgotten}
            exp_annotations: {summary: ml/forgotten has held 16 chips for two hours with no run.}

  - name: one wrong answer is enough, and preemptions are no fault
    interval: 1m
    input_series:
      - {series: 'tpusystem_failures_total{reason="CheckFailed"}', values: 0x10 1x50}
      - {series: 'tpusystem_failures_total{reason="Preempted"}', values: 0+1x60}
      - {series: 'tpusystem_failures_total{reason="DeviceBusy"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: TPUSystemWrongAnswer, eval_time: 9m}
      - alertname: TPUSystemWrongAnswer
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A device gave a wrong answer. The event CheckFailed names its node.}
      - alertname: TPUSystemFailuresRepeat
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, reason: DeviceBusy}
            exp_annotations: {summary: Systems failed more than five times in an hour with DeviceBusy.}

  - name: a straggler counts only if it stays one
    interval: 1m
    input_series:
      - {series: 'tpusystem_check_stragglers{namespace="ml", system="a", check="Matmul"}', values: 1x40}
      - {series: 'tpusystem_check_stragglers{namespace="ml", system="b", check="Matmul"}', values: 1x10 0x30}
    alert_rule_test:
      - alertname: TPUSystemStraggler
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, system: a, check: Matmul}
            exp_annotations: {summary: ml/a has hosts that are slow in the Matmul check.}

  - name: a run counts as hung under any reason but a slow host, and only if it stays so
    interval: 1m
    input_series:
      - series: tpusystem_run_diagnosis{pod="a", namespace="ml", system="a", run="hung", reason="AllWaiting"}
        values: 1x7 stale
      - series: tpusystem_run_diagnosis{pod="b", namespace="ml", system="a", run="hung", reason="HostStuck"}
        values: _x8 1x20
      - series: tpusystem_run_diagnosis{namespace="ml", system="b", run="paused", reason="HostStuck"}
        values: 1x9 stale _ 1x10
      - series: tpusystem_run_diagnosis{namespace="ml", system="c", run="slow", reason="SlowHost"}
        values: 1x30
    alert_rule_test:
      - {alertname: TPUSystemRunHung, eval_time: 14m}
      - alertname: TPUSystemRunHung
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, system: a, run: hung}
            exp_annotations: {summary: "The run ml/hung has hung for 15 minutes, and holds a."}

  - name: a failed run is named for as long as the operator lists it, whichever replica leads
    interval: 1m
    input_series:
      - series: tpusystem_run_failed{pod="a", namespace="ml", run="train", reason="OutOfMemory"}
        values: _x2 1x5 stale
    alert_rule_test:
      - {alertname: TPUSystemRunFailed, eval_time: 1m}
      - alertname: TPUSystemRunFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, run: train, reason: OutOfMemory}
            exp_annotations: {summary: The run ml/train has failed with OutOfMemory.}
      - {alertname: TPUSystemRunFailed, eval_time: 10m}
