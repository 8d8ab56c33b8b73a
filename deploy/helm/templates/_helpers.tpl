{{- define "sluice.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sluice.labels" -}}
{{ include "sluice.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "sluice.adminSecret" -}}
{{ .Values.adminSecret | default (printf "%s-admin" .Release.Name) }}
{{- end }}

{{/* sluice.yaml: the user's config, and the keys that the pod depends on. */}}
{{- define "sluice.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $admin := $config.admin | default dict }}
{{- if not $config.ingress }}
  {{- fail "config has no ingress; start from examples/edge.yaml or examples/hub.yaml" }}
{{- end }}
{{- if or $config.site $config.data $admin.listen $admin.token $admin.anonymous }}
  {{- fail "the chart sets site, data, admin.listen and admin.token in the config; use the values site and adminSecret" }}
{{- end }}
{{- if and .Values.site (gt (int .Values.replicas) 1) }}
  {{- fail "replicas cannot share a site; leave site out, and each is named like its pod" }}
{{- end }}
{{- $admin = merge (dict "listen" ":9600" "token" (dict "file" "admin.token")) $admin }}
{{- merge (dict "site" "${SITE}" "data" "/var/lib/sluice" "admin" $admin) $config | toYaml }}
{{- end }}

{{/* A JSON list of what the config's listeners bind off loopback. listeners.json is generated
from each type's description: its protocols, and then the keys that change them. */}}
{{- define "sluice.ports" -}}
{{- $ports := list }}
{{- range $name, $_ := .Values.service.ports }}
  {{- if not (hasKey ($.Values.config.ingress | default dict) $name) }}
    {{- fail (printf "service.ports.%s: the config has no ingress of that name" $name) }}
  {{- end }}
{{- end }}
{{- range $name, $in := .Values.config.ingress }}
  {{- $listen := $in.listen | default "" | toString }}
  {{- if and $listen (not (regexMatch `^(127\.|localhost:|\[::1\])` $listen)) }}
    {{- $port := regexFind `:[0-9]+$` $listen | trimPrefix ":" | atoi }}
    {{- if not $port }}
      {{- fail (printf "config.ingress.%s.listen: a Service needs a fixed port; write it like \":1883\"" $name) }}
    {{- end }}
    {{- $protocols := list "TCP" }}
    {{- range get ($.Files.Get "listeners.json" | fromJson) ($in.type | default "" | lower) | default list }}
      {{- $value := get $in (.key | default "") }}
      {{- if or (not .key) (and $value (or (not .value) (eq .value ($value | toString | lower)))) }}
        {{- $protocols = .protocols }}
      {{- end }}
    {{- end }}
    {{- range $protocols }}
      {{- $outside := get $.Values.service.ports $name | default $port | int }}
      {{- $ports = append $ports (dict "name" (printf "%s-%d" (lower .) $port) "protocol" . "port" $port "outside" $outside) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $ports }}
{{- end }}
