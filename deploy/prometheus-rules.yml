# Example alert rules. With several hosts, each reports the whole service's dead letters, backlog and outbox.
groups:
  - name: andon
    rules:
      # A process that is gone reports nothing, so no rule on its own metrics can fire. A target counts as Andon's
      # if its job is named so, or if it has reported as Andon in the last week.
      - alert: AndonDown
        expr: up{job=~"(?i).*andon.*"} == 0 or (up == 0 and on (job, instance) last_over_time(andon_ready[7d]))
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      # Service discovery drops a target that has gone, and its `up` with it.
      - alert: AndonAbsent
        expr: absent(andon_ready)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "no Andon host reports any metrics"}
      - alert: AndonStalled
        expr: andon_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.what }} keeps failing on {{ $labels.instance }}"}
      - alert: AndonNotReady
        expr: andon_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} takes no new events"}
      - alert: AndonQueueDown
        expr: andon_queue_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.queue }} is out of reach"}
      - alert: AndonPluginStopped
        expr: andon_plugin_status{status=~"breaker_open|missing|refused"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.plugin }} is not serving: {{ $labels.status }}"}
      - alert: AndonReleaseRefused
        expr: andon_plugin_file_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "the file of {{ $labels.plugin }} is refused or rolled back"}
      - alert: AndonDeadLetters
        expr: max by (job, plugin, cause) (andon_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.plugin }} has {{ $value }} dead letters: {{ $labels.cause }}"}
      - alert: AndonBacklogGrows
        expr: max by (job, plugin) (andon_events_waiting > 1000 and deriv(andon_events_waiting[10m]) > 0)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} events wait for {{ $labels.plugin }}"}
      - alert: AndonSlow
        expr: histogram_quantile(0.99, sum by (job, plugin, le) (rate(andon_latency_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.plugin }} is slow to finish its events"}
