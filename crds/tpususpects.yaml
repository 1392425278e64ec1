# Generated from lib/tpusystem/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpususpects.tpusystem.dev
  labels:
    app.kubernetes.io/version: 0.2.0
spec:
  group: tpusystem.dev
  scope: Cluster
  names:
    kind: TPUSuspect
    plural: tpususpects
    singular: tpususpect
    shortNames:
    - tpususp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.kind
      priority: 0
    - name: Location
      type: string
      jsonPath: .status.location
      priority: 0
    - name: State
      type: string
      jsonPath: .status.state
      priority: 0
    - name: Failures
      type: integer
      jsonPath: .status.failures
      priority: 0
    - name: Teams
      type: integer
      jsonPath: .status.teams
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Id
      type: string
      jsonPath: .spec.id
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A record of the failures of one node, node pool or cube, across all systems that used it.
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              kind:
                enum:
                - Node
                - Pool
                - Cube
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: A record is about one piece of hardware. Make another.
                description: The kind of hardware.
              id:
                type: string
                minLength: 1
                maxLength: 253
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: A record is about one piece of hardware. Make another.
                description: Identifies the hardware. A cube's is its `gke-tpu-partition-4x4x4-id` label. A node's
                  is the first that exists of its labels `gce-topology-host` and `gke-tpu-partition-2x2x1-id`, its
                  instance id and its UID. A pool's is a hash of its nodes' ids.
              verdict:
                enum:
                - Confirmed
                - Cleared
                type: string
                description: '`Confirmed` marks the hardware as bad, so that no system is placed on it. `Cleared`
                  means that its failures so far no longer count.'
            required:
            - kind
            - id
            description: The spec identifies the hardware, and holds an administrator's decision about it.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                default: -1
                description: The generation of the spec that this status describes.
              state:
                enum:
                - Suspected
                - Confirmed
                - Cleared
                type: string
                description: A new failure makes cleared hardware Suspected again.
              location:
                type: string
                description: The name of its node or node pool, when it was last seen.
              gone:
                type: boolean
                description: True while the hardware is not in the cluster. Another machine may have its name.
              failures:
                type: integer
                description: The failures that count.
              teams:
                type: integer
                description: From how many namespaces they came.
              clearedAt:
                type: string
                format: date-time
                description: Failures before this do not count.
              expiresAt:
                type: string
                format: date-time
                description: When the record is deleted. That of confirmed hardware stays while the hardware is
                  in the cluster.
              evidence:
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
                    location:
                      type: string
                      description: The name that the node or node pool had then.
                    team:
                      type: string
                      description: Stands for the namespace. It is the same within one record only, and does not
                        reveal the name.
                  required:
                  - id
                  - time
                  - reason
                  - witness
                  - location
                  - team
                description: The latest failures, the oldest first.
            description: What the operator has gathered.
            default: {}
