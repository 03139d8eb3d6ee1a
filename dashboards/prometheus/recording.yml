# What the dashboards and alerts read. A rule may use those above it in its group.
#
# Times and shares are ratios of two rates. So they are right before a job has filled the window,
# across a restart, and when a daemon is scraped twice.
groups:
  - name: ddpd-steps
    rules:
      # The fraction of wall time that finished steps cover: 1 for a rank that trains steadily. Each
      # model's steps cover all of it, hence max. Parameter servers, and ranks that have stopped
      # stepping, drop out here.
      - record: rank:ddpd_step_duration_seconds_sum:rate2m
        expr: |
          max by (job_name, rank) (
            sum by (job_name, rank, model) (rate(ddpd_step_duration_seconds_sum[2m]))
          ) > 0

      # Steps per second. With several models, this counts the one that steps most often.
      - record: rank:ddpd_step_duration_seconds_count:rate2m
        expr: |
          max by (job_name, rank) (
            sum by (job_name, rank, model) (rate(ddpd_step_duration_seconds_count[2m]))
          ) > 0

      - record: rank:ddpd_step_duration_seconds:mean2m
        expr: |
          rank:ddpd_step_duration_seconds_sum:rate2m / rank:ddpd_step_duration_seconds_count:rate2m

      # The share of time spent waiting. It is clamped, since a wait is counted when it ends, and a
      # long one can exceed the window.
      - record: rank:ddpd_waiting:ratio2m
        expr: |
          clamp_max(
            sum by (job_name, rank) (rate(ddpd_comm_wait_seconds_total[2m]))
            / rank:ddpd_step_duration_seconds_sum:rate2m,
            1
          )
          or 0 * rank:ddpd_step_duration_seconds_sum:rate2m

      - record: rank:ddpd_not_waiting:ratio2m
        expr: 1 - rank:ddpd_waiting:ratio2m

      # The next four rules split a rank's time into five shares that add up to 1. This one gives
      # forward and backward.
      - record: rank_phase:ddpd_step:ratio2m
        expr: |
          clamp_max(
            sum by (job_name, rank, phase) (rate(ddpd_phase_duration_seconds_sum[2m]))
            / ignoring (phase) group_left rank:ddpd_step_duration_seconds_sum:rate2m,
            1
          )

      - record: rank_phase:ddpd_step:ratio2m
        labels: {phase: rest}
        expr: |
          clamp_min(
            rank:ddpd_not_waiting:ratio2m
            - sum by (job_name, rank) (rank_phase:ddpd_step:ratio2m{phase=~"forward|backward"}),
            0
          )
          or rank:ddpd_not_waiting:ratio2m

      # Exposed communication is the shortest wait of any rank, since that rank waits for no other.
      # Node 0 finds it for each step. The shortest mean wait is higher if ranks are late by turns.
      - record: job:ddpd_exposed:ratio2m
        expr: |
          min by (job_name) (
            rank:ddpd_waiting:ratio2m
            or max by (job_name) (rate(ddpd_job_exposed_communication_seconds_total[2m]))
            / max by (job_name) (rank:ddpd_step_duration_seconds_sum:rate2m)
          )

      - record: rank_phase:ddpd_step:ratio2m
        labels: {phase: transfer}
        expr: |
          0 * rank:ddpd_waiting:ratio2m
          + on (job_name) group_left job:ddpd_exposed:ratio2m

      - record: rank_phase:ddpd_step:ratio2m
        labels: {phase: late_rank}
        expr: |
          rank:ddpd_waiting:ratio2m
          - on (job_name) group_left job:ddpd_exposed:ratio2m

      # The lower-median rank of each job. quantile() alone would average the two middle ranks, and
      # in a job of two ranks that would include the straggler.
      - record: median_rank:ddpd_not_waiting:ratio2m
        expr: |
          topk by (job_name) (1,
            rank:ddpd_not_waiting:ratio2m
            <= on (job_name) group_left quantile by (job_name) (0.5, rank:ddpd_not_waiting:ratio2m)
          )

      # 0.2 for a rank that works 20% longer than the median rank.
      - record: rank:ddpd_excess:ratio2m
        expr: |
          (rank:ddpd_not_waiting:ratio2m - on (job_name) group_left median_rank:ddpd_not_waiting:ratio2m)
          / on (job_name) group_left clamp_min(median_rank:ddpd_not_waiting:ratio2m, 0.001)

      # What the job's slowest rank spends on each phase beyond the median rank, as a share of time.
      - record: slowest_rank_phase:ddpd_lost:ratio2m
        expr: |
          (
            rank_phase:ddpd_step:ratio2m{phase=~"forward|backward|rest"}
            and on (job_name, rank) topk by (job_name) (1, rank:ddpd_excess:ratio2m)
          )
          - on (job_name, phase) group_left () (
            rank_phase:ddpd_step:ratio2m
            and on (job_name, rank) median_rank:ddpd_not_waiting:ratio2m
          )

      # The ranks that ddpd calls stragglers now, each with its cause and the phase that has it.
      - record: rank_cause:ddpd_worker_straggling:max
        expr: |
          label_replace(
            label_replace(
              topk by (job_name, rank) (1, max by (job_name, rank, cause) (ddpd_worker_straggling) == 1),
              "phase", "rest", "", ""
            ),
            "phase", "$1", "cause", "(forward|backward)"
          )

      # At most one series for each job: its slowest straggler's excess, with its rank, phase and
      # cause. The second part is for a daemon of an earlier release, which has no guard and names no
      # straggler while a job runs.
      - record: straggler:ddpd_excess:ratio2m
        expr: |
          topk by (job_name) (1,
            rank:ddpd_excess:ratio2m
            * on (job_name, rank) group_left (phase, cause) rank_cause:ddpd_worker_straggling:max
          )
          or (rank:ddpd_excess:ratio2m >= 0.1 unless on (job_name) ddpd_guard_findings_total)
          + on (job_name, rank) group_left (phase)
            0 * topk by (job_name) (1, slowest_rank_phase:ddpd_lost:ratio2m)

  - name: ddpd-hooks
    rules:
      - record: hook_le:ddpd_hook_duration_seconds_bucket:rate2m
        expr: sum by (job_name, hook, op, le) (rate(ddpd_hook_duration_seconds_bucket[2m]))

      # A quantile of no observations is NaN, which `>= 0` drops.
      - record: rank:ddpd_hook_duration_seconds:p50_2m
        expr: |
          histogram_quantile(0.5,
            sum by (job_name, rank, le) (rate(ddpd_hook_duration_seconds_bucket[2m]))
          ) >= 0

      - record: rank:ddpd_hook_duration_seconds:p95_2m
        expr: |
          histogram_quantile(0.95,
            sum by (job_name, rank, le) (rate(ddpd_hook_duration_seconds_bucket[2m]))
          ) >= 0

      - record: rank:ddpd_hook_duration_seconds:p99_2m
        expr: |
          histogram_quantile(0.99,
            sum by (job_name, rank, le) (rate(ddpd_hook_duration_seconds_bucket[2m]))
          ) >= 0

      # The lowest mean latency of any rank. Unlike the other ranks', a straggler does not raise it.
      - record: hook:ddpd_hook_duration_seconds:min_mean2m
        expr: |
          min by (job_name, model, hook, op) (
            sum by (job_name, rank, model, hook, op) (rate(ddpd_hook_duration_seconds_sum[2m]))
            / (sum by (job_name, rank, model, hook, op) (rate(ddpd_hook_duration_seconds_count[2m])) > 0)
          )

      # Bytes a second, while a bucket is in flight.
      - record: rank_hook:ddpd_hook_bandwidth:ratio2m
        expr: |
          sum by (job_name, rank, hook, op) (rate(ddpd_hook_sent_bytes_total[2m]))
          / (sum by (job_name, rank, hook, op) (rate(ddpd_hook_busy_seconds_total[2m])) > 0)
