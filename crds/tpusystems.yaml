# Generated from lib/tpusystem/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpusystems.tpusystem.dev
  labels:
    app.kubernetes.io/version: 0.2.0
spec:
  group: tpusystem.dev
  scope: Namespaced
  names:
    kind: TPUSystem
    plural: tpusystems
    singular: tpusystem
    shortNames:
    - tpus
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Accelerator
      type: string
      jsonPath: .spec.accelerator
      priority: 0
    - name: Topology
      type: string
      jsonPath: .status.shape.topology
      priority: 0
    - name: Hosts
      type: string
      jsonPath: .status.hostsReady
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Run
      type: string
      jsonPath: .status.activeRun.name
      priority: 1
    - name: Epoch
      type: integer
      jsonPath: .status.epoch
      priority: 1
    - name: Simulated
      type: boolean
      jsonPath: .status.simulated
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: One or more TPU slices that are started and checked together, and run one JAX program at a
          time.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              accelerator:
                type: string
                maxLength: 64
                x-kubernetes-validations:
                - rule: self.matches('(?i)^ *((tpu-)?(v4|v5e|v5litepod|v5p|v6e|trillium|tpu7x|ironwood)(-[1-9][0-9]{0,5}(x[1-9][0-9]{0,5}){0,2})?|tpu-v4-podslice|tpu-v5-lite-podslice|tpu-v5p-slice|tpu-v6e-slice|tpu7x|ct4p-hightpu-4t|ct5lp-hightpu-1t|ct5lp-hightpu-4t|ct5lp-hightpu-8t|ct5p-hightpu-4t|ct6e-standard-1t|ct6e-standard-4t|ct6e-standard-8t|tpu7x-standard-1t|tpu7x-standard-4t)
                    *$')
                  messageExpression: '"The accelerator ''" + self + "'' is unknown. Use v4, v5e, v5p, v6e or tpu7x,
                    GKE''s label value or machine type, or a size such as v5litepod-16."'
                description: 'The TPU generation: `v4`, `v5e`, `v5p`, `v6e` or `tpu7x`. You can also give GKE''s
                  label value, a machine type, or a name with a size such as `v5litepod-16`, `tpu-v6e-16` or `tpu7x-4x4x4`.'
              topology:
                type: string
                maxLength: 32
                x-kubernetes-validations:
                - rule: self.matches('^ *[1-9][0-9]{0,5}( *[xX×] *[1-9][0-9]{0,5}){1,2} *$')
                  messageExpression: '"The topology ''" + self + "'' is malformed. Write the chips along each axis,
                    as in 4x4 or 2x2x4."'
                description: The shape of one slice in chips, such as `4x4` or `2x2x4`. You can leave it out if
                  `accelerator` includes a size, or is a machine type and you want one host.
              chipsPerHost:
                type: integer
                maximum: 8
                minimum: 1
                description: Needed only for 2x4, which is two hosts of 4 chips by default and can also be one host
                  of 8.
              slices:
                type: integer
                maximum: 4096
                minimum: 1
                default: 1
                description: How many slices of this shape the system has. A program runs across all of them.
              spareSlices:
                type: integer
                maximum: 64
                minimum: 0
                default: 0
                description: How many extra slices are kept ready to replace a lost one. Changing this number does
                  not disturb the slices in use.
              nodePools:
                type: array
                items:
                  type: string
                  maxLength: 63
                maxItems: 1024
                description: Restricts the system to these node pools. A change applies the next time that it needs
                  a pool.
              platform:
                enum:
                - tpu
                - cpu
                type: string
                default: tpu
                description: With `cpu`, the system runs on ordinary nodes of any cluster, and CPU devices simulate
                  the chips.
              state:
                enum:
                - Initialized
                - Shutdown
                type: string
                default: Initialized
                description: '`Shutdown` stops the system and deletes its pods, but keeps this resource. An active
                  run is queued again.'
              afterChecks:
                enum:
                - Hold
                - Release
                type: string
                default: Hold
                description: '`Hold` keeps the nodes for runs. `Release` frees them for another workload once the
                  checks have passed and the topology is in the status.'
              idleShutdownSeconds:
                type: integer
                maximum: 2147483647
                minimum: 0
                description: Frees the nodes after this long without a run. The next run starts the system again.
                  The Helm chart may set a default.
              initializeToken:
                type: string
                maxLength: 253
                default: ''
                description: Change this to any new value to initialize and check the system again on the same pods.
                  The contents of device memory are lost.
              image:
                type: string
                minLength: 1
                maxLength: 1024
                description: The workers' container image. It needs Python 3.10 or later and JAX. The Helm chart
                  sets the default.
              python:
                type: string
                minLength: 1
                maxLength: 1024
                default: python3
                description: The Python interpreter in that image.
              template:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  spec:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      containers:
                        type: array
                        maxItems: 64
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            name:
                              type: string
                              maxLength: 63
                              description: '`worker`, or a sidecar''s name.'
                            image:
                              type: string
                              description: Refused for `worker`. Use spec.image.
                            command:
                              type: array
                              items:
                                type: string
                              description: Refused for `worker`. Put the command in a TPURun.
                            args:
                              type: array
                              items:
                                type: string
                              description: Refused for `worker`. Put the command in a TPURun.
                            restartPolicy:
                              type: string
                              description: Refused for `worker`. Remove it; a TPURun has maxRestarts.
                          required:
                          - name
                          x-kubernetes-validations:
                          - rule: self.name != 'worker' || !has(self.image)
                            message: spec.template.spec.containers[worker].image is set by tpusystem. Use spec.image.
                          - rule: self.name != 'worker' || !has(self.command)
                            message: spec.template.spec.containers[worker].command is set by tpusystem. Put the
                              command in a TPURun.
                          - rule: self.name != 'worker' || !has(self.args)
                            message: spec.template.spec.containers[worker].args is set by tpusystem. Put the command
                              in a TPURun.
                          - rule: self.name != 'worker' || !has(self.restartPolicy)
                            message: spec.template.spec.containers[worker].restartPolicy is set by tpusystem. Remove
                              it; a TPURun has maxRestarts.
                        description: Additions to our container, `worker`, and any sidecars.
                      nodeName:
                        type: string
                        description: Refused. Choose nodes with spec.nodePools or a nodeSelector.
                      restartPolicy:
                        type: string
                        description: Refused. Remove it; a TPURun has maxRestarts.
                      activeDeadlineSeconds:
                        type: integer
                        description: Refused. Use spec.idleShutdownSeconds, or timeoutSeconds in a TPURun.
                    description: Any field of a PodSpec, but for the few that are ours.
                    x-kubernetes-validations:
                    - rule: '!has(self.nodeName)'
                      message: spec.template.spec.nodeName is set by tpusystem. Choose nodes with spec.nodePools
                        or a nodeSelector.
                    - rule: '!has(self.restartPolicy)'
                      message: spec.template.spec.restartPolicy is set by tpusystem. Remove it; a TPURun has maxRestarts.
                    - rule: '!has(self.activeDeadlineSeconds)'
                      message: spec.template.spec.activeDeadlineSeconds is set by tpusystem. Use spec.idleShutdownSeconds,
                        or timeoutSeconds in a TPURun.
                description: A pod template for volumes, variables, selectors and sidecars. It is merged into the
                  workers' pods, whose main container is called `worker`.
              compilationCache:
                type: string
                minLength: 1
                maxLength: 1024
                description: A folder or `gs://` URL that all hosts share, for JAX's compilation cache. It is never
                  cleared.
              preload:
                type: array
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                maxItems: 64
                description: Modules in the image, such as `orbax.checkpoint`, to import before a Warm or Primed
                  run starts.
              discardOutputs:
                type: boolean
                description: If true, outputs that exist only on the pods' disks may be deleted before anybody has
                  downloaded them. By default the system keeps them until then.
              runsFolder:
                type: string
                minLength: 1
                maxLength: 1024
                description: A folder on a shared volume of `template`, which keeps runs' logs and results after
                  the pods are gone. By default the namespace's storage is used, if it has any.
              localCheckpoints:
                type: object
                properties:
                  size:
                    type: string
                    maxLength: 16
                    pattern: ^[1-9][0-9]*(\.[0-9]+)?[MGT]i?$
                    description: The folder's size on each host, such as `16Gi`. Its contents count against the
                      pod's memory limit.
                  path:
                    type: string
                    maxLength: 1024
                    pattern: ^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$
                    default: /var/run/tpusystem/checkpoints
                    description: Where the folder is mounted. Programs find this path in `TPUSYSTEM_LOCAL_CHECKPOINT_DIR`.
                required:
                - size
                description: Gives each host a folder in memory for frequent checkpoints. It survives a run's restarts,
                  and is emptied for the next run.
              notify:
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                maxItems: 16
                description: The notification channels to tell when the system fails or holds idle chips. By default,
                  the namespace's default channels are told.
              timeouts:
                type: object
                properties:
                  initializeSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    default: 300
                    description: How long the workers may take to start once all have nodes. They get the same time
                      again to join JAX and pass the checks.
                  shutdownSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    default: 60
                    description: How long an orderly shutdown may take before the JAX processes are killed.
                default: {}
                description: Time limits for starting and stopping. Time spent waiting for nodes does not count.
              checks:
                type: object
                properties:
                  intervalSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    default: 600
                    description: How often an idle system is checked again. 0 turns these repeated checks off.
                  deepIntervalSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: How often an idle system and each spare slice get a deep check, which looks for
                      flaky chips and slow links. By default one runs only when you ask for it.
                  deepSeconds:
                    type: integer
                    maximum: 86400
                    minimum: 1
                    description: How long every chip runs training steps in a deep check. The default is 60.
                default: {}
                description: When the chips are checked, by running computations whose answers are known.
              recovery:
                type: object
                properties:
                  maxAttempts:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    default: 5
                    description: After this many failures in a row, the system becomes Failed and frees its nodes.
                  growAfterSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    default: 120
                    description: How long a returned slice must be available before a run with `minSlices` restarts
                      to use it. The wait doubles for each such restart in the last two hours.
                default: {}
                description: How the system recovers from failures.
              replication:
                type: object
                properties:
                  coresPerReplica:
                    enum:
                    - 1
                    - 2
                    - 4
                    - 8
                    - 16
                    type: integer
                    description: How many JAX devices form one replica.
                  computationShape:
                    type: array
                    items:
                      type: integer
                      maximum: 2147483647
                      minimum: 1
                    minItems: 4
                    maxItems: 4
                    description: The block of the mesh that one replica occupies, as `[x, y, z, core]`. It is an
                      alternative to `coresPerReplica`.
                  replicas:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The number of replicas that you expect. Any other result is an error. If it is
                      1, and `coresPerReplica` and `computationShape` are unset, only one device is used.
                  inputMode:
                    enum:
                    - PerCore
                    - PerHost
                    - PerHostIterator
                    - Broadcast
                    type: string
                    default: PerHost
                    description: Whether the input function is called for each replica, for each host, or once for
                      all replicas.
                  trainBatchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The global batch size for training.
                  evalBatchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The global batch size for evaluation.
                  predictBatchSize:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The global batch size for prediction.
                  evalOnTPU:
                    type: boolean
                    default: true
                    description: If false, evaluation runs on the CPU.
                  inputPartitionDims:
                    type: array
                    items:
                      type: integer
                      maximum: 2147483647
                      minimum: 1
                    maxItems: 16
                    description: Into how many parts each dimension of an input is split. The product must equal
                      the number of devices in a replica.
                  allowMultiHostEval:
                    type: boolean
                    default: false
                    description: Allows evaluation and prediction on several hosts when `inputMode` is not `Broadcast`.
                description: How devices form replicas and how batches are split. An edit never restarts the slice.
            required:
            - accelerator
            description: The spec describes the slices that you want, and the pods that run on them.
            x-kubernetes-validations:
            - rule: '(has(self.topology) ? (size(self.topology.findAll(''[0-9]+'', 3)) < 2 ? 1.0 : double(self.topology.findAll(''[0-9]+'',
                3)[0]) * double(self.topology.findAll(''[0-9]+'', 3)[1]) * (size(self.topology.findAll(''[0-9]+'',
                3)) > 2 ? double(self.topology.findAll(''[0-9]+'', 3)[2]) : 1.0)) : self.accelerator.find(''-[0-9]+'')
                == '''' ? 1.0 : -double(self.accelerator.find(''-[0-9]+'')) / (self.accelerator.matches(''(?i)v5e|v5litepod|v6e|trillium'')
                ? 1.0 : 2.0)) / (has(self.chipsPerHost) ? double(self.chipsPerHost) : 4.0) * double(self.slices
                + self.spareSlices) <= 4096.0'
              message: A system may have at most 4,096 hosts in all. Use fewer slices or a smaller topology.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                default: -1
                description: The generation of the spec that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                      description: Whether it holds.
                    reason:
                      type: string
                      description: Why, in one word for programs.
                    message:
                      type: string
                      description: Why, for people.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When `status` last changed.
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that it was judged against.
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  - observedGeneration
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: The resource's conditions. `Reconciling` and `Stalled` follow kstatus.
              phase:
                enum:
                - Pending
                - Initializing
                - Ready
                - Recovering
                - Released
                - ShuttingDown
                - Shutdown
                - Failed
                type: string
                description: A summary of the conditions.
              hostsReady:
                type: string
                description: Hosts that have passed the checks, out of all.
              epoch:
                type: integer
                description: Counts launches of processes on all workers together. It only grows.
              verifiedEpoch:
                type: integer
                description: The last epoch in which every worker passed the checks.
              simulated:
                type: boolean
                description: True whenever CPU devices stand in for chips.
              coordinator:
                type: string
                description: The address of JAX's coordinator.
              shape:
                type: object
                properties:
                  accelerator:
                    type: string
                    description: The generation's short name.
                  topology:
                    type: string
                    description: One slice's chips.
                  chipsPerHost:
                    type: integer
                    description: Chips on each host.
                  slices:
                    type: integer
                    description: The number of slices.
                required:
                - accelerator
                - topology
                - chipsPerHost
                - slices
                description: The shape that was asked for, in its usual spelling.
              topology:
                type: object
                properties:
                  meshShape:
                    type: array
                    items:
                      type: integer
                    description: One slice's devices as `[x, y, z, core]`.
                  hostShape:
                    type: array
                    items:
                      type: integer
                    description: One host's devices as `[x, y, z, core]`.
                  hosts:
                    type: integer
                    description: Hosts in all slices.
                  chips:
                    type: integer
                    description: Chips in all slices.
                  cores:
                    type: integer
                    description: TensorCores in all slices. On v4 and v5p, one JAX device has two.
                  devices:
                    type: integer
                    description: JAX devices in all slices.
                  devicesPerHost:
                    type: integer
                    description: JAX devices on each host.
                  deviceKind:
                    type: string
                    description: JAX's name for the device.
                required:
                - meshShape
                - hostShape
                - hosts
                - chips
                - cores
                - devices
                - devicesPerHost
                - deviceKind
                description: What the runtimes saw.
              slices:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: integer
                      description: The number in its pods' names and labels. Absent when that is its place in `slices`.
                    nodePools:
                      type: array
                      items:
                        type: string
                      description: The node pool that the slice is on, or its cubes'. A multi-host slice holds a
                        whole pool to itself.
                    dynamic:
                      type: object
                      properties:
                        name:
                          type: string
                          description: The name of GKE's `Slice` resource.
                        partitions:
                          type: array
                          items:
                            type: string
                          description: The ids of its cubes, or of its part of one.
                        claimedAt:
                          type: string
                          format: date-time
                          description: When they were claimed.
                        state:
                          type: string
                          description: What GKE says of it. Absent until it has been created.
                        formed:
                          type: boolean
                          description: True once it has been active.
                      required:
                      - name
                      - partitions
                      - claimedAt
                      description: 'On a cluster of cubes: the Slice that the operator has GKE form for it.'
                    topologyProto:
                      type: string
                      description: Every device's place, as a base64 TopologyProto. Its tasks are in the order of
                        the process indexes.
                    workers:
                      type: array
                      items:
                        type: object
                        properties:
                          id:
                            type: integer
                            description: '`TPU_WORKER_ID`: the worker''s number within its slice.'
                          node:
                            type: string
                            description: Its node.
                          pod:
                            type: string
                            description: Its pod.
                          address:
                            type: string
                            description: The pod's IP address.
                          boot:
                            type: string
                            description: Names the start of the agent that takes part in this epoch.
                          processIndex:
                            type: integer
                            description: '`jax.process_index()`, once the checks have passed.'
                          origin:
                            type: array
                            items:
                              type: integer
                            description: The `[x, y, z]` of its first chip, once the checks have passed.
                        required:
                        - id
                        - node
                        - pod
                        - address
                        - boot
                      description: The workers of the latest epoch, by id.
                description: 'The members of the JAX world, by their numbers in it: each one''s pool, devices and
                  workers.'
              spares:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: integer
                      description: The number in its pods' names and labels.
                    nodePools:
                      type: array
                      items:
                        type: string
                      description: The node pool that the slice is on, or its cubes'. A multi-host slice holds a
                        whole pool to itself.
                    dynamic:
                      type: object
                      properties:
                        name:
                          type: string
                          description: The name of GKE's `Slice` resource.
                        partitions:
                          type: array
                          items:
                            type: string
                          description: The ids of its cubes, or of its part of one.
                        claimedAt:
                          type: string
                          format: date-time
                          description: When they were claimed.
                        state:
                          type: string
                          description: What GKE says of it. Absent until it has been created.
                        formed:
                          type: boolean
                          description: True once it has been active.
                      required:
                      - name
                      - partitions
                      - claimedAt
                      description: 'On a cluster of cubes: the Slice that the operator has GKE form for it.'
                    topologyProto:
                      type: string
                      description: Every device's place, as a base64 TopologyProto. Its tasks are in the order of
                        the process indexes.
                    workers:
                      type: array
                      items:
                        type: object
                        properties:
                          id:
                            type: integer
                            description: '`TPU_WORKER_ID`: the worker''s number within its slice.'
                          node:
                            type: string
                            description: Its node.
                          pod:
                            type: string
                            description: Its pod.
                          address:
                            type: string
                            description: The pod's IP address.
                          boot:
                            type: string
                            description: Names the start of the agent that takes part in this epoch.
                          processIndex:
                            type: integer
                            description: '`jax.process_index()`, once the checks have passed.'
                          origin:
                            type: array
                            items:
                              type: integer
                            description: The `[x, y, z]` of its first chip, once the checks have passed.
                        required:
                        - id
                        - node
                        - pod
                        - address
                        - boot
                      description: The workers of the latest epoch, by id.
                    phase:
                      enum:
                      - Pending
                      - Checking
                      - Ready
                      - Failing
                      type: string
                      description: Only one that is Ready has passed the checks on these very pods.
                    message:
                      type: string
                      description: What it is doing or waiting for, for people.
                    readySince:
                      type: string
                      format: date-time
                      description: Since when it has been Ready.
                    checkedAt:
                      type: string
                      format: date-time
                      description: When it last passed the checks.
                    deepCheck:
                      type: object
                      properties:
                        request:
                          type: string
                          description: The last value of the `tpusystem.dev/deep-check` annotation that has been
                            answered.
                        time:
                          type: string
                          format: date-time
                          description: When it ended.
                        passed:
                          type: boolean
                          description: Whether it came to its end, and found nothing.
                        message:
                          type: string
                          description: What it found, for people.
                        steps:
                          type: integer
                          description: How many results of each chip were compared.
                        links:
                          type: integer
                          description: How many links were timed.
                        sdcChecker:
                          type: boolean
                          description: Whether XLA's checker for silent data corruption was on. Only TPUs have it.
                        wrongChips:
                          type: array
                          items:
                            type: object
                            properties:
                              host:
                                type: object
                                properties:
                                  slice:
                                    type: integer
                                    description: The worker's slice.
                                  worker:
                                    type: integer
                                    description: The worker's id within its slice.
                                  node:
                                    type: string
                                    description: Its node.
                                  pod:
                                    type: string
                                    description: Its pod.
                                required:
                                - slice
                                - worker
                                description: Its host.
                              chip:
                                type: array
                                items:
                                  type: integer
                                description: Its `[x, y, z]` in its slice. Empty if XLA's checker halted the host,
                                  which names no chip.
                              wrongSteps:
                                type: integer
                                description: How often its result differed from that of the other chips.
                            required:
                            - host
                            - chip
                            - wrongSteps
                          description: Up to 16 chips whose results differed.
                        hostsInDoubt:
                          type: array
                          items:
                            type: object
                            properties:
                              slice:
                                type: integer
                                description: The worker's slice.
                              worker:
                                type: integer
                                description: The worker's id within its slice.
                              node:
                                type: string
                                description: Its node.
                              pod:
                                type: string
                                description: Its pod.
                            required:
                            - slice
                            - worker
                          description: Up to 16 hosts that may have a wrong chip that `wrongChips` does not name.
                            If there are any, the check is repeated before the next run, wherever the system then
                            is.
                        slowLinks:
                          type: array
                          items:
                            type: object
                            properties:
                              hosts:
                                type: array
                                items:
                                  type: object
                                  properties:
                                    slice:
                                      type: integer
                                      description: The worker's slice.
                                    worker:
                                      type: integer
                                      description: The worker's id within its slice.
                                    node:
                                      type: string
                                      description: Its node.
                                    pod:
                                      type: string
                                      description: Its pod.
                                  required:
                                  - slice
                                  - worker
                                description: The hosts at its two ends.
                              chips:
                                type: array
                                items:
                                  type: array
                                  items:
                                    type: integer
                                description: The `[x, y, z]` of the chips at its two ends.
                              seconds:
                                type: number
                                description: Its best time.
                              usualSeconds:
                                type: number
                                description: The median of the links of its kind.
                            required:
                            - hosts
                            - chips
                            - seconds
                            - usualSeconds
                          description: Up to 16 links that were far slower than others of their kind.
                      required:
                      - time
                      - passed
                      - message
                      description: Its latest deep check.
                    setUpFor:
                      type: string
                      description: A hash of the code and the requirements that it has been given ahead of time.
                    setupFailure:
                      type: string
                      description: Why those could not be installed.
                    failure:
                      type: string
                      description: Its latest failure, until it passes the checks again.
                    attempts:
                      type: integer
                      description: Its failures in a row.
                    notBefore:
                      type: string
                      format: date-time
                      description: Its next checks wait until then.
                    epoch:
                      type: integer
                      description: Counts its own launches, on from the system's.
                    verifiedEpoch:
                      type: integer
                      description: The last of them that passed the checks.
                    launch:
                      type: object
                      properties:
                        time:
                          type: string
                          format: date-time
                          description: When the epoch began.
                        fresh:
                          type: boolean
                          description: True when its processes are a Fresh run's and not runtimes.
                        stopping:
                          type: object
                          properties:
                            cause:
                              enum:
                              - Fault
                              - Timeout
                              - Finished
                              - Cancelled
                              - RunTimedOut
                              - Stalled
                              - Hung
                              - Finding
                              - MakeWay
                              - Reinitialize
                              - Update
                              - StandDown
                              type: string
                              description: Why the epoch is ending.
                            time:
                              type: string
                              format: date-time
                              description: When that was decided.
                            graceSeconds:
                              type: integer
                              description: How long its processes get before they are killed.
                            diagnosis:
                              type: object
                              properties:
                                reason:
                                  type: string
                                  description: '`HostStuck`, `ProgramsDiverged`, `SlowHost`, `AllWaiting` or `HostLeft`.'
                                message:
                                  type: string
                                  description: The same for people.
                                culprits:
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      slice:
                                        type: integer
                                        description: The worker's slice.
                                      worker:
                                        type: integer
                                        description: The worker's id within its slice.
                                      node:
                                        type: string
                                        description: Its node.
                                      pod:
                                        type: string
                                        description: Its pod.
                                    required:
                                    - slice
                                    - worker
                                  description: The workers at fault. Empty when the evidence singles out none.
                                since:
                                  type: string
                                  format: date-time
                                  description: When the run stopped moving. Absent for `SlowHost`.
                                launch:
                                  type: integer
                                  description: The launch that holds it up, counted from 1 in each attempt.
                                place:
                                  type: string
                                  description: The line of the program where the first culprit is, or else where
                                    most workers are.
                                stacks:
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      workers:
                                        type: string
                                        description: The workers with this stack, such as `0-2,5`. With several
                                          slices, `1/0-3` means slice 1.
                                      count:
                                        type: integer
                                        description: How many they are.
                                      stack:
                                        type: string
                                        description: Their Python threads, the main one first and the innermost
                                          call on top.
                                    required:
                                    - workers
                                    - count
                                    - stack
                                  description: Where the workers are.
                              required:
                              - reason
                              - message
                              description: The hang for which it is ending.
                            repeated:
                              type: boolean
                              description: True when the run's last attempt hung at the same launch and line.
                            grows:
                              type: boolean
                              description: True when the run is to start again on more slices.
                          required:
                          - cause
                          - time
                          - graceSeconds
                          description: Set once the workers have been told to stop.
                        deepCheck:
                          type: object
                          properties:
                            request:
                              type: string
                              description: The value of the `tpusystem.dev/deep-check` annotation that it answers.
                                Absent if it was due.
                            seconds:
                              type: integer
                              description: How long every chip runs training steps.
                            time:
                              type: string
                              format: date-time
                              description: When it began.
                          required:
                          - seconds
                          - time
                          description: Set once they have been told to run a deep check. The epoch ends with it.
                      required:
                      - time
                      description: Present while it is checked or set up. In between it has no process.
                    coordinator:
                      type: string
                      description: The address of its own JAX coordinator.
                    waitingSince:
                      type: string
                      format: date-time
                      description: As in `pods`.
                    unfilledSince:
                      type: string
                      format: date-time
                      description: As in `pods`.
                    refused:
                      type: boolean
                      description: As in `pods`.
                  required:
                  - id
                description: 'The slices that are not members: `spareSlices` of them, and any that a run is doing
                  without.'
              minSlices:
                type: integer
                description: The fewest with which the active or the next run can work, when that is not all.
              checks:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: Arithmetic, Matmul, AllReduce or RingPermute.
                    passed:
                      type: boolean
                      description: Whether every device gave the known answer.
                    unit:
                      type: string
                      description: The unit of the rates.
                    median:
                      type: number
                      description: The median of the hosts' rates.
                    lowest:
                      type: number
                      description: The slowest host's rate.
                    stragglers:
                      type: array
                      items:
                        type: object
                        properties:
                          slice:
                            type: integer
                            description: The worker's slice.
                          worker:
                            type: integer
                            description: The worker's id within its slice.
                          node:
                            type: string
                            description: Its node.
                          pod:
                            type: string
                            description: Its pod.
                        required:
                        - slice
                        - worker
                      description: Hosts that are far slower than the median.
                  required:
                  - name
                  - passed
                description: The latest checks. Rates are rewritten only when they move by a quarter or a check
                  was requested.
              deepCheck:
                type: object
                properties:
                  request:
                    type: string
                    description: The last value of the `tpusystem.dev/deep-check` annotation that has been answered.
                  time:
                    type: string
                    format: date-time
                    description: When it ended.
                  passed:
                    type: boolean
                    description: Whether it came to its end, and found nothing.
                  message:
                    type: string
                    description: What it found, for people.
                  steps:
                    type: integer
                    description: How many results of each chip were compared.
                  links:
                    type: integer
                    description: How many links were timed.
                  sdcChecker:
                    type: boolean
                    description: Whether XLA's checker for silent data corruption was on. Only TPUs have it.
                  wrongChips:
                    type: array
                    items:
                      type: object
                      properties:
                        host:
                          type: object
                          properties:
                            slice:
                              type: integer
                              description: The worker's slice.
                            worker:
                              type: integer
                              description: The worker's id within its slice.
                            node:
                              type: string
                              description: Its node.
                            pod:
                              type: string
                              description: Its pod.
                          required:
                          - slice
                          - worker
                          description: Its host.
                        chip:
                          type: array
                          items:
                            type: integer
                          description: Its `[x, y, z]` in its slice. Empty if XLA's checker halted the host, which
                            names no chip.
                        wrongSteps:
                          type: integer
                          description: How often its result differed from that of the other chips.
                      required:
                      - host
                      - chip
                      - wrongSteps
                    description: Up to 16 chips whose results differed.
                  hostsInDoubt:
                    type: array
                    items:
                      type: object
                      properties:
                        slice:
                          type: integer
                          description: The worker's slice.
                        worker:
                          type: integer
                          description: The worker's id within its slice.
                        node:
                          type: string
                          description: Its node.
                        pod:
                          type: string
                          description: Its pod.
                      required:
                      - slice
                      - worker
                    description: Up to 16 hosts that may have a wrong chip that `wrongChips` does not name. If there
                      are any, the check is repeated before the next run, wherever the system then is.
                  slowLinks:
                    type: array
                    items:
                      type: object
                      properties:
                        hosts:
                          type: array
                          items:
                            type: object
                            properties:
                              slice:
                                type: integer
                                description: The worker's slice.
                              worker:
                                type: integer
                                description: The worker's id within its slice.
                              node:
                                type: string
                                description: Its node.
                              pod:
                                type: string
                                description: Its pod.
                            required:
                            - slice
                            - worker
                          description: The hosts at its two ends.
                        chips:
                          type: array
                          items:
                            type: array
                            items:
                              type: integer
                          description: The `[x, y, z]` of the chips at its two ends.
                        seconds:
                          type: number
                          description: Its best time.
                        usualSeconds:
                          type: number
                          description: The median of the links of its kind.
                      required:
                      - hosts
                      - chips
                      - seconds
                      - usualSeconds
                    description: Up to 16 links that were far slower than others of their kind.
                required:
                - time
                - passed
                - message
                description: The latest deep check.
              suspects:
                type: array
                items:
                  type: string
                description: The TPUSuspects, up to 16, of the hardware that the members are on.
              unfiledIncidents:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                      description: Is the same in every record that this failure went into.
                    time:
                      type: string
                      format: date-time
                      description: When it happened.
                    reason:
                      type: string
                      description: The kind of failure.
                    witness:
                      enum:
                      - Cluster
                      - Checks
                      - Run
                      type: string
                      description: 'Who saw it: Kubernetes or GKE, the checks, or a run. The last two ran in the
                        team''s own pods.'
                    detail:
                      type: string
                      description: The check, the chip or the link. It never quotes a program.
                    among:
                      type: integer
                      description: How many pieces of hardware share the blame.
                    hardware:
                      type: array
                      items:
                        type: object
                        properties:
                          kind:
                            enum:
                            - Node
                            - Pool
                            - Cube
                            type: string
                            description: What it is.
                          id:
                            type: string
                            description: The machine's or the cube's own id, which a new machine of the same name
                              does not have.
                          location:
                            type: string
                            description: The name of its node or node pool.
                        required:
                        - kind
                        - id
                        - location
                      description: What it counts against.
                    withdrawn:
                      type: boolean
                      description: True if it turned out to be the program's fault, and is to be taken out of the
                        records.
                  required:
                  - id
                  - time
                  - reason
                  - witness
                  - hardware
                description: Failures that are on their way into TPUSuspects.
              replication:
                type: object
                properties:
                  replicas:
                    type: integer
                    description: The number of replicas.
                  coresPerReplica:
                    type: integer
                    description: JAX devices in each.
                  replicasPerHost:
                    type: integer
                    description: Absent when a replica spans hosts.
                  computationShape:
                    type: array
                    items:
                      type: integer
                    description: A replica's block as `[x, y, z, core]`.
                  train:
                    type: object
                    properties:
                      inputCalls:
                        type: integer
                        description: How often the input function is called, over all hosts.
                      inputBatchSize:
                        type: integer
                        description: The batch for one call.
                      modelBatchSize:
                        type: integer
                        description: The batch that one replica sees.
                    required:
                    - inputCalls
                    description: The plan for training.
                  eval:
                    type: object
                    properties:
                      inputCalls:
                        type: integer
                        description: How often the input function is called, over all hosts.
                      inputBatchSize:
                        type: integer
                        description: The batch for one call.
                      modelBatchSize:
                        type: integer
                        description: The batch that one replica sees.
                    required:
                    - inputCalls
                    description: The plan for evaluation.
                  predict:
                    type: object
                    properties:
                      inputCalls:
                        type: integer
                        description: How often the input function is called, over all hosts.
                      inputBatchSize:
                        type: integer
                        description: The batch for one call.
                      modelBatchSize:
                        type: integer
                        description: The batch that one replica sees.
                    required:
                    - inputCalls
                    description: The plan for prediction.
                required:
                - replicas
                - coresPerReplica
                description: The plan that follows from `spec.replication`.
              lastFailure:
                type: object
                properties:
                  reason:
                    type: string
                    description: The kind of failure. The manual's page of reasons explains each.
                  message:
                    type: string
                    description: What happened, for people.
                  epoch:
                    type: integer
                    description: The epoch that it ended.
                  time:
                    type: string
                    format: date-time
                    description: When it was noticed.
                  culprits:
                    type: array
                    items:
                      type: object
                      properties:
                        slice:
                          type: integer
                          description: The worker's slice.
                        worker:
                          type: integer
                          description: The worker's id within its slice.
                        node:
                          type: string
                          description: Its node.
                        pod:
                          type: string
                          description: Its pod.
                      required:
                      - slice
                      - worker
                    description: The workers at fault, up to 32. Empty when the evidence singles out none.
                  output:
                    type: string
                    description: The end of the first culprit's output.
                  stack:
                    type: string
                    description: Its Python stack, if it hung.
                required:
                - reason
                - message
                - epoch
                - time
                description: The latest failure. It stays after the system has recovered.
              activeRun:
                type: object
                properties:
                  name:
                    type: string
                    description: The TPURun's name.
                  uid:
                    type: string
                    description: Its UID.
                  attempt:
                    type: integer
                    description: The attempt that is running.
                  gracePeriodSeconds:
                    type: integer
                    description: The run's own setting, kept for when the run has been deleted.
                required:
                - name
                - uid
                - attempt
                description: The run that holds the system.
              unwrittenResults:
                type: array
                items:
                  type: object
                  properties:
                    uid:
                      type: string
                      description: The TPURun's UID.
                    attempt:
                      type: integer
                      description: The attempt that ended.
                    phase:
                      enum:
                      - Queued
                      - Running
                      - Succeeded
                      - Failed
                      - Cancelled
                      type: string
                      description: The phase that the run is to have.
                    reason:
                      type: string
                      description: Why, in one word.
                    message:
                      type: string
                      description: The same for people.
                    restarts:
                      type: integer
                      description: How much of `maxRestarts` is spent.
                    interruptions:
                      type: integer
                      description: How much of `maxInterruptions` is spent.
                    exitCode:
                      type: integer
                      description: The attempt's exit code.
                    time:
                      type: string
                      format: date-time
                      description: When it ended.
                  required:
                  - uid
                  - attempt
                  - phase
                  - reason
                  - message
                  - restarts
                  - interruptions
                  - time
                description: The results of runs whose own status the API server refuses, until it takes them.
              heldOutputs:
                type: object
                properties:
                  runs:
                    type: array
                    items:
                      type: string
                    description: The names of the runs that wrote them, up to 32.
                  bytes:
                    type: integer
                    description: How much there is in all.
                  message:
                    type: string
                    description: What waits for them to be fetched, if anything does.
                required:
                - runs
                - bytes
                description: Runs' outputs that are only on the pods' disks, and that nobody has fetched.
              idleSince:
                type: string
                format: date-time
                description: Since when the system has been ready with no run.
              recentOwners:
                type: array
                items:
                  type: string
                description: Hashes of the owners whose runs started here, the latest last. It decides whose turn
                  it is.
              notifications:
                type: object
                properties:
                  channels:
                    type: array
                    items:
                      type: string
                    description: Those that it names and may use, or else its namespace's default ones.
                  sent:
                    type: array
                    items:
                      type: string
                    description: What each has been told, such as `team-a/ended`.
                description: What its channels have been told.
              chipTime:
                type: object
                properties:
                  chips:
                    type: integer
                    description: How many are under the members' pods now.
                  spareChips:
                    type: integer
                    description: How many are under the spares'.
                  activity:
                    enum:
                    - Running
                    - Recovering
                    - Idle
                    type: string
                    description: What the members are doing.
                  since:
                    type: string
                    format: date-time
                    description: When any of these last changed.
                  periods:
                    type: array
                    items:
                      type: object
                      properties:
                        start:
                          type: string
                          format: date-time
                          description: When it began.
                        end:
                          type: string
                          format: date-time
                          description: When it ended.
                        running:
                          type: number
                          description: Chip-seconds under runs.
                        recovering:
                          type: number
                          description: Chip-seconds from a failure until the system was Ready again.
                        spare:
                          type: number
                          description: Chip-seconds of the slices that stood by.
                        idle:
                          type: number
                          description: All other chip-seconds, such as those of starting and checking.
                      required:
                      - start
                      - end
                    description: All time before that, in at most 32 periods. Older ones are longer.
                required:
                - chips
                - activity
                - since
                description: Where the time of its chips has gone, for `kubectl tpu usage`.
              initializeToken:
                type: string
                description: The `spec.initializeToken` that has been acted on.
              checkRequest:
                type: string
                description: The value of the `tpusystem.dev/check` annotation that `checks` answers.
              stacks:
                type: object
                properties:
                  request:
                    type: string
                    description: The value of the `tpusystem.dev/stacks` annotation that this answers.
                  groups:
                    type: array
                    items:
                      type: object
                      properties:
                        workers:
                          type: string
                          description: The workers with this stack, such as `0-2,5`. With several slices, `1/0-3`
                            means slice 1.
                        count:
                          type: integer
                          description: How many they are.
                        stack:
                          type: string
                          description: Their Python threads, the main one first and the innermost call on top.
                      required:
                      - workers
                      - count
                      - stack
                    description: The workers' stacks, equal ones together.
                required:
                - request
                description: The answer to the latest request for stacks.
              survey:
                type: object
                properties:
                  request:
                    type: string
                    description: The value of the `tpusystem.dev/survey` annotation that this answers.
                  run:
                    type: string
                    description: The run that held the system.
                  message:
                    type: string
                    description: How things stood, for people.
                  diagnosis:
                    type: object
                    properties:
                      reason:
                        type: string
                        description: '`HostStuck`, `ProgramsDiverged`, `SlowHost`, `AllWaiting` or `HostLeft`.'
                      message:
                        type: string
                        description: The same for people.
                      culprits:
                        type: array
                        items:
                          type: object
                          properties:
                            slice:
                              type: integer
                              description: The worker's slice.
                            worker:
                              type: integer
                              description: The worker's id within its slice.
                            node:
                              type: string
                              description: Its node.
                            pod:
                              type: string
                              description: Its pod.
                          required:
                          - slice
                          - worker
                        description: The workers at fault. Empty when the evidence singles out none.
                      since:
                        type: string
                        format: date-time
                        description: When the run stopped moving. Absent for `SlowHost`.
                      launch:
                        type: integer
                        description: The launch that holds it up, counted from 1 in each attempt.
                      place:
                        type: string
                        description: The line of the program where the first culprit is, or else where most workers
                          are.
                      stacks:
                        type: array
                        items:
                          type: object
                          properties:
                            workers:
                              type: string
                              description: The workers with this stack, such as `0-2,5`. With several slices, `1/0-3`
                                means slice 1.
                            count:
                              type: integer
                              description: How many they are.
                            stack:
                              type: string
                              description: Their Python threads, the main one first and the innermost call on top.
                          required:
                          - workers
                          - count
                          - stack
                        description: Where the workers are.
                    required:
                    - reason
                    - message
                    description: What held the run up, if anything did.
                  findings:
                    type: array
                    items:
                      type: object
                      properties:
                        reason:
                          type: string
                          description: 'Its kind: one of those that `ignoreFindings` takes.'
                        message:
                          type: string
                          description: What was found, and the next step to take.
                        culprits:
                          type: array
                          items:
                            type: object
                            properties:
                              slice:
                                type: integer
                                description: The worker's slice.
                              worker:
                                type: integer
                                description: The worker's id within its slice.
                              node:
                                type: string
                                description: Its node.
                              pod:
                                type: string
                                description: Its pod.
                            required:
                            - slice
                            - worker
                          description: The workers that it is about. Empty when it is the program's, on all hosts
                            alike.
                        launch:
                          type: integer
                          description: The launch at which it was seen, counted from 1 in each attempt.
                        attempt:
                          type: integer
                          description: The latest attempt that had it.
                      required:
                      - reason
                      - message
                    description: The run's.
                  warning:
                    type: string
                    description: Why the answer is incomplete, if it is.
                  hosts:
                    type: integer
                    description: How many workers were asked.
                  median:
                    type: object
                    properties:
                      launches:
                        type: integer
                        description: Of computations that span all hosts.
                      stepSeconds:
                        type: number
                        description: The mean time between its latest steps.
                      lateSeconds:
                        type: number
                        description: For how much of a step its devices wait for it.
                      cpuCores:
                        type: number
                        description: The CPU that its processes use.
                      memoryBytes:
                        type: integer
                        description: The memory that they hold.
                      hbmBytes:
                        type: integer
                        description: In use on its fullest device.
                      hbmLimitBytes:
                        type: integer
                        description: What that device has.
                      dutyCyclePercent:
                        type: number
                        description: How much of the time its chips compute.
                    description: Over all that answered.
                  workers:
                    type: array
                    items:
                      type: object
                      properties:
                        slice:
                          type: integer
                          description: The worker's slice.
                        worker:
                          type: integer
                          description: The worker's id within its slice.
                        node:
                          type: string
                          description: Its node.
                        pod:
                          type: string
                          description: Its pod.
                        answered:
                          type: boolean
                          description: False when its agent did not answer in time, or is too old to.
                        readings:
                          type: object
                          properties:
                            launches:
                              type: integer
                              description: Of computations that span all hosts.
                            stepSeconds:
                              type: number
                              description: The mean time between its latest steps.
                            lateSeconds:
                              type: number
                              description: For how much of a step its devices wait for it.
                            cpuCores:
                              type: number
                              description: The CPU that its processes use.
                            memoryBytes:
                              type: integer
                              description: The memory that they hold.
                            hbmBytes:
                              type: integer
                              description: In use on its fullest device.
                            hbmLimitBytes:
                              type: integer
                              description: What that device has.
                            dutyCyclePercent:
                              type: number
                              description: How much of the time its chips compute.
                          description: What could not be read is absent.
                        unusual:
                          type: array
                          items:
                            type: string
                          description: The names of the readings in which it stands out from the rest.
                      required:
                      - slice
                      - worker
                    description: The most unusual first, and at most 256.
                required:
                - request
                - message
                description: The answer to the latest `kubectl tpu why` or `top`.
              pods:
                type: object
                properties:
                  image:
                    type: string
                    description: The image that the pods use.
                  agent:
                    type: string
                    description: The SHA-256 of the agent that they start with.
                  agentUpdates:
                    type: boolean
                    description: True if that agent updates itself after an upgrade of the operator.
                  agentVersion:
                    type: string
                    description: The version of the agents that they run. Absent if the operator does not know it,
                      as for older pods.
                  platform:
                    enum:
                    - tpu
                    - cpu
                    type: string
                    description: Their platform.
                  specHash:
                    type: string
                    description: A hash of the fields whose edit replaces the pods.
                  queue:
                    type: string
                    description: Their Kueue queue.
                  serial:
                    type: integer
                    description: Makes the pods' names unique.
                  replaced:
                    type: object
                    additionalProperties:
                      type: integer
                    x-kubernetes-map-type: atomic
                    description: Later serials, by slice (`1`) or worker (`1/3`).
                  verified:
                    type: boolean
                    description: True when these pods passed the checks and nothing has failed since.
                  waitingSince:
                    type: string
                    format: date-time
                    description: Since when all pods have been placed while agents are missing.
                  unfilledSince:
                    type: string
                    format: date-time
                    description: Since when pods have been waiting for nodes in a pool that the system holds.
                  refused:
                    type: boolean
                    description: True while the API server refuses some of them. Until all exist, they take no node.
                  used:
                    type: boolean
                    description: True once a run has started on them, and so may have changed their packages.
                  claim:
                    type: object
                    properties:
                      uid:
                        type: string
                        description: The UID of the PersistentVolumeClaim `tpusystem-runs`.
                      bucket:
                        type: boolean
                        description: True when it is a Cloud Storage bucket, which needs GKE's sidecar.
                    required:
                    - uid
                    description: The namespace's storage, if they mount it. It is chosen once for all of them.
                  slicesFormedBy:
                    enum:
                    - Operator
                    - AdmissionCheck
                    type: string
                    description: 'On a cluster of cubes: who has GKE form their Slices.'
                  pinnedByNode:
                    type: boolean
                    description: True if GKE refuses pods that select a node pool, so that each names its node.
                required:
                - image
                - agent
                - platform
                - specHash
                - serial
                description: The current pods. Absent when the system wants none.
              podSerial:
                type: integer
                description: The last serial given to pods.
              launch:
                type: object
                properties:
                  time:
                    type: string
                    format: date-time
                    description: When the epoch began.
                  fresh:
                    type: boolean
                    description: True when its processes are a Fresh run's and not runtimes.
                  stopping:
                    type: object
                    properties:
                      cause:
                        enum:
                        - Fault
                        - Timeout
                        - Finished
                        - Cancelled
                        - RunTimedOut
                        - Stalled
                        - Hung
                        - Finding
                        - MakeWay
                        - Reinitialize
                        - Update
                        - StandDown
                        type: string
                        description: Why the epoch is ending.
                      time:
                        type: string
                        format: date-time
                        description: When that was decided.
                      graceSeconds:
                        type: integer
                        description: How long its processes get before they are killed.
                      diagnosis:
                        type: object
                        properties:
                          reason:
                            type: string
                            description: '`HostStuck`, `ProgramsDiverged`, `SlowHost`, `AllWaiting` or `HostLeft`.'
                          message:
                            type: string
                            description: The same for people.
                          culprits:
                            type: array
                            items:
                              type: object
                              properties:
                                slice:
                                  type: integer
                                  description: The worker's slice.
                                worker:
                                  type: integer
                                  description: The worker's id within its slice.
                                node:
                                  type: string
                                  description: Its node.
                                pod:
                                  type: string
                                  description: Its pod.
                              required:
                              - slice
                              - worker
                            description: The workers at fault. Empty when the evidence singles out none.
                          since:
                            type: string
                            format: date-time
                            description: When the run stopped moving. Absent for `SlowHost`.
                          launch:
                            type: integer
                            description: The launch that holds it up, counted from 1 in each attempt.
                          place:
                            type: string
                            description: The line of the program where the first culprit is, or else where most
                              workers are.
                          stacks:
                            type: array
                            items:
                              type: object
                              properties:
                                workers:
                                  type: string
                                  description: The workers with this stack, such as `0-2,5`. With several slices,
                                    `1/0-3` means slice 1.
                                count:
                                  type: integer
                                  description: How many they are.
                                stack:
                                  type: string
                                  description: Their Python threads, the main one first and the innermost call on
                                    top.
                              required:
                              - workers
                              - count
                              - stack
                            description: Where the workers are.
                        required:
                        - reason
                        - message
                        description: The hang for which it is ending.
                      repeated:
                        type: boolean
                        description: True when the run's last attempt hung at the same launch and line.
                      grows:
                        type: boolean
                        description: True when the run is to start again on more slices.
                    required:
                    - cause
                    - time
                    - graceSeconds
                    description: Set once the workers have been told to stop.
                  deepCheck:
                    type: object
                    properties:
                      request:
                        type: string
                        description: The value of the `tpusystem.dev/deep-check` annotation that it answers. Absent
                          if it was due.
                      seconds:
                        type: integer
                        description: How long every chip runs training steps.
                      time:
                        type: string
                        format: date-time
                        description: When it began.
                    required:
                    - seconds
                    - time
                    description: Set once they have been told to run a deep check. The epoch ends with it.
                required:
                - time
                description: The current epoch. Absent when none of its processes is left.
              standDown:
                type: object
                properties:
                  cause:
                    enum:
                    - Requested
                    - Released
                    - Idle
                    - Failed
                    type: string
                    description: Why the system holds no nodes, or is giving them up.
                  specHash:
                    type: string
                    description: The hash of the pods' fields at that time.
                required:
                - cause
                - specHash
                description: Present when the system is, or is going, without pods.
              recovery:
                type: object
                properties:
                  attempts:
                    type: integer
                    description: Failures in a row.
                  since:
                    type: string
                    format: date-time
                    description: When the first of them was noticed.
                  notBefore:
                    type: string
                    format: date-time
                    description: The next epoch waits until then.
                  avoided:
                    type: array
                    items:
                      type: object
                      properties:
                        nodePool:
                          type: string
                          description: The pool to keep off.
                        node:
                          type: string
                          description: The node to keep off, for a system that holds no whole pool.
                        partition:
                          type: string
                          description: The cube, or the part of one, that is taken only if nothing else is free.
                        until:
                          type: string
                          format: date-time
                          description: When it may be used again.
                      required:
                      - until
                    description: Where the system will not be placed for now.
                  coordinatorMoves:
                    type: integer
                    description: How often the coordinator's port has moved, to shut out processes on lost nodes.
                  nodeFailures:
                    type: array
                    items:
                      type: object
                      properties:
                        node:
                          type: string
                          description: The node that was at fault.
                        time:
                          type: string
                          format: date-time
                          description: When.
                      required:
                      - node
                      - time
                    description: The latest failures that were a node's own. A node with three in a day is left
                      for another.
                description: The state of recovery.
            description: What the operator has observed.
            default: {}
