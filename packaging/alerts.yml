groups:
  - name: memtide
    rules:
      # A container gets a new id, and often a new unit, at each restart. Its alert goes on.
      - alert: MemoryLeak
        expr: >-
          memtide_findings{container_name=""} > 0
          or max without (container_id, unit) (memtide_findings{container_name!=""}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.comm }} on {{ $labels.instance }} has a {{ $labels.kind }} leak"
          description: "Its `leak` event has the details."

      - alert: MemoryLeakNearLimit
        expr: memtide_leak_time_to_limit_seconds < 3600
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            A leak in {{ $labels.comm }} on {{ $labels.instance }} reaches a memory limit
            in {{ $value | humanizeDuration }}
          description: "Its `leak` event has the line and the next step."

      - alert: MemoryLimitNear
        expr: memtide_cgroup_time_to_limit_seconds < 3600
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.cgroup }} on {{ $labels.instance }} reaches its memory limit
            in {{ $value | humanizeDuration }}

      # A counter that first appears above zero has no increase, so the second line looks for that.
      - alert: OutOfMemoryKill
        expr: >-
          increase(memtide_oom_kills_total[10m]) > 0
          or (memtide_oom_kills_total > 0 unless memtide_oom_kills_total offset 10m)
        labels:
          severity: critical
        annotations:
          summary: "The kernel killed {{ $labels.comm }} on {{ $labels.instance }}"
          description: "Its `oom` event lists the sites that held the memory."

      - alert: MemtideLosesData
        expr: >-
          increase(memtide_dropped_events_total[10m])
          + increase(memtide_map_overflows_total[10m])
          + increase(memtide_lost_samples_total[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "memtide on {{ $labels.instance }} keeps dropping events or samples"
          description: "Its `notice` events name the output or the map."

      - alert: MemtideDown
        expr: up{job="memtide"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "memtide on {{ $labels.instance }} does not answer"
