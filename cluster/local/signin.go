package local

import (
	"context"
	"fmt"
	"io"
)

// printSignInLink prints the admin's sign-in link for the web UI to output. The link is a secret, so it is not logged.
func (c *Cluster) printSignInLink(ctx context.Context, output io.Writer) {
	switch link, err := c.Client.CreateSignInLink(ctx); {
	case err == nil:
		fmt.Fprintf(output, "Open the web UI with this single-use link; `heddle ui` prints another:\n%s\n",
			link.URL)
	case ctx.Err() == nil:
		c.options.Server.Log.Warn("cannot create a sign-in link for the web UI; run `heddle ui`", "error", err)
	}
}
