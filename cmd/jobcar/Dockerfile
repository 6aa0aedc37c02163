# Build from the repository's root: docker build -f cmd/jobcar/Dockerfile .
FROM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /jobcar ./cmd/jobcar

FROM alpine:3
# A new volume takes its owner from the directory that it is mounted on.
RUN apk add --no-cache bash && adduser -D jobcar && cd /srv \
 && install -d -o jobcar -m 700 home creds fleet servers hub runner1 runner2 operator
COPY --from=build /jobcar /usr/local/bin/jobcar
USER jobcar
CMD ["jobcar", "serve", "--drain"]
