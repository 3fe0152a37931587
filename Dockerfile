FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
    -ldflags "-s -w -X github.com/plaitmq/plaitmq/internal/cli.stampedVersion=$VERSION" -o /plaitmq ./cmd/plaitmq

FROM alpine:3.22
RUN addgroup -S -g 9800 plaitmq && adduser -S -u 9800 -G plaitmq -H -h /var/lib/plaitmq plaitmq && \
    install -d -m 700 -o plaitmq -g plaitmq /var/lib/plaitmq
COPY --from=build /plaitmq /usr/bin/plaitmq
USER 9800:9800
ENV PLAITMQ_DATA=/var/lib/plaitmq PLAITMQ_HOST=0.0.0.0
VOLUME /var/lib/plaitmq
# AMQP, RocketMQ 5, Kafka, HTTP, the NameServer and RocketMQ's three lanes
EXPOSE 5672 8081 9092 9800 9876 10911 10915 10919
HEALTHCHECK --interval=5s --start-period=1m CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9800/readyz"]
ENTRYPOINT ["plaitmq"]
CMD ["serve"]
