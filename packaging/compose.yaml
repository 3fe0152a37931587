# Three nodes with TLS and logins. docs/install.md has the commands.
name: plaitmq

x-node: &node
  image: plaitmq
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  PLAITMQ_PEERS: mq1,mq2,mq3
  PLAITMQ_CLUSTER_KEY: ${PLAITMQ_CLUSTER_KEY:?make one with plaitmq key new}
  PLAITMQ_ADMIN_PASSWORD: ${PLAITMQ_ADMIN_PASSWORD:?choose a password for the user admin}

services:
  mq1:
    <<: *node
    environment: {<<: *environment, PLAITMQ_ADVERTISE: mq1}
    volumes: ["mq1:/var/lib/plaitmq"]
    ports: ["127.0.0.1:9800:9800"]
  mq2:
    <<: *node
    environment: {<<: *environment, PLAITMQ_ADVERTISE: mq2}
    volumes: ["mq2:/var/lib/plaitmq"]
    ports: ["127.0.0.1:9810:9800"]
  mq3:
    <<: *node
    environment: {<<: *environment, PLAITMQ_ADVERTISE: mq3}
    volumes: ["mq3:/var/lib/plaitmq"]
    ports: ["127.0.0.1:9820:9800"]

volumes:
  mq1:
  mq2:
  mq3:
