# For `promtool test rules`, beside a copy of deploy/prometheus-rules.yml.
rule_files: [prometheus-rules.yml]
tests:
  - name: one of two hosts dies, in a job of any name, and stays down for two days
    interval: 1m
    input_series:
      - {series: 'up{job="events", instance="a"}', values: 1+0x5 0+0x3000}
      - {series: 'andon_ready{job="events", instance="a"}', values: 1+0x5 stale}
      - {series: 'up{job="events", instance="b"}', values: 1+0x3005}
      - {series: 'andon_ready{job="events", instance="b"}', values: 1+0x3005}
      - {series: 'up{job="printer", instance="c"}', values: 0+0x3005}
    alert_rule_test:
      - {eval_time: 5m, alertname: AndonDown}
      - eval_time: 8m
        alertname: AndonDown
        exp_alerts: &a-is-down
          - exp_labels: {severity: critical, job: events, instance: a}
            exp_annotations: {summary: a does not answer}
      - {eval_time: 48h, alertname: AndonDown, exp_alerts: *a-is-down}
      - {eval_time: 48h, alertname: AndonAbsent}

  - name: a host has never started
    interval: 1m
    input_series:
      - {series: 'up{job="andon", instance="a"}', values: 0+0x10}
    alert_rule_test:
      - eval_time: 3m
        alertname: AndonDown
        exp_alerts:
          - exp_labels: {severity: critical, job: andon, instance: a}
            exp_annotations: {summary: a does not answer}

  - name: the target itself is gone
    interval: 1m
    input_series:
      - {series: 'up{job="events", instance="a"}', values: 1+0x5 stale}
      - {series: 'andon_ready{job="events", instance="a"}', values: 1+0x5 stale}
    alert_rule_test:
      - eval_time: 15m
        alertname: AndonAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: no Andon host reports any metrics}

  - name: one loop keeps failing, and another recovers at once
    interval: 1m
    input_series:
      - {series: 'andon_stalled{instance="a", what="outbox"}', values: 0 1+0x10}
      - {series: 'andon_stalled{instance="a", what="timers"}', values: 0 0 0 0 1 1 0+0x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: AndonStalled
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, what: outbox}
            exp_annotations: {summary: outbox keeps failing on a}
