# Every key, each with a value that is not its default.
placement: pack
calculator: memory
allocation: {min: {cpu: 1, mem: 1G}, step: {mem: 512M}, max: {cpu: 64, mem: 1T, gpu: 8, fpga: 2}}
locality: {mode: capacity, host: 1s, rack: off, host_threshold: 50%, rack_threshold: 0.25, node_delay: 7, rack_extra_delay: 3, full_reset: false}
reservations: {mode: off, min_size: {mem: 2G}, node_fraction: 0.1, user_fraction: 0.2, queue_fraction: 0.3,
  total_fraction: 0.4, continue_looking: false, backfill: false}
preemption:
  enabled: false
  mode: ideal
  grace: 1m
  interval: 3s
  masters: false
  utilization_threshold: 80%
  recheck: 10s
  round_fraction: 0.3
  dead_zone: 0.2
  termination_factor: 1
  observe_only: true
partitions: {gpu: {shared: true}}
uploads: {max_size: 512M, user_quota: 1T, retention: 36h}
max_priority: 10
max_pending_apps: 500
max_pending_apps_per_user: 50
user_max_running_apps: 5
users: {alice: {max_running_apps: 30}}
rules:
  - specified
  - {queue: "users.{user}", create: true, for: [bob, "@staff"]}
  - {queue: daily}
  - reject
notify:
  - {command: [/usr/local/bin/page, "on call"], on: [failed, node_lost], timeout: 5s}
channels:
  - {name: chat, webhook: "https://chat.example/hooks/key", ca_file: /etc/heddle/ca.pem}
  - name: post
    smtp: {address: "smtp.example:465", from: heddle@example.com, username: heddle, password: "a b", domains: ["*"]}
policy: capacity
administer: ["@ops"]
queues:
  - name: etl
    weight: 3
    priority: 2
    min: {cpu: 8, mem: 32G, gpu: 10%}
    max: {all: 60% of cluster, gpu: 4}
    partitions: {gpu: {min: 25%, max: 50%}}
    user_max: {gpu: 2}
    policy: fair
    usage_half_life: 36h
    size_based_weight: true
    ignore_priority: true
    priority_utilization: true
    accessible_partitions: [gpu]
    default_partition: gpu
    user_limit: {min_percent: 25, factor: unlimited, weights: {alice: 2}}
    master_share: unlimited
    defaults: {cpu: 2, mem: 4G, gpu: 1, resources: {fpga: 1}, timeout: 1h}
    max_timeout: 2d
    min_timeout: never
    share_timeout: 5m
    share_threshold: 0.75
    preemptible: false
    protect_masters: true
    max_running_apps: 100
    max_running_apps_per_user: 10
    budget: {cpu_hours: 10000, gpu_hours: 0.5, period: quarter}
    user_budget: {gpu_hours: 0}
    submit: [alice, "@data"]
    administer: ["*"]
    queues:
      - {name: daily, policy: fifo, max_apps: 20, max_apps_per_user: 4, closed: true, defaults: {mem: 1G}}
      - adhoc
  - name: users
    template: {max: {mem: 8G}}
  - {name: later, parent: true}
  - {name: default, submit: []}
