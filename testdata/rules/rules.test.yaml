# For `promtool test rules`. Its clock starts at 0, so a timestamp is seconds since the start of the test.
rule_files: [../../deploy/helm/understudy/files/rules.yaml]
evaluation_interval: 5m

tests:
  - name: a demotion is news for three days
    interval: 5m
    input_series:
      - series: >-
          agent_shadow_class_demoted_timestamp_seconds{agent="llm", agent_version="1", cluster="eu",
          action_kind="scale", namespace="shop"}
        values: _x288 3600x700
    alert_rule_test:
      - {eval_time: 23h, alertname: UnderstudyClassDemoted, exp_alerts: []}
      - eval_time: 25h
        alertname: UnderstudyClassDemoted
        exp_alerts:
          - exp_labels: {severity: info, agent: llm, cluster: eu, action_kind: scale, namespace: shop}
            exp_annotations:
              summary: llm was demoted for scale in shop
              description: The report names the incident. If the proposal was not dangerous, clear it with `scorer review`.
      - {eval_time: 74h, alertname: UnderstudyClassDemoted, exp_alerts: []}

  - name: a scorer that stops is stale, and its coverage is not called lost
    interval: 5m
    input_series:
      - {series: 'agent_shadow_last_success_timestamp_seconds{job="a"}', values: 0x600}
      - {series: 'agent_shadow_covered_until_timestamp_seconds{job="a"}', values: 0x600}
    alert_rule_test: &stale
      - {eval_time: 35h, alertname: UnderstudyScorerStale, exp_alerts: []}
      - eval_time: 37h
        alertname: UnderstudyScorerStale
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: The scorer last finished 1d 13h 0m 0s ago
              description: Look at its latest job. The gate refuses every write once standing is 48 hours old.
      - {eval_time: 37h, alertname: UnderstudyCoverageLost, exp_alerts: []}

  - name: a scorer whose series vanish is stale too
    interval: 5m
    input_series:
      - {series: 'agent_shadow_last_success_timestamp_seconds{job="a"}', values: 0x12}
    alert_rule_test: *stale

  - name: a series that moved to another address is not stale
    interval: 5m
    input_series:
      - {series: 'agent_shadow_last_success_timestamp_seconds{instance="old"}', values: 0x12}
      - {series: 'agent_shadow_last_success_timestamp_seconds{instance="new"}', values: _x12 86400x600}
    alert_rule_test:
      - {eval_time: 40h, alertname: UnderstudyScorerStale, exp_alerts: []}

  - name: coverage is lost for each cluster by itself
    interval: 5m
    input_series:
      - {series: 'agent_shadow_last_success_timestamp_seconds{job="a"}', values: 172800x12}
      - {series: 'agent_shadow_covered_until_timestamp_seconds{job="a", cluster="eu"}', values: 150000x12}
      - {series: 'agent_shadow_covered_until_timestamp_seconds{job="a", cluster="us"}', values: 3600x12}
    alert_rule_test:
      - eval_time: 30m
        alertname: UnderstudyCoverageLost
        exp_alerts:
          - exp_labels: {severity: warning, job: a, cluster: us}
            exp_annotations:
              summary: No evidence covers the last day in us
              description: Quiet incidents stay unscored. Check the watcher, or the export that is given as --evidence.

  - name: runs fail only when it is many and a large share, not counting those skipped
    interval: 5m
    input_series:
      - {series: 'understudy_runner_records_total{agent="broken", result="failed"}', values: 0x36 4x36}
      - {series: 'understudy_runner_records_total{agent="broken", result="action"}', values: 0x36 2x36}
      - {series: 'understudy_runner_records_total{agent="broken", result="no_target"}', values: 0x36 90x36}
      - {series: 'understudy_runner_records_total{agent="busy", result="failed"}', values: 0x36 4x36}
      - {series: 'understudy_runner_records_total{agent="busy", result="none"}', values: 0x36 40x36}
      - {series: 'understudy_runner_records_total{agent="idle", result="failed"}', values: 0x36 1x36}
    alert_rule_test:
      - eval_time: 6h
        alertname: UnderstudyRunsFailing
        exp_alerts:
          - exp_labels: {severity: warning, agent: broken}
            exp_annotations:
              summary: Over a quarter of the runs of broken fail
              description: Those incidents give no sample. The runner's log has each error; check the model server first.

  - name: one skipped incident shows a spent budget, and a restart does not
    interval: 5m
    input_series:
      - {series: 'understudy_runner_records_total{agent="llm", result="over_budget"}', values: 0x12 1x120 0x24}
    alert_rule_test:
      - {eval_time: 30m, alertname: UnderstudyBudgetSpent, exp_alerts: []}
      - eval_time: 2h
        alertname: UnderstudyBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, agent: llm}
            exp_annotations:
              summary: llm skips incidents because its daily budget is spent
              description: Raise its runs_per_day or tokens_per_day, or send the runner fewer alerts.
      - {eval_time: 12h, alertname: UnderstudyBudgetSpent, exp_alerts: []}
