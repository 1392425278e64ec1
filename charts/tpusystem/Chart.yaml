apiVersion: v2
name: tpusystem
description: Brings up TPU slices, proves that they work, and runs JAX programs on them
type: application
# `make generate` sets both versions.
version: 0.2.0
appVersion: 0.2.0
# Scheduling gates are stable, and a gated pod's selectors can be narrowed, from here on.
kubeVersion: ">=1.30.0-0"
