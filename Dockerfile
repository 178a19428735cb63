# Any image with Go 1.26 and a shell.
ARG BUILDER=golang:1.26

FROM --platform=$BUILDPLATFORM $BUILDER AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION REVISION DATE
ARG STAMP=github.com/prometheus/common/version
RUN [ -n "$VERSION" ] || read -r VERSION <VERSION; \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/bin/ \
    -ldflags "-s -w -X $STAMP.Version=$VERSION -X $STAMP.Revision=$REVISION -X $STAMP.BuildDate=$DATE" \
    ./cmd/kube-auth-exporter
# The system's roots, for an API server whose certificate a public CA signed.
RUN if [ -f /etc/ssl/certs/ca-certificates.crt ]; then \
    mkdir -p /out/etc/ssl/certs && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/; fi

FROM scratch
COPY --from=build /out/ /
ENV PATH=/bin
USER 65534:65534
EXPOSE 10078
ENTRYPOINT ["/bin/kube-auth-exporter"]
