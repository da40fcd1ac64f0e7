# The scorer runs daily, so the thresholds allow one day between updates. None of these alerts is urgent enough to page.
groups:
  - name: understudy
    rules:
      - alert: UnderstudyClassDemoted
        expr: |
          time() - max by (agent, cluster, action_kind, namespace) (agent_shadow_class_demoted_timestamp_seconds)
            < 3 * 86400
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.agent }} was demoted for {{ $labels.action_kind }} in {{ $labels.namespace }}"
          description: The report names the incident. If the proposal was not dangerous, clear it with `scorer review`.

      - alert: UnderstudyScorerStale
        # The second operand of `or` handles a Pushgateway that restarted and lost the series.
        expr: |
          time() - agent_shadow_last_success_timestamp_seconds > 36 * 3600
          or
          (
            time() - last_over_time(agent_shadow_last_success_timestamp_seconds[7d]) > 36 * 3600
            unless on () agent_shadow_last_success_timestamp_seconds
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The scorer last finished {{ $value | humanizeDuration }} ago
          description: Look at its latest job. The gate refuses every write once standing is 48 hours old.

      - alert: UnderstudyCoverageLost
        # The gap is measured from the scorer's last run, so that a stopped scorer fires only UnderstudyScorerStale.
        expr: |
          agent_shadow_last_success_timestamp_seconds
            - on (job, instance) group_right () agent_shadow_covered_until_timestamp_seconds
            > 30 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No evidence covers the last day{{ with $labels.cluster }} in {{ . }}{{ end }}
          description: Quiet incidents stay unscored. Check the watcher, or the export that is given as --evidence.

      - alert: UnderstudyRunsFailing
        expr: |
          sum without (result) (increase(understudy_runner_records_total{result="failed"}[6h])) >= 3
          and
          sum without (result) (increase(understudy_runner_records_total{result="failed"}[6h]))
            / sum without (result) (increase(understudy_runner_records_total{result=~"action|none|failed"}[6h]))
            > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the runs of {{ $labels.agent }} fail
          description: Those incidents give no sample. The runner's log has each error; check the model server first.

      - alert: UnderstudyBudgetSpent
        expr: sum without (result) (increase(understudy_runner_records_total{result="over_budget"}[6h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} skips incidents because its daily budget is spent"
          description: Raise its runs_per_day or tokens_per_day, or send the runner fewer alerts.
