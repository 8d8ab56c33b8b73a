//go:build !small

package gateway

import (
	"strings"

	togrpc "sluice/egress/grpc"
	"sluice/egress/s3"
	"sluice/ingress/grpc"
	"sluice/internal/config"
)

// The build tag `small` leaves these out too.
var (
	grpcIngressKind = kindOf(func(c grpc.Config, p *part) (err error) {
		p.server, err = grpc.Listen(c, p.deviceInput(), p.gateway.broker)
		return err
	})
	grpcKind = kindOf(func(c togrpc.Config, p *part) error {
		p.destination = togrpc.New(c)
		return nil
	})
	s3Kind = kindOf(func(c bucketConfig, p *part) (err error) {
		p.destination, err = s3.New(c.Config, strings.Join([]string{p.gateway.site, p.gateway.buffer.ID(), p.name}, "."))
		return err
	})
)

// bucketConfig is an egress of type s3, as archiveSettings.
type bucketConfig struct{ s3.Config }

func (c *bucketConfig) offloads() map[string]config.Size { return c.Offload }

func (c *bucketConfig) archive() (Archive, error) { return s3.New(c.Config, "") }
