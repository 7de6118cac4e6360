package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// shortDigestLength is the number of digits of a digest that tables show.
const shortDigestLength = 12

func addUploadOwnerFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("as", "", "use the uploads of this `USER` (admins only)")
}

func newUploadListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List your uploads and their total size", Args: cobra.NoArgs,
		Example: "  heddle upload list",
	}
	owner := addUploadOwnerFlag(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		list, err := c.ListUploads(cmd.Context(), *owner)
		if err != nil {
			return err
		}
		if !isJSONRequested(cmd) {
			defer printNoticef(cmd, "%s of the quota of %s is used; an unused upload is deleted after %s, "+
				"or when the quota needs its space", formatByteCount(list.UsedBytes),
				formatByteCount(list.Limits.QuotaBytes), list.Limits.Retention)
		}
		return printResult(cmd, list.Uploads, func(t *table) {
			t.writeRow("DIGEST", "NAME", "SIZE", "LAST-USED", "USED-BY")
			for _, upload := range list.Uploads {
				t.writeRow(shortenDigest(upload.Digest), upload.Name, formatByteCount(upload.Bytes), upload.LastUseTime,
					formatUploadUses(upload))
			}
		})
	})
	return cmd
}

func newUploadDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete DIGEST...", Short: "Delete uploads that no job or trigger uses", Args: cobra.MinimumNArgs(1),
		Long:    "Delete uploads that no live job and no trigger uses. A unique prefix of a digest is sufficient.",
		Example: "  heddle upload delete 9f86d081884c",
	}
	owner := addUploadOwnerFlag(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, prefixes []string) error {
		list, err := c.ListUploads(cmd.Context(), *owner)
		if err != nil {
			return err
		}
		for _, prefix := range prefixes {
			matches := slices.DeleteFunc(slices.Clone(list.Uploads), func(upload client.StoredUpload) bool {
				return prefix == "" || !strings.HasPrefix(string(upload.Digest), prefix)
			})
			if len(matches) != 1 {
				return fmt.Errorf("%d uploads match the digest prefix %q; `heddle upload list` shows the digests",
					len(matches), prefix)
			}
			if err := c.DeleteUpload(cmd.Context(), *owner, matches[0].Digest); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func shortenDigest(digest client.Digest) string {
	return string(digest[:min(len(digest), shortDigestLength)])
}

func formatUploadUses(upload client.StoredUpload) string {
	const maxShownCount = 3
	var uses []string
	for _, job := range upload.Jobs {
		uses = append(uses, string(job))
	}
	for _, trigger := range upload.Triggers {
		uses = append(uses, "trigger "+trigger)
	}
	if len(uses) > maxShownCount {
		uses = append(uses[:maxShownCount], "...")
	}
	return strings.Join(uses, ", ")
}

// formatByteCount formats byteCount in powers of 1024, with the units that --mem accepts.
func formatByteCount(byteCount int64) string {
	if byteCount < 1<<10 {
		return fmt.Sprintf("%dB", byteCount)
	}
	const units = "KMGTP"
	amount, unitIndex := float64(byteCount)/(1<<10), 0
	for ; amount >= 1<<10 && unitIndex < len(units)-1; unitIndex++ {
		amount /= 1 << 10
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", amount), ".0") + units[unitIndex:unitIndex+1]
}

// writeUploads writes one field for each of a job's uploads.
func (t *table) writeUploads(script string, uploads []client.Upload) {
	for _, upload := range uploads {
		label := "Upload"
		if upload.Name == script {
			label = "Script"
		}
		content := formatByteCount(upload.Bytes) + ", " + shortenDigest(upload.Digest)
		if upload.NodePath != "" {
			content = upload.NodePath + " on the node"
		}
		t.writeField(label, fmt.Sprintf("%s (%s, %s)", upload.Name, upload.Format, content))
	}
}
