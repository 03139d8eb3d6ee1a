# promtool test rules alerts_test.yml
#
# Each test has one job that fires the alert, and others that come close and must not.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 30s

tests:
  - name: Stall
    interval: 30s
    input_series:
      - {series: 'ddpd_job_stalled{job_name="a \"b\"\n<i>&", instance="a"}', values: 0x3 1x3 0x3}
      - {series: 'ddpd_job_stalled{job_name="a \"b\"\n<i>&", instance="b"}', values: 0x3 1x3 0x3}
      - {series: 'ddpd_worker_stalled{job_name="a \"b\"\n<i>&", rank="0", host="gpu01"}', values: 0x11}
      - {series: 'ddpd_worker_stalled{job_name="a \"b\"\n<i>&", rank="2", host="gpu02"}', values: 0x3 1x3 0x3}
      - {series: 'ddpd_worker_stalled{job_name="a \"b\"\n<i>&", rank="3", host="gpu02"}', values: 0x3 1x3 0x3}
      - {series: 'ddpd_job_stalled{job_name="healthy"}', values: 0x11}
    alert_rule_test:
      - {alertname: DdpdJobStalled, eval_time: 1m}
      - alertname: DdpdJobStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job_name: "a \"b\"\n<i>&", severity: critical}
            exp_annotations:
              summary: 'Job "a \"b\"\n<i>&" is stalled: it waits for rank 2 on gpu02 (2 ranks in all).'
              action: >-
                Read that rank's stack, logs/attempt-A/rank-R.stack in the run's folder. Kill the rank to
                end the attempt, or set stall.fail_after to have ddpd do so. See docs/hangs.md.
              dashboard: http://127.0.0.1:3000/d/ddpd-job?var-job=a+%22b%22%0A%3Ci%3E%26
      - {alertname: DdpdJobStalled, eval_time: 5m}

  - name: Straggler
    interval: 30s
    input_series:
      - {series: 'ddpd_step_duration_seconds_sum{job_name="slow", rank="0"}', values: 0+30x20}
      - {series: 'ddpd_step_duration_seconds_sum{job_name="slow", rank="1"}', values: 0+30x20}
      - {series: 'ddpd_comm_wait_seconds_total{job_name="slow", rank="0"}', values: 0+10x20}
      - {series: 'ddpd_comm_wait_seconds_total{job_name="slow", rank="1"}', values: 0+5x20}
      - {series: 'ddpd_phase_duration_seconds_sum{job_name="slow", rank="0", phase="forward"}', values: 0+4x20}
      - {series: 'ddpd_phase_duration_seconds_sum{job_name="slow", rank="1", phase="forward"}', values: 0+8x20}
      # Slow for two minutes only.
      - {series: 'ddpd_step_duration_seconds_sum{job_name="brief", rank="0"}', values: 0+30x20}
      - {series: 'ddpd_step_duration_seconds_sum{job_name="brief", rank="1"}', values: 0+30x20}
      - {series: 'ddpd_comm_wait_seconds_total{job_name="brief", rank="0"}', values: 0x8 15+15x3 60x7}
      # 50% slower, which is 1% of the step.
      - {series: 'ddpd_step_duration_seconds_sum{job_name="harmless", rank="0"}', values: 0+30x20}
      - {series: 'ddpd_step_duration_seconds_sum{job_name="harmless", rank="1"}', values: 0+30x20}
      - {series: 'ddpd_comm_wait_seconds_total{job_name="harmless", rank="0"}', values: 0+29.4x20}
      - {series: 'ddpd_comm_wait_seconds_total{job_name="harmless", rank="1"}', values: 0+29.1x20}
    alert_rule_test:
      - {alertname: DdpdStraggler, eval_time: 4m}
      - alertname: DdpdStraggler
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job_name: slow, rank: "1", severity: warning}
            exp_annotations:
              summary: Rank 1 of job "slow" works 25% longer than the median rank, mostly in forward.
              action: >-
                In forward or backward, look for a throttled or shared device on its host, or for larger
                batches. In rest, look at its data loader, and at work that only this rank does. Another
                hook will not help. See docs/diagnosis.md.
              dashboard: http://127.0.0.1:3000/d/ddpd-job?var-job=slow

  - name: Guard
    interval: 1m
    input_series:
      - {series: 'ddpd_guard_findings_total{job_name="j", kind="diverged", instance="a"}', values: 0 0 1x5}
      - {series: 'ddpd_guard_findings_total{job_name="j", kind="diverged", instance="b"}', values: 0 0 1x5}
      - {series: 'ddpd_guard_findings_total{job_name="j", kind="non_finite"}', values: 0x7}
    alert_rule_test:
      - {alertname: DdpdGuardFinding, eval_time: 1m}
      - alertname: DdpdGuardFinding
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job_name: j, kind: diverged, severity: critical}
            exp_annotations:
              summary: The guard of job "j" has a finding of kind diverged.
              action: >-
                Run `ddpd status` or `ddpd report` for the rank, the step and the parameter. Checkpoints
                from after that step may be wrong. See docs/guard.md.
              dashboard: http://127.0.0.1:3000/d/ddpd-job?var-job=j

  - name: Restart loop
    interval: 1m
    input_series:
      - {series: 'ddpd_job_restarts_total{job_name="looping"}', values: 0 1 2 3x20}
      - {series: 'ddpd_job_restarts_total{job_name="two nodes", instance="a"}', values: 0 1 2x20}
      - {series: 'ddpd_job_restarts_total{job_name="two nodes", instance="b"}', values: 0 1 2x20}
      - {series: 'ddpd_job_restarts_total{job_name="run again"}', values: 7 7 0x20}
      - {series: 'ddpd_job_restarts_total{job_name="ended"}', values: 0 1 2 3x20}
      - {series: 'ddpd_job_exit_code{job_name="ended"}', values: _ _ _ 1x20}
    alert_rule_test:
      - {alertname: DdpdRestartLoop, eval_time: 2m}
      - alertname: DdpdRestartLoop
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job_name: looping, severity: critical}
            exp_annotations:
              summary: Job "looping" has restarted 3 times in 15 minutes.
              action: >-
                Run `ddpd report` on the run's folder for the rank that failed first, and read its log. If
                it is always one host, take that out; if always one error, stop the job and fix it.
              dashboard: http://127.0.0.1:3000/d/ddpd-job?var-job=looping
      - {alertname: DdpdRestartLoop, eval_time: 20m}

  - name: Latency regression, from minute 20
    interval: 30s
    input_series:
      - {series: 'ddpd_hook_duration_seconds_count{job_name="link", rank="0", op="rpc_dense"}', values: 0+100x80}
      - {series: 'ddpd_hook_duration_seconds_sum{job_name="link", rank="0", op="rpc_dense"}', values: 0+1x40 42+2x39}
      # Only the rank that waits for a straggler.
      - {series: 'ddpd_hook_duration_seconds_count{job_name="late", rank="0"}', values: 0+100x80}
      - {series: 'ddpd_hook_duration_seconds_count{job_name="late", rank="1"}', values: 0+100x80}
      - {series: 'ddpd_hook_duration_seconds_sum{job_name="late", rank="0"}', values: 0+1x40 49+9x39}
      - {series: 'ddpd_hook_duration_seconds_sum{job_name="late", rank="1"}', values: 0+1x80}
      # A switch to a slower hook.
      - {series: 'ddpd_hook_duration_seconds_count{job_name="switch", rank="0", hook="int8"}', values: 0+100x40 4000x39}
      - {series: 'ddpd_hook_duration_seconds_sum{job_name="switch", rank="0", hook="int8"}', values: 0+1x40 40x39}
      - {series: 'ddpd_hook_duration_seconds_count{job_name="switch", rank="0", hook="rpc"}', values: _x40 0+100x40}
      - {series: 'ddpd_hook_duration_seconds_sum{job_name="switch", rank="0", hook="rpc"}', values: _x40 0+4x40}
      # From 0.1 to 0.5 ms.
      - {series: 'ddpd_hook_duration_seconds_count{job_name="tiny", rank="0"}', values: 0+10000x80}
      - {series: 'ddpd_hook_duration_seconds_sum{job_name="tiny", rank="0"}', values: 0+1x40 45+5x39}
    alert_rule_test:
      - {alertname: DdpdHookLatencyRegression, eval_time: 25m}
      - alertname: DdpdHookLatencyRegression
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job_name: link, op: rpc_dense, severity: warning}
            exp_annotations:
              summary: rpc_dense of job "link" takes 2.0 times as long as usual, on every rank.
              action: >-
                If the bytes of a step are as before, look for other traffic, a degraded link, or busy
                cores or parameter servers. If the link stays slow, `ddpd switch-hook int8` sends a
                quarter of the bytes, at some loss of precision.
              dashboard: http://127.0.0.1:3000/d/ddpd-hooks?var-job=link

  - name: Unsigned messages
    interval: 30s
    input_series:
      - {series: 'ddpd_rendezvous_messages_dropped_total{job_name="probed"}', values: 0x4 3x30}
      - {series: 'ddpd_rendezvous_messages_dropped_total{job_name="quiet"}', values: 0x35}
    alert_rule_test:
      - {alertname: DdpdUnsignedMessages, eval_time: 1m}
      - alertname: DdpdUnsignedMessages
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job_name: probed, severity: warning}
            exp_annotations:
              summary: Job "probed" is dropping messages that lack its secret.
              action: >-
                If a node is trying to join, give it node 0's secret. Otherwise a stranger has reached the
                job's port. See docs/nodes.md.
              dashboard: http://127.0.0.1:3000/d/ddpd-job?var-job=probed
      - {alertname: DdpdUnsignedMessages, eval_time: 15m}

  - name: Daemon down
    interval: 30s
    input_series:
      - {series: 'up{job="ddpd-service", instance="10.0.0.1:9477", host="gpu01"}', values: 1 0x10}
      - {series: 'up{job="ddpd-runs", instance="one missed scrape"}', values: 1x5 0 1x4}
      - {series: 'up{job="ddpd-runs", instance="a run that has ended"}', values: 1 1 0 stale}
      - {series: 'up{job="node", instance="not ours"}', values: 0x11}
    alert_rule_test:
      - {alertname: DdpdDaemonDown, eval_time: 2m}
      - alertname: DdpdDaemonDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: ddpd-service, instance: "10.0.0.1:9477", host: gpu01, severity: critical}
            exp_annotations:
              summary: The daemon at 10.0.0.1:9477 on gpu01 does not answer.
              action: >-
                A daemon's crash ends its jobs. On that host, try `ddpd status` and `systemctl status ddpd`.
                If it runs, check metrics.listen and the firewall. If the host is lost, delete its file
                from metrics.discovery_dir.
              dashboard: http://127.0.0.1:3000/d/ddpd-fleet
