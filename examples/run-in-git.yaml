# A run to keep in Git. It has no ttlSecondsAfterFinished: once deleted, it would be created and run again.
# A run cannot be edited, so give each version a new name.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: pipeline
spec:
  accelerator: v5e
  topology: 2x4
  idleShutdownSeconds: 60
---
apiVersion: tpusystem.dev/v1alpha1
kind: TPURun
metadata:
  name: count-devices-1
spec:
  system: pipeline
  command: [python, main.py]
  timeoutSeconds: 600
  files:
    main.py: |
      import jax

      jax.distributed.initialize()
      print(f"process {jax.process_index()} sees {jax.device_count()} devices")
