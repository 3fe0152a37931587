<?xml version="1.0" encoding="UTF-8"?>
<!-- RocketMQ with its gRPC proxy. It is apart so that the other rows run without the proxy's jars. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.github.plaitmq</groupId>
  <artifactId>bench-rocketmq-proxy</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>${rocketmq-proxy.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${rocketmq-proxy.version}</version>
    </dependency>
  </dependencies>
</project>
