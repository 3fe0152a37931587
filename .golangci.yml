version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    # Imports point down the layout, and no front end imports another. Each rule
    # lists all of this module that its package may import.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["**/internal/message/**", "**/internal/filter/**", "**/internal/auth/**", "**/internal/config/**", "**/internal/disk/**", "**/internal/budget/**", "**/internal/metric/**", "**/internal/advertise/**", "**/internal/pipe/**", "**/internal/console/**", "**/internal/secret/**", "**/internal/dial/**", "**/api/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/secret
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/api
          deny: &module
            - pkg: github.com/plaitmq/plaitmq
              desc: imports point down the layout in docs/architecture.md
        secure:
          list-mode: lax
          files: ["**/internal/secure/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/secret
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/metric
          deny: *module
        socket:
          list-mode: lax
          files: ["**/internal/socket/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/secure
            - github.com/plaitmq/plaitmq/internal/budget
          deny: *module
        format:
          list-mode: lax
          files: ["**/internal/format/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/format
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        journal:
          list-mode: lax
          files: ["**/internal/journal/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        trace:
          list-mode: lax
          files: ["**/internal/trace/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/exchange
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/group
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/shard
            - github.com/plaitmq/plaitmq/internal/journal
            - github.com/plaitmq/plaitmq/internal/format/rocketmq
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        commitlog:
          list-mode: lax
          files: ["**/internal/commitlog/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/commitlog
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        replica:
          list-mode: lax
          files: ["**/internal/replica/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/commitlog
            - github.com/plaitmq/plaitmq/internal/disk
          deny: *module
        catalog:
          list-mode: lax
          files: ["**/internal/catalog/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/commitlog
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        shard:
          list-mode: lax
          files: ["**/internal/shard/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/journal
            - github.com/plaitmq/plaitmq/internal/shard
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/commitlog
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/format/kafka
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        transport:
          list-mode: lax
          files: ["**/internal/transport/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/transport
          deny: *module
        cluster:
          list-mode: lax
          files: ["**/internal/cluster/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/journal
            - github.com/plaitmq/plaitmq/internal/metric
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/transport
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/shard
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/commitlog
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        group:
          list-mode: lax
          files: ["**/internal/group/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/group
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        txn:
          list-mode: lax
          files: ["**/internal/txn/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/shard
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/format/kafka
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        presence:
          list-mode: lax
          files: ["**/internal/presence/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/message
          deny: *module
        exchange:
          list-mode: lax
          files: ["**/internal/exchange/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/exchange
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/format/amqp
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/metric
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        broker:
          list-mode: lax
          files: ["**/internal/broker/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/secret
            - github.com/plaitmq/plaitmq/internal/journal
            - github.com/plaitmq/plaitmq/internal/metric
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/txn
            - github.com/plaitmq/plaitmq/internal/group
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/shard
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/format
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        interest:
          list-mode: lax
          files: ["**/internal/interest/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        diagnose:
          list-mode: lax
          files: ["**/internal/diagnose/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/internal/exchange
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/group
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/metric
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        rocketmq:
          list-mode: lax
          files: ["**/internal/rocketmq/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/rocketmq/remoting
            - github.com/plaitmq/plaitmq/internal/interest
            - github.com/plaitmq/plaitmq/internal/socket
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/format/rocketmq
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        rocketmq5:
          list-mode: lax
          files: ["**/internal/rocketmq5/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/rocketmq5
            - github.com/plaitmq/plaitmq/internal/interest
            - github.com/plaitmq/plaitmq/internal/socket
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/format/rocketmq
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        kafka:
          list-mode: lax
          files: ["**/internal/kafka/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/kafka
            - github.com/plaitmq/plaitmq/internal/socket
            - github.com/plaitmq/plaitmq/internal/txn
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/group
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/format/kafka
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        amqp:
          list-mode: lax
          files: ["**/internal/amqp/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/amqp
            - github.com/plaitmq/plaitmq/internal/socket
            - github.com/plaitmq/plaitmq/internal/exchange
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/format/amqp
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        admin:
          list-mode: lax
          files: ["**/internal/admin/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/socket
            - github.com/plaitmq/plaitmq/internal/secure
            - github.com/plaitmq/plaitmq/internal/trace
            - github.com/plaitmq/plaitmq/internal/admin
            - github.com/plaitmq/plaitmq/internal/console
            - github.com/plaitmq/plaitmq/internal/interest
            - github.com/plaitmq/plaitmq/internal/group
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/catalog
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/filter
            - github.com/plaitmq/plaitmq/internal/auth
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/format/kafka
            - github.com/plaitmq/plaitmq/internal/format/rocketmq
            - github.com/plaitmq/plaitmq/internal/format/amqp
            - github.com/plaitmq/plaitmq/internal/diagnose
            - github.com/plaitmq/plaitmq/internal/exchange
            - github.com/plaitmq/plaitmq/internal/pipe
          deny: *module
        node:
          list-mode: lax
          files: ["**/internal/node/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/secure
            - github.com/plaitmq/plaitmq/internal/secret
            - github.com/plaitmq/plaitmq/internal/node
            - github.com/plaitmq/plaitmq/internal/diagnose
            - github.com/plaitmq/plaitmq/internal/admin
            - github.com/plaitmq/plaitmq/internal/amqp
            - github.com/plaitmq/plaitmq/internal/exchange
            - github.com/plaitmq/plaitmq/internal/kafka
            - github.com/plaitmq/plaitmq/internal/rocketmq
            - github.com/plaitmq/plaitmq/internal/rocketmq5
            - github.com/plaitmq/plaitmq/internal/broker
            - github.com/plaitmq/plaitmq/internal/presence
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/budget
            - github.com/plaitmq/plaitmq/internal/config
            - github.com/plaitmq/plaitmq/internal/disk
            - github.com/plaitmq/plaitmq/internal/auth
          deny: *module
        client:
          list-mode: lax
          files: ["**/client/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/dial
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/client
            - github.com/plaitmq/plaitmq/internal/format
            - github.com/plaitmq/plaitmq/internal/message
            - github.com/plaitmq/plaitmq/internal/pipe
          deny: *module
        database:
          list-mode: lax
          files: ["**/internal/database/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/database
            - github.com/plaitmq/plaitmq/client
          deny: *module
        embedded:
          list-mode: lax
          files: ["**/embedded/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/node
            - github.com/plaitmq/plaitmq/internal/config
            - github.com/plaitmq/plaitmq/internal/disk
          deny: *module
        examples:
          list-mode: lax
          files: ["**/examples/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/client
            - github.com/plaitmq/plaitmq/embedded
          deny: *module
        backup:
          list-mode: lax
          files: ["**/internal/backup/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/internal/cluster
            - github.com/plaitmq/plaitmq/internal/replica
            - github.com/plaitmq/plaitmq/internal/commitlog
            - github.com/plaitmq/plaitmq/internal/disk
          deny: *module
        cli:
          list-mode: lax
          files: ["**/internal/cli/**", "!$test"]
          allow:
            - github.com/plaitmq/plaitmq/internal/dial
            - github.com/plaitmq/plaitmq/internal/secure
            - github.com/plaitmq/plaitmq/internal/secret
            - github.com/plaitmq/plaitmq/internal/cli
            - github.com/plaitmq/plaitmq/internal/advertise
            - github.com/plaitmq/plaitmq/internal/database
            - github.com/plaitmq/plaitmq/client
            - github.com/plaitmq/plaitmq/internal/backup
            - github.com/plaitmq/plaitmq/api
            - github.com/plaitmq/plaitmq/internal/node
            - github.com/plaitmq/plaitmq/internal/config
          deny: *module
  exclusions:
    rules:
      # A test's few pieces of text read best joined with +=.
      - path: _test\.go
        linters: [modernize]
        text: stringsbuilder
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/plaitmq/plaitmq
