package s3

import (
	"context"

	"github.com/minio/minio-go/v7"

	"sluice/internal/diagnosis"
)

// Diagnose lists the bucket, and writes nothing.
func (c *Config) Diagnose(ctx context.Context, r *diagnosis.Report) {
	b, err := New(*c, "", "")
	if !r.OK(err) {
		return
	}
	defer b.Close()
	for object := range b.client.ListObjectsIter(ctx, c.Bucket, minio.ListObjectsOptions{Prefix: b.root, MaxKeys: 1}) {
		err = object.Err
		break
	}
	if err == nil {
		err = ctx.Err()
	}
	if r.OK(b.explain(err)) {
		r.Passf("bucket %q can be listed; the right to write shows only when it is sent to", c.Bucket)
	}
}
