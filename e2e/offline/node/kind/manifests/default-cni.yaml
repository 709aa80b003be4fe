{apiVersion: v1, kind: ConfigMap, metadata: {name: cni-is-built-in, namespace: kube-system}}
