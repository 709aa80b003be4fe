{{- $name := .Values.clusterName | default .Release.Name }}
{{- $label := printf "%s-%s" (regexReplaceAll "[._]" (lower $name) "-") .Values.userHash }}
{{- if gt (len $label) 42 }}{{ fail "clusterName is too long: SkyPilot would shorten it with a hash" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $label }}
data:
  jobs.json: {{ toJson .Values.jobs | quote }}
  {{- (.Files.Glob "files/*.py").AsConfig | nindent 2 }}
{{- if gt (int .Values.nodes) 1 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $label }}-head
spec:
  selector: {component: {{ $label }}-head}
  ports: [{port: 6380}]
{{- end }}
{{- range $rank := until (int .Values.nodes) }}
{{- $node := ternary "head" (printf "worker%d" $rank) (eq $rank 0) }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $label }}-{{ $node }}
  labels:
    {{- range $.Values.labelKeys }}
    {{ . }}: {{ $label }}
    {{- end }}
    component: {{ $label }}-{{ $node }}
    parent: skypilot
    ray-cluster-name: {{ $label }}
    ray-node-type: {{ ternary "head" "worker" (eq $rank 0) }}
    skypilot-head-node: {{ ternary "1" "0" (eq $rank 0) | quote }}
    skypilot-user: {{ $.Values.user | quote }}
  annotations:
    {{- merge (dict "skypilot-cluster-name" $name "skypilot-user" $.Values.user) $.Values.annotations | toYaml | nindent 4 }}
spec:
  {{- $command := list "python3" "/stand-in/node.py" (toString $rank) (toString $.Values.nodes) (printf "%s-head" $label) $.Values.userHash }}
  {{- if $.Values.command }}{{ $command = list "bash" "-c" $.Values.command }}{{ end }}
  {{- $container := dict "name" "ray-node" "image" $.Values.image "command" $command "volumeMounts" (list (dict "name" "stand-in" "mountPath" "/stand-in")) }}
  {{- $spec := dict "restartPolicy" "Never" "terminationGracePeriodSeconds" 1 "volumes" (list (dict "name" "stand-in" "configMap" (dict "name" $label))) }}
  {{- $_ := set $spec "containers" (list (mergeOverwrite $container $.Values.container)) }}
  {{- mergeOverwrite $spec $.Values.podSpec | toYaml | nindent 2 }}
{{- end }}
