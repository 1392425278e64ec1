# A run for whichever system with the label team=a is free. It gives way to any run of the usual priority.
apiVersion: tpusystem.dev/v1alpha1
kind: TPURun
metadata:
  name: backfill
  labels:
    project: evaluation
spec:
  systemSelector:
    matchLabels:
      team: a
  priority: -1
  preemptible: true
  command: [python, main.py]
  files:
    main.py: |
      import jax
      import tpusystem

      jax.distributed.initialize()
      tpusystem.report(devices=jax.device_count())
