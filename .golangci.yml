version: "2"
run:
  build-tags: [compat]
linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, misspell, unconvert, copyloopvar]
  settings:
    errcheck:
      # A bufio.Writer keeps its first error, which Flush returns.
      exclude-functions: ["(*bufio.Writer).WriteString", "(*bufio.Writer).WriteByte"]
    depguard:
      rules:
        messages:
          files: ["**/messages/**"]
          deny:
            - {pkg: github.com/heddle-scheduler/heddle/actors, desc: imports point toward messages}
            - {pkg: github.com/heddle-scheduler/heddle/cluster, desc: imports point toward messages}
        actors:
          files: ["**/actors/**", "!$test"]
          deny:
            - {pkg: github.com/heddle-scheduler/heddle/cluster, desc: actors perform no I/O}
            - {pkg: github.com/heddle-scheduler/heddle/testkit, desc: actors perform no I/O}
            - {pkg: github.com/nats-io, desc: actors perform no I/O}
            - {pkg: net, desc: actors perform no I/O}
            - {pkg: os, desc: actors perform no I/O}
            - {pkg: math/rand, desc: a run must be replayable}
        actor-kinds:
          files: ["**/actors/**", "!**/actors/registry/**", "!$test"]
          deny:
            - {pkg: github.com/heddle-scheduler/heddle/actors/application$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/artifacts$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/auth$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/idlekeeper$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/ledger$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/node$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/nodelink$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/notifier$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/planner$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/queue$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/registry$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/restore$, desc: one kind of actor never imports another}
            - {pkg: github.com/heddle-scheduler/heddle/actors/trigger$, desc: one kind of actor never imports another}
        cluster:
          files: ["**/cluster/**", "!**/imagetest/**", "!$test"]
          deny:
            - {pkg: github.com/heddle-scheduler/heddle/testkit, desc: imports point toward messages}
        agent:
          files: ["**/cluster/agent/**", "!$test"]
          deny:
            - {pkg: github.com/heddle-scheduler/heddle/cluster/sim, desc: the agent does not depend on the simulator}
            - {pkg: github.com/heddle-scheduler/heddle/cluster/server, desc: the agent does not depend on the server}
        config:
          files: ["**/cluster/config/**", "!$test"]
          deny:
            - {pkg: github.com/heddle-scheduler/heddle/cluster/server, desc: parsers do not depend on the server}
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After)$', msg: actors receive the time in their input}
  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: '^(actors|messages)/'}
      - {linters: [forbidigo], path: '^actors/(supervisor|timer_set)_test\.go$'}
formatters:
  enable: [gofmt]
