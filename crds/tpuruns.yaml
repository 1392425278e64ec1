# Generated from lib/tpusystem/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpuruns.tpusystem.dev
  labels:
    app.kubernetes.io/version: 0.2.0
spec:
  group: tpusystem.dev
  scope: Namespaced
  names:
    kind: TPURun
    plural: tpuruns
    singular: tpurun
    shortNames:
    - tpur
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: System
      type: string
      jsonPath: ..['status.system','spec.system']
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.reason
      priority: 0
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Owner
      type: string
      jsonPath: .spec.owner
      priority: 1
    - name: Priority
      type: integer
      jsonPath: .spec.priority
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A command that is executed on every worker of a TPUSystem.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              system:
                type: string
                maxLength: 253
                default: ''
                description: The TPUSystem to run on, in the same namespace. Set either this or `systemSelector`.
              systemSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                      maxLength: 63
                    maxProperties: 32
                    description: Labels that must have these values.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          maxLength: 317
                          description: The label's name.
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                          description: How the label is compared.
                        values:
                          type: array
                          items:
                            type: string
                            maxLength: 63
                          maxItems: 256
                          description: The values for `In` and `NotIn`.
                      required:
                      - key
                      - operator
                    maxItems: 32
                    description: Further conditions, all of which must hold.
                description: Runs on any system in the namespace that has these labels, whichever can start the
                  run first.
              priority:
                type: integer
                maximum: 2147483647
                minimum: -2147483647
                default: 0
                description: Runs with a higher priority start first. At equal priority, owners take turns, and
                  each owner's oldest run starts first.
              preemptible:
                type: boolean
                default: false
                description: If true, a run with a higher priority may interrupt this one. It gets its grace period
                  and is queued again, which counts against neither `maxRestarts` nor `maxInterruptions`.
              minSlices:
                type: integer
                maximum: 2147483647
                minimum: 1
                description: The fewest slices that the program can train on. The run starts when that many are
                  available, and restarts on more when they return. By default it needs all of them.
              resumeFrom:
                type: string
                minLength: 1
                maxLength: 253
                description: The name of a failed or cancelled run to continue. This run takes over its `TPUSYSTEM_RUN_NAME`
                  and output folder, and so finds its checkpoints.
              after:
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 253
                minItems: 1
                maxItems: 1024
                description: The names of runs that must succeed first. The outputs of each appear in `$TPUSYSTEM_INPUT_DIR/NAME`.
              serve:
                type: object
                properties:
                  port:
                    type: integer
                    maximum: 65535
                    minimum: 1
                    description: The TCP port on which JAX process 0 listens, and the Service's port.
                  readinessPath:
                    type: string
                    maxLength: 1024
                    pattern: ^/[!-~]*$
                    description: The program is ready when an HTTP GET of this path succeeds. By default it is ready
                      when it accepts a connection.
                required:
                - port
                description: Creates a Service with the run's name, which sends requests to JAX process 0 while
                  the program is ready.
              command:
                type: array
                items:
                  type: string
                  maxLength: 100000
                minItems: 1
                maxItems: 1024
                x-kubernetes-validations:
                - rule: self.map(x, size(x)).sum() <= 524288
                  message: The run's command, variables and files are over 512 KiB together. Send large code with
                    `kubectl tpu run`, or put it in the image.
                description: The program and its arguments, which are run without a shell. A reference to a `TPUSYSTEM_`
                  variable, such as `$(TPUSYSTEM_OUTPUT_DIR)`, is replaced by its value.
              env:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      maxLength: 253
                      pattern: ^[^=\x00]+$
                      description: The variable's name.
                    value:
                      type: string
                      maxLength: 100000
                      default: ''
                      description: Its value, taken literally.
                  required:
                  - name
                maxItems: 256
                x-kubernetes-validations:
                - rule: self.map(x, size(x.value)).sum() <= 524288
                  message: The run's command, variables and files are over 512 KiB together. Send large code with
                    `kubectl tpu run`, or put it in the image.
                description: Environment variables. Anybody who can read the run can read them, so use `secrets`
                  for tokens.
              files:
                type: object
                additionalProperties:
                  type: string
                maxProperties: 1024
                x-kubernetes-validations:
                - rule: self.map(x, size(x) + size(self[x])).sum() <= 524288
                  message: The run's command, variables and files are over 512 KiB together. Send large code with
                    `kubectl tpu run`, or put it in the image.
                description: Text files to create on every worker, by relative path. They replace uploaded files
                  of the same path.
              archive:
                type: string
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                description: Identifies the folder that the client uploaded. The client sets it.
              largeFiles:
                type: boolean
                description: True if the largest uploaded files are kept in storage. The client sets it.
              workingDir:
                type: string
                minLength: 1
                maxLength: 4096
                description: The folder in which the command starts. The default is the folder with the run's files,
                  or the image's working folder if it has none. A relative path starts from that default.
              requirements:
                type: string
                minLength: 1
                maxLength: 4096
                description: 'The path of one of the run''s files that lists packages to install: `uv.lock`, `pyproject.toml`,
                  `pylock.toml`, a script with inline metadata, or a pip requirements file. Other runs do not see
                  these packages.'
              uvOptions:
                type: array
                items:
                  type: string
                  maxLength: 256
                maxItems: 64
                description: Options of `uv sync` that choose among the project's packages, such as `--extra=tpu`
                  or `--no-dev`.
              setup:
                type: array
                items:
                  type: string
                  maxLength: 4096
                minItems: 1
                maxItems: 64
                description: A command to run after `requirements` are installed and before the program. Later runs
                  skip it if their files, variables and secrets are the same.
              setupInputs:
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 4096
                minItems: 1
                maxItems: 64
                description: Globs for all the files that `setup` reads. Changes to other files then do not make
                  it run again.
              secrets:
                type: array
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                maxItems: 64
                description: Keys of the system's shared Secret, which the program gets as environment variables.
              ownSecrets:
                type: object
                properties:
                  names:
                    type: array
                    items:
                      type: string
                      maxLength: 253
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    minItems: 1
                    maxItems: 64
                    description: The names of the variables.
                  sealed:
                    type: string
                    maxLength: 400000
                    description: Their values, encrypted.
                  systems:
                    type: object
                    additionalProperties:
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 253
                          pattern: ^tpusystem\.key\.[0-9a-f.]+$
                          description: The entry of that system's Secret that opens `sealed`.
                        sealed:
                          type: string
                          maxLength: 256
                          description: The key of the values, encrypted.
                      required:
                      - name
                      - sealed
                    maxProperties: 1024
                    description: The systems that can decrypt the values, by name. A run with a selector goes only
                      to one of these.
                required:
                - names
                - sealed
                - systems
                description: Encrypted environment variables for this run alone. The client sets it for `--secret`.
              download:
                type: array
                items:
                  type: string
                  maxLength: 4096
                maxItems: 64
                description: Paths that the client will download when the run ends. The pods keep them until then,
                  as they keep the run's outputs.
              stdin:
                enum:
                - Pipe
                - Terminal
                type: string
                description: Connects the standard input of JAX process 0 to a client, and waits for that client.
                  A run with `Pipe` is never restarted.
              postMortem:
                type: boolean
                description: If true, a Python process with an uncaught exception waits for `kubectl tpu debug`.
              start:
                enum:
                - Fresh
                - Warm
                - Primed
                type: string
                default: Fresh
                description: How the program starts. `Fresh` starts a new process. `Primed` uses a new interpreter
                  that has already imported the last Primed run's packages. `Warm` runs inside the JAX process that
                  passed the checks. The last two need a Python file or module.
              maxRestarts:
                type: integer
                maximum: 2147483647
                minimum: 0
                default: 0
                description: The most times that the run is restarted after the program itself fails. Restarts end
                  early if an attempt repeats the last failure without progress.
              restartOnExitCodes:
                type: array
                items:
                  type: integer
                  maximum: 255
                  minimum: 1
                maxItems: 255
                description: Limits `maxRestarts` to failures with these exit codes. A signal counts as 128 plus
                  its number.
              maxInterruptions:
                type: integer
                maximum: 2147483647
                minimum: 0
                default: 10
                description: The most times that the run is restarted after an infrastructure failure, such as a
                  lost node or a TPU fault.
              timeoutSeconds:
                type: integer
                maximum: 2147483647
                minimum: 1
                description: The run fails if it has not finished this long after its first start.
              queueTimeoutSeconds:
                type: integer
                maximum: 2147483647
                minimum: 1
                description: The run fails if it has not started this long after it was queued.
              stallTimeoutSeconds:
                type: integer
                maximum: 2147483647
                minimum: 1
                description: An attempt fails, with its stacks saved, when no worker prints anything for this long.
              hangTimeoutSeconds:
                type: integer
                maximum: 2147483647
                minimum: 1
                description: Ends an attempt, and restarts the run, when no worker has run or compiled a JAX computation
                  for this long. Without it, a hang is only reported.
              ignoreFindings:
                type: array
                items:
                  enum:
                  - ReplicasDiffer
                  - SameData
                  - NotFinite
                  - Recompiling
                  - InputBound
                  - MemoryGrowing
                  - DiskFilling
                  type: string
                maxItems: 32
                description: Kinds of findings (training mistakes that are detected automatically) to turn off,
                  such as `ReplicasDiffer` in a program that does local SGD.
              failOnFindings:
                type: array
                items:
                  enum:
                  - ReplicasDiffer
                  - SameData
                  - NotFinite
                  - Recompiling
                  - InputBound
                  - MemoryGrowing
                  - DiskFilling
                  type: string
                maxItems: 32
                description: The run fails, and is not started again, as soon as it has one of these findings.
              gracePeriodSeconds:
                type: integer
                maximum: 2147483647
                minimum: 0
                description: The time between SIGTERM and SIGKILL when the run is stopped. The default is 30. It
                  is 5 after the program itself has failed, and 0 for a JAX program that cannot notice SIGTERM.
              ttlSecondsAfterFinished:
                type: integer
                maximum: 2147483647
                minimum: 0
                description: Deletes the run this long after it ends. Leave it out under GitOps, which would create
                  the run again.
              notify:
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                maxItems: 16
                description: The notification channels to tell when the run ends, hangs or gets a finding. By default,
                  the namespace's default channels are told.
              owner:
                type: string
                minLength: 1
                maxLength: 1024
                description: Who submitted the run. The chart's admission policy requires it to be that person's
                  Kubernetes user name.
              source:
                type: object
                properties:
                  commit:
                    type: string
                    maxLength: 64
                    pattern: ^[0-9a-f]{40,64}$
                    description: The Git commit that was checked out.
                  dirty:
                    type: boolean
                    default: false
                    description: True when the tree had changes, or files that Git neither tracked nor ignored.
                required:
                - commit
                description: The Git checkout that the code came from. The client sets it, and nothing verifies
                  it.
              sweep:
                type: object
                properties:
                  index:
                    type: integer
                    maximum: 2147483647
                    minimum: 0
                    description: The run's number in its sweep, from 0.
                  size:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: How many runs the sweep was submitted with.
                  values:
                    type: object
                    additionalProperties:
                      type: string
                      maxLength: 4096
                    maxProperties: 16
                    description: This run's value for each swept name.
                  maxParallel:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    description: The most runs with the same `tpusystem.dev/sweep` label that may have a system
                      at once.
                required:
                - index
                - values
                description: The run's place in a sweep. The client sets it.
              session:
                type: object
                properties:
                  keyDigest:
                    type: string
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    description: The SHA-256 of a key that only the session's client has, so that no other client
                      can send cells.
                  idleSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    default: 1800
                    description: The session ends when no cell has run for this long.
                  reconnectSeconds:
                    type: integer
                    maximum: 2147483647
                    minimum: 1
                    default: 300
                    description: The session ends, even during a cell, when its client has been disconnected for
                      this long.
                required:
                - keyDigest
                description: Makes the run an interactive session, such as a notebook's. The client sets it.
              cancel:
                type: boolean
                default: false
                description: Set this to true to stop the run.
            required:
            - command
            description: The spec gives the command and how to run it. Only `cancel` and `priority` can be changed
              later.
            x-kubernetes-validations:
            - rule: has(self.system) == has(oldSelf.system) && (!has(self.system) || self.system == oldSelf.system)
              message: A run's system cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.systemSelector) == has(oldSelf.systemSelector) && (!has(self.systemSelector) || self.systemSelector
                == oldSelf.systemSelector)
              message: A run's systemSelector cannot be changed; only cancel and priority can. Create a new run
                instead.
            - rule: has(self.preemptible) == has(oldSelf.preemptible) && (!has(self.preemptible) || self.preemptible
                == oldSelf.preemptible)
              message: A run's preemptible cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.minSlices) == has(oldSelf.minSlices) && (!has(self.minSlices) || self.minSlices ==
                oldSelf.minSlices)
              message: A run's minSlices cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.resumeFrom) == has(oldSelf.resumeFrom) && (!has(self.resumeFrom) || self.resumeFrom
                == oldSelf.resumeFrom)
              message: A run's resumeFrom cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.after) == has(oldSelf.after) && (!has(self.after) || self.after == oldSelf.after)
              message: A run's after cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.serve) == has(oldSelf.serve) && (!has(self.serve) || self.serve == oldSelf.serve)
              message: A run's serve cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.command) == has(oldSelf.command) && (!has(self.command) || self.command == oldSelf.command)
              message: A run's command cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.env) == has(oldSelf.env) && (!has(self.env) || self.env == oldSelf.env)
              message: A run's env cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.files) == has(oldSelf.files) && (!has(self.files) || self.files == oldSelf.files)
              message: A run's files cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.archive) == has(oldSelf.archive) && (!has(self.archive) || self.archive == oldSelf.archive)
              message: A run's archive cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.largeFiles) == has(oldSelf.largeFiles) && (!has(self.largeFiles) || self.largeFiles
                == oldSelf.largeFiles)
              message: A run's largeFiles cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.workingDir) == has(oldSelf.workingDir) && (!has(self.workingDir) || self.workingDir
                == oldSelf.workingDir)
              message: A run's workingDir cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.requirements) == has(oldSelf.requirements) && (!has(self.requirements) || self.requirements
                == oldSelf.requirements)
              message: A run's requirements cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.uvOptions) == has(oldSelf.uvOptions) && (!has(self.uvOptions) || self.uvOptions ==
                oldSelf.uvOptions)
              message: A run's uvOptions cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.setup) == has(oldSelf.setup) && (!has(self.setup) || self.setup == oldSelf.setup)
              message: A run's setup cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.setupInputs) == has(oldSelf.setupInputs) && (!has(self.setupInputs) || self.setupInputs
                == oldSelf.setupInputs)
              message: A run's setupInputs cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.secrets) == has(oldSelf.secrets) && (!has(self.secrets) || self.secrets == oldSelf.secrets)
              message: A run's secrets cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.ownSecrets) == has(oldSelf.ownSecrets) && (!has(self.ownSecrets) || self.ownSecrets
                == oldSelf.ownSecrets)
              message: A run's ownSecrets cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.download) == has(oldSelf.download) && (!has(self.download) || self.download == oldSelf.download)
              message: A run's download cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.stdin) == has(oldSelf.stdin) && (!has(self.stdin) || self.stdin == oldSelf.stdin)
              message: A run's stdin cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.postMortem) == has(oldSelf.postMortem) && (!has(self.postMortem) || self.postMortem
                == oldSelf.postMortem)
              message: A run's postMortem cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.start) == has(oldSelf.start) && (!has(self.start) || self.start == oldSelf.start)
              message: A run's start cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.maxRestarts) == has(oldSelf.maxRestarts) && (!has(self.maxRestarts) || self.maxRestarts
                == oldSelf.maxRestarts)
              message: A run's maxRestarts cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.restartOnExitCodes) == has(oldSelf.restartOnExitCodes) && (!has(self.restartOnExitCodes)
                || self.restartOnExitCodes == oldSelf.restartOnExitCodes)
              message: A run's restartOnExitCodes cannot be changed; only cancel and priority can. Create a new
                run instead.
            - rule: has(self.maxInterruptions) == has(oldSelf.maxInterruptions) && (!has(self.maxInterruptions)
                || self.maxInterruptions == oldSelf.maxInterruptions)
              message: A run's maxInterruptions cannot be changed; only cancel and priority can. Create a new run
                instead.
            - rule: has(self.timeoutSeconds) == has(oldSelf.timeoutSeconds) && (!has(self.timeoutSeconds) || self.timeoutSeconds
                == oldSelf.timeoutSeconds)
              message: A run's timeoutSeconds cannot be changed; only cancel and priority can. Create a new run
                instead.
            - rule: has(self.queueTimeoutSeconds) == has(oldSelf.queueTimeoutSeconds) && (!has(self.queueTimeoutSeconds)
                || self.queueTimeoutSeconds == oldSelf.queueTimeoutSeconds)
              message: A run's queueTimeoutSeconds cannot be changed; only cancel and priority can. Create a new
                run instead.
            - rule: has(self.stallTimeoutSeconds) == has(oldSelf.stallTimeoutSeconds) && (!has(self.stallTimeoutSeconds)
                || self.stallTimeoutSeconds == oldSelf.stallTimeoutSeconds)
              message: A run's stallTimeoutSeconds cannot be changed; only cancel and priority can. Create a new
                run instead.
            - rule: has(self.hangTimeoutSeconds) == has(oldSelf.hangTimeoutSeconds) && (!has(self.hangTimeoutSeconds)
                || self.hangTimeoutSeconds == oldSelf.hangTimeoutSeconds)
              message: A run's hangTimeoutSeconds cannot be changed; only cancel and priority can. Create a new
                run instead.
            - rule: has(self.ignoreFindings) == has(oldSelf.ignoreFindings) && (!has(self.ignoreFindings) || self.ignoreFindings
                == oldSelf.ignoreFindings)
              message: A run's ignoreFindings cannot be changed; only cancel and priority can. Create a new run
                instead.
            - rule: has(self.failOnFindings) == has(oldSelf.failOnFindings) && (!has(self.failOnFindings) || self.failOnFindings
                == oldSelf.failOnFindings)
              message: A run's failOnFindings cannot be changed; only cancel and priority can. Create a new run
                instead.
            - rule: has(self.gracePeriodSeconds) == has(oldSelf.gracePeriodSeconds) && (!has(self.gracePeriodSeconds)
                || self.gracePeriodSeconds == oldSelf.gracePeriodSeconds)
              message: A run's gracePeriodSeconds cannot be changed; only cancel and priority can. Create a new
                run instead.
            - rule: has(self.ttlSecondsAfterFinished) == has(oldSelf.ttlSecondsAfterFinished) && (!has(self.ttlSecondsAfterFinished)
                || self.ttlSecondsAfterFinished == oldSelf.ttlSecondsAfterFinished)
              message: A run's ttlSecondsAfterFinished cannot be changed; only cancel and priority can. Create a
                new run instead.
            - rule: has(self.notify) == has(oldSelf.notify) && (!has(self.notify) || self.notify == oldSelf.notify)
              message: A run's notify cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.owner) == has(oldSelf.owner) && (!has(self.owner) || self.owner == oldSelf.owner)
              message: A run's owner cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.source) == has(oldSelf.source) && (!has(self.source) || self.source == oldSelf.source)
              message: A run's source cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.sweep) == has(oldSelf.sweep) && (!has(self.sweep) || self.sweep == oldSelf.sweep)
              message: A run's sweep cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: has(self.session) == has(oldSelf.session) && (!has(self.session) || self.session == oldSelf.session)
              message: A run's session cannot be changed; only cancel and priority can. Create a new run instead.
            - rule: (size(self.system) > 0) != has(self.systemSelector)
              message: A run needs either a system or a systemSelector, and cannot have both.
            - rule: self.start != 'Warm' || !has(self.env) || !self.env.exists(v, v.name.matches('^(JAX_|XLA_|TPU_|LIBTPU_|PYTHON|LD_)'))
              message: 'A Warm run cannot set JAX_*, XLA_*, TPU_*, LIBTPU_*, PYTHON* or LD_* variables: the runtime
                has already read them. Set them in the system''s spec.template, or use start: Primed or Fresh.'
            - rule: '!has(self.env) || !self.env.exists(v, v.name.matches(''^(TPUSYSTEM_.*|TPU_WORKER_(ID|HOSTNAMES)|TPU_PROCESS_ADDRESSES|MEGASCALE_(NUM_SLICES|SLICE_ID|COORDINATOR_ADDRESS|PORT)|JAX_COORDINATOR_(BIND_)?ADDRESS)$''))'
              message: A run cannot set TPUSYSTEM_* variables or those that give a worker its place in the slice.
                Remove them.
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
                - Queued
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
                description: A summary of the conditions. A run is Queued between attempts, too.
              reason:
                type: string
                description: Why it is in this phase, in one word.
              message:
                type: string
                description: The same for people.
              attempt:
                type: integer
                description: The latest attempt, counted from 1.
              restarts:
                type: integer
                description: How much of `maxRestarts` is spent.
              interruptions:
                type: integer
                description: How much of `maxInterruptions` is spent.
              system:
                type: string
                description: The system that it got. Absent while a run with a selector waits for any.
              systemUID:
                type: string
                description: The UID of the system that the latest attempt ran on.
              slices:
                type: integer
                description: How many slices the latest attempt had.
              outputPod:
                type: string
                description: The pod of JAX process 0 in the latest attempt.
              outputWorker:
                type: string
                description: Its worker, such as `2`, or `1/2` with several slices.
              queuedTime:
                type: string
                format: date-time
                description: When the operator first saw the run. It orders runs that were created within one second.
              startTime:
                type: string
                format: date-time
                description: When the first attempt began.
              completionTime:
                type: string
                format: date-time
                description: When the run ended.
              exitCode:
                type: integer
                description: 0 after success, or else the exit code of the worker at fault; 128 plus the number
                  for a signal.
              failure:
                type: object
                properties:
                  reason:
                    type: string
                    description: The kind of failure.
                  message:
                    type: string
                    description: What happened, for people.
                  attempt:
                    type: integer
                    description: The attempt that it ended.
                  slice:
                    type: integer
                    description: The slice of the worker whose own error it was.
                  worker:
                    type: integer
                    description: That worker's id. Absent when the evidence singles out none.
                  node:
                    type: string
                    description: Its node.
                  pod:
                    type: string
                    description: Its pod.
                  exitCode:
                    type: integer
                    description: Its exit code.
                  signal:
                    type: string
                    description: The signal that ended it.
                  output:
                    type: string
                    description: The end of one worker's output.
                  outputFrom:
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
                    description: That worker. If others gave up waiting for the one at fault, this and the exit
                      code are theirs.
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
                    description: Where the workers were when the run hung or stalled, or where all of them failed.
                  launch:
                    type: integer
                    description: The launch at which it hung or diverged, counted from 1 in each attempt.
                  place:
                    type: string
                    description: The line of the program at which it hung.
                required:
                - reason
                - message
                - attempt
                description: Why the latest attempt to fail did so.
              firstFailure:
                type: object
                properties:
                  reason:
                    type: string
                    description: The kind of failure.
                  message:
                    type: string
                    description: What happened, for people.
                  attempt:
                    type: integer
                    description: The attempt that it ended.
                  slice:
                    type: integer
                    description: The slice of the worker whose own error it was.
                  worker:
                    type: integer
                    description: That worker's id. Absent when the evidence singles out none.
                  node:
                    type: string
                    description: Its node.
                  pod:
                    type: string
                    description: Its pod.
                  exitCode:
                    type: integer
                    description: Its exit code.
                  signal:
                    type: string
                    description: The signal that ended it.
                  output:
                    type: string
                    description: The end of one worker's output.
                  outputFrom:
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
                    description: That worker. If others gave up waiting for the one at fault, this and the exit
                      code are theirs.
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
                    description: Where the workers were when the run hung or stalled, or where all of them failed.
                  launch:
                    type: integer
                    description: The launch at which it hung or diverged, counted from 1 in each attempt.
                  place:
                    type: string
                    description: The line of the program at which it hung.
                required:
                - reason
                - message
                - attempt
                description: 'The failure that the later ones may stem from: the first since the run last saved
                  anything.'
              failureSignature:
                type: string
                description: A hash of how and where the latest attempt failed. An attempt that only repeats it
                  is the last.
              warning:
                type: string
                description: What its user should know although it stopped nothing, such as a thread that died.
                  One a line.
              progress:
                type: object
                properties:
                  launches:
                    type: integer
                    description: How many computations that span all hosts every worker has launched.
                  program:
                    type: string
                    description: The name of the computation that makes a step.
                  stepSeconds:
                    type: number
                    description: The mean time between its latest launches.
                required:
                - launches
                description: How far the latest attempt has come. Written at most twice a minute, and when the attempt
                  ends.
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
                description: Present while something holds the run up. It stops nothing.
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
                      description: The workers that it is about. Empty when it is the program's, on all hosts alike.
                    launch:
                      type: integer
                      description: The launch at which it was seen, counted from 1 in each attempt.
                    attempt:
                      type: integer
                      description: The latest attempt that had it.
                  required:
                  - reason
                  - message
                description: What is wrong or wasteful although the run moves. They stop nothing, and stay when
                  it ends.
              time:
                type: object
                properties:
                  queued:
                    type: integer
                    description: Waiting for the first attempt, and for the next after giving way to a higher priority.
                  starting:
                    type: integer
                    description: From each attempt's start to its first launch, less compiling.
                  compiling:
                    type: integer
                    description: Tracing and compiling.
                  running:
                    type: integer
                    description: The useful rest of each attempt, in which the run got further than before.
                  checkpointing:
                    type: integer
                    description: Blocked on saving and restoring. Absent when no checkpoints are seen, so that it
                      is unknown.
                  inputWait:
                    type: integer
                    description: In which the chips had nothing to do between steps. It is counted only while `InputBound`
                      holds.
                  repeated:
                    type: integer
                    description: Doing again what a restart threw away.
                  unknown:
                    type: integer
                    description: 'After a restart, and either useful or repeated: nothing shows where the program
                      went on from.'
                  lost:
                    type: integer
                    description: Hangs, stopping after a failure, and the wait for the next attempt.
                description: Where the run's time has gone, in seconds, over all attempts.
              checkpoint:
                type: object
                properties:
                  time:
                    type: string
                    format: date-time
                    description: When it was completed.
                  launch:
                    type: integer
                    description: The launch after which its state was taken, counted from 1 in each attempt.
                  attempt:
                    type: integer
                    description: The attempt that saved it.
                  step:
                    type: integer
                    description: Its step, if its folder's name or `tpusystem.checkpoints()` gives one.
                  inMemory:
                    type: boolean
                    description: True for a local checkpoint.
                  inStorage:
                    type: object
                    properties:
                      time:
                        type: string
                        format: date-time
                        description: When it was completed.
                      step:
                        type: integer
                        description: Its step, if that is known.
                    required:
                    - time
                    description: Beside a local checkpoint, the last in storage. A run that resumes this one goes
                      on from there.
                required:
                - time
                - launch
                - attempt
                description: The last that was completed. Absent if none has been seen.
              resumes:
                type: object
                properties:
                  first:
                    type: object
                    properties:
                      name:
                        type: string
                        description: The run's name.
                      uid:
                        type: string
                        description: Its UID.
                    required:
                    - name
                    - uid
                    description: The first of these runs. Its name is the `TPUSYSTEM_RUN_NAME` of them all.
                  number:
                    type: integer
                    minimum: 1
                    description: How many runs came before this one.
                  outputsOf:
                    type: object
                    properties:
                      name:
                        type: string
                        description: The run's name.
                      uid:
                        type: string
                        description: Its UID.
                    required:
                    - name
                    - uid
                    description: The run in whose folder the outputs are. Absent if none of them has started.
                  inStorage:
                    type: boolean
                    description: True when that folder is in storage. Otherwise it is on the pods' disks.
                  ranksWithFiles:
                    type: string
                    description: A hexadecimal mask of the workers on whose disks that run left files.
                required:
                - first
                - number
                description: What it has taken over from the run that `resumeFrom` names.
              resumedBy:
                type: object
                properties:
                  name:
                    type: string
                    description: The run's name.
                  uid:
                    type: string
                    description: Its UID.
                required:
                - name
                - uid
                description: The run that has taken over its name and its output folder.
              after:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: As `spec.after` has it. It is also the name of its folder in `TPUSYSTEM_INPUT_DIR`.
                    run:
                      type: object
                      properties:
                        name:
                          type: string
                          description: The run's name.
                        uid:
                          type: string
                          description: Its UID.
                      required:
                      - name
                      - uid
                      description: The run of that name, or the latest one that has resumed it. Absent until there
                        is one.
                    succeeded:
                      type: boolean
                      description: True for all of them at once, when the last has succeeded.
                    inStorage:
                      type: boolean
                      description: True when its outputs are in storage.
                    outputWorkers:
                      type: string
                      description: Otherwise, the workers on whose disks it left some.
                  required:
                  - name
                description: The runs that `spec.after` names, as far as they have been found.
              serving:
                type: object
                properties:
                  address:
                    type: string
                    description: The Service's name and port, for pods in the same namespace.
                  ready:
                    type: boolean
                    description: True while the program is ready, and the Service leads to it.
                required:
                - address
                description: Its Service, once that has been made.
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
                description: Who hears of it.
              importSeconds:
                type: integer
                description: 'How long process 0 took to import installed packages, if 3 s or more. `start: Primed`
                  saves that.'
              accounting:
                type: object
                properties:
                  since:
                    type: string
                    format: date-time
                    description: When the present attempt, or the wait for the next, began.
                  before:
                    type: object
                    properties:
                      queued:
                        type: integer
                        description: Waiting for the first attempt, and for the next after giving way to a higher
                          priority.
                      starting:
                        type: integer
                        description: From each attempt's start to its first launch, less compiling.
                      compiling:
                        type: integer
                        description: Tracing and compiling.
                      running:
                        type: integer
                        description: The useful rest of each attempt, in which the run got further than before.
                      checkpointing:
                        type: integer
                        description: Blocked on saving and restoring. Absent when no checkpoints are seen, so that
                          it is unknown.
                      inputWait:
                        type: integer
                        description: In which the chips had nothing to do between steps. It is counted only while
                          `InputBound` holds.
                      repeated:
                        type: integer
                        description: Doing again what a restart threw away.
                      unknown:
                        type: integer
                        description: 'After a restart, and either useful or repeated: nothing shows where the program
                          went on from.'
                      lost:
                        type: integer
                        description: Hangs, stopping after a failure, and the wait for the next attempt.
                    description: '`time` as it was then.'
                  hungSeconds:
                    type: integer
                    description: Spent in this attempt's hangs that are over.
                  written:
                    type: string
                    format: date-time
                    description: When `progress` was last written.
                  blockedSeconds:
                    type: number
                    description: Spent in this attempt on checkpoints.
                  inputWaitSeconds:
                    type: number
                    description: Spent in this attempt with the chips waiting for all hosts.
                  workBefore:
                    type: object
                    properties:
                      furthest:
                        type: number
                        description: How far any attempt has come, in seconds of training since the run's beginning.
                      checkpoint:
                        type: object
                        properties:
                          step:
                            type: integer
                            description: -1 if it is unknown.
                          seconds:
                            type: number
                            description: How far the run had come then.
                        required:
                        - step
                        - seconds
                        description: The latest checkpoint.
                      firstReport:
                        type: object
                        properties:
                          step:
                            type: integer
                            description: -1 if it is unknown.
                          seconds:
                            type: number
                            description: How far the run had come then.
                        required:
                        - step
                        - seconds
                        description: The first `step` that the program reported.
                      lastReport:
                        type: object
                        properties:
                          step:
                            type: integer
                            description: -1 if it is unknown.
                          seconds:
                            type: number
                            description: How far the run had come then.
                        required:
                        - step
                        - seconds
                        description: The latest.
                      restoredAtFirst:
                        type: array
                        items:
                          type: integer
                        description: The steps of the checkpoints that the run began with, such as pretrained weights.
                      savesAreSeen:
                        type: boolean
                        description: The program has a checkpointer that tpusystem follows, and has saved in no
                          other way.
                    description: What earlier attempts have done.
                  work:
                    type: object
                    properties:
                      furthest:
                        type: number
                        description: How far any attempt has come, in seconds of training since the run's beginning.
                      checkpoint:
                        type: object
                        properties:
                          step:
                            type: integer
                            description: -1 if it is unknown.
                          seconds:
                            type: number
                            description: How far the run had come then.
                        required:
                        - step
                        - seconds
                        description: The latest checkpoint.
                      firstReport:
                        type: object
                        properties:
                          step:
                            type: integer
                            description: -1 if it is unknown.
                          seconds:
                            type: number
                            description: How far the run had come then.
                        required:
                        - step
                        - seconds
                        description: The first `step` that the program reported.
                      lastReport:
                        type: object
                        properties:
                          step:
                            type: integer
                            description: -1 if it is unknown.
                          seconds:
                            type: number
                            description: How far the run had come then.
                        required:
                        - step
                        - seconds
                        description: The latest.
                      restoredAtFirst:
                        type: array
                        items:
                          type: integer
                        description: The steps of the checkpoints that the run began with, such as pretrained weights.
                      savesAreSeen:
                        type: boolean
                        description: The program has a checkpointer that tpusystem follows, and has saved in no
                          other way.
                    description: The same, with this attempt.
                  resumedAt:
                    type: number
                    description: How far the run had come at the point from which this attempt went on, if that
                      is known.
                  isSettled:
                    type: boolean
                    description: This attempt has run for long enough to show where it went on from, if it ever
                      will.
                required:
                - since
                - before
                description: What the operator works `time` out from.
              paused:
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
                description: The workers that wait in a debugger, up to 32.
              storage:
                type: object
                properties:
                  runsFolder:
                    type: string
                    description: The system's `runsFolder`, as it was for the latest attempt.
                  slices:
                    type: integer
                    description: How many slices wrote there.
                  hosts:
                    type: integer
                    description: How many workers each had.
                  python:
                    type: string
                    description: The interpreter in the reader's image.
                  reader:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The template of a pod that mounts the folder and takes no TPU, for `logs` and `cp`.
                required:
                - runsFolder
                - slices
                - hosts
                - python
                - reader
                description: Where its logs and results outlive the pods. Absent when they do not.
              outputPath:
                type: string
                description: Its `TPUSYSTEM_OUTPUT_DIR` on the workers.
              heldOutputs:
                type: object
                properties:
                  bytes:
                    type: integer
                    description: How much there is. An empty file counts as one byte, and a worker whose agent is
                      down as none.
                  workers:
                    type: string
                    description: The workers that have some, such as `0-3`.
                  pods:
                    type: string
                    description: A hash of those workers' pods, by which the operator notices that one has gone.
                required:
                - bytes
                - workers
                - pods
                description: What it has written that is only on its pods' disks, and stays there until it is fetched.
              smallOutputs:
                type: array
                items:
                  type: object
                  properties:
                    workers:
                      type: string
                      description: The workers that wrote exactly these files, such as `0-3`.
                    bytes:
                      type: integer
                      description: Their size on each.
                    data:
                      type: string
                      description: A zip archive in base64. `kubectl tpu cp` reads it.
                  required:
                  - workers
                  - bytes
                  - data
                description: Without storage, outputs of up to 32 KiB when compressed are kept here, so that they
                  hold no pods.
              outputWorkers:
                type: string
                description: The workers on whose disks it left outputs, fetched or not, such as `0-3`.
              lostOutputs:
                type: string
                description: Says which of its outputs have gone with their pods before anybody fetched them.
              retained:
                type: string
                description: Says why it is still here although `ttlSecondsAfterFinished` has passed.
              ranksWithFiles:
                type: string
                description: A hexadecimal mask of the workers that would lose files with their pods, so that a
                  restart can warn.
              excerpts:
                type: array
                items:
                  type: object
                  properties:
                    attempt:
                      type: integer
                      description: The attempt that printed it.
                    worker:
                      type: string
                      description: Such as `2`, or `1/2` with several slices.
                    pod:
                      type: string
                      description: That worker's pod.
                    data:
                      type: string
                      description: The start and the end of its output, compressed with zlib, in base64. `kubectl
                        tpu logs` reads it.
                  required:
                  - attempt
                  - worker
                  - pod
                  - data
                description: Of process 0 in the first and the latest attempt, and of the latest culprit.
              history:
                type: array
                items:
                  type: object
                  properties:
                    attempt:
                      type: integer
                      description: Its number.
                    system:
                      type: string
                      description: The system that it ran on.
                    accelerator:
                      type: string
                      description: That system's generation.
                    slices:
                      type: integer
                      description: How many slices it had.
                    chips:
                      type: integer
                      description: 'How many chips it held. 0 with `platform: cpu`.'
                    simulated:
                      type: boolean
                      description: True when CPU devices stood in for them.
                    start:
                      type: string
                      format: date-time
                      description: When it began.
                    end:
                      type: string
                      format: date-time
                      description: When it ended.
                    lostSeconds:
                      type: integer
                      description: The part of it that went to hangs, and to stopping after a failure.
                    checkpointingSeconds:
                      type: integer
                      description: The part in which it was blocked on checkpoints.
                    repeatedSeconds:
                      type: integer
                      description: The part in which it did again what a restart had thrown away.
                    unknownSeconds:
                      type: integer
                      description: The part that may have been such.
                    startingSeconds:
                      type: integer
                      description: The part before its first launch, less compiling.
                    compilingSeconds:
                      type: integer
                      description: The part in which it traced and compiled.
                    inputWaitSeconds:
                      type: integer
                      description: The part in which the chips waited for all hosts.
                    failure:
                      type: string
                      description: The reason for which it ended, unless it succeeded or was cancelled.
                    culprit:
                      type: string
                      description: The node that was at fault.
                    outputPod:
                      type: string
                      description: The pod of JAX process 0.
                    outputWorker:
                      type: string
                      description: Its worker.
                  required:
                  - attempt
                  - system
                  - accelerator
                  - chips
                  - start
                description: Where and when each of the latest 50 attempts ran.
              reported:
                type: object
                additionalProperties:
                  type: string
                description: The latest numbers that the program gave to `tpusystem.report`. They are text, as one
                  may be `nan`.
            description: What has become of the run.
            default: {}
