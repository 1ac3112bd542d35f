apiVersion: v2
name: coroner
description: Confirms that a bare-metal node is dead, then removes its pods and its Node
type: application
version: 0.3.0
appVersion: 0.3.0
# From here on a pod-bound token names its node, which is how agents enrol.
kubeVersion: ">=1.30.0-0"
