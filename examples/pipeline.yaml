# Two runs for a Git repository, which may be applied in any order. The second starts once the first has
# succeeded, and reads what that wrote. It needs the system of system.yaml.
apiVersion: tpusystem.dev/v1alpha1
kind: TPURun
metadata:
  name: evaluate
spec:
  system: demo
  after: [prepare]
  command: [cat, $(TPUSYSTEM_INPUT_DIR)/prepare/words.txt]
---
apiVersion: tpusystem.dev/v1alpha1
kind: TPURun
metadata:
  name: prepare
spec:
  system: demo
  command: [sh, -c, 'echo ready > "$TPUSYSTEM_OUTPUT_DIR/words.txt"']
