# MaxText, unmodified, from an image that you built from its repository. The module and the path of base.yml
# differ between its versions. The service account needs roles/storage.objectUser on the bucket.
# The namespace needs storage for the checkpoints: see `kubectl tpu storage create`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainer
---
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: maxtext
spec:
  accelerator: v6e
  topology: 4x4
  image: registry.example.com/maxtext:stable
  idleShutdownSeconds: 600
  localCheckpoints:
    size: 32Gi
    path: /local
  template:
    spec:
      serviceAccountName: trainer
---
apiVersion: tpusystem.dev/v1alpha1
kind: TPURun
metadata:
  name: maxtext-1
spec:
  system: maxtext
  # After a failure, the next attempt finds its packages imported.
  start: Primed
  command:
    - python3
    - -m
    - maxtext.trainers.pre_train.train
    - src/maxtext/configs/base.yml
    # A later attempt finds the checkpoints under the same name.
    - run_name=maxtext-1
    - base_output_directory=gs://my-bucket/maxtext
    - dataset_type=synthetic
    - steps=1000
    # It saves to memory, and tpusystem backs that up to the namespace's storage.
    - enable_multi_tier_checkpointing=true
    - local_checkpoint_directory=/local
    - local_checkpoint_period=20
    - multi_tier_checkpointing_backup_interval_minutes=10
    # Without this, MaxText does not save on SIGTERM, and the steps since the last checkpoint are lost.
    - enable_autocheckpoint=true
  maxRestarts: 2
  stallTimeoutSeconds: 1800
  # The time that MaxText gets to save after SIGTERM.
  gracePeriodSeconds: 120
