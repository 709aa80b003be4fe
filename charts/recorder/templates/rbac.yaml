apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "recorder.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "recorder.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  # SkyPilot's job table and log files are inside its pods.
  # A WebSocket exec is a GET; API servers from 1.35 on ask for create as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- if .Values.kubeflow }}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get, list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "recorder.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "recorder.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "recorder.name" . }}, namespace: {{ .Release.Namespace | quote }}}
