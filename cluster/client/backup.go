package client

import (
	"context"
	"io"
)

// Backup streams the cluster's state in the format that `heddle restore` reads. It requires an admin token. The caller
// must close the result; the backup is complete only if reading it ends without an error.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	response, err := c.Stream(ctx, Request{Path: "/v1/backup"})
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}
