package env

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// jarArchive lists the paths of the jars in an archive, in order of name.
type jarArchive []string

func findJars(sparkHome string) (jarArchive, error) {
	directory := filepath.Join(sparkHome, "jars")
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, fmt.Errorf("--spark-home is not a Spark installation: %w", err)
	}
	var jars jarArchive
	for _, entry := range entries {
		jar := filepath.Join(directory, entry.Name())
		if strings.EqualFold(filepath.Ext(jar), ".jar") && isRegularFile(jar) {
			jars = append(jars, jar)
		}
	}
	if len(jars) == 0 {
		return nil, fmt.Errorf("--spark-home is not a Spark installation: %s contains no jars", directory)
	}
	return jars, nil
}

// writeZip writes bytes that depend only on the names and contents of the jars.
func (jars jarArchive) writeZip(destination io.Writer) error {
	archive := zip.NewWriter(destination)
	for _, jar := range jars {
		if err := appendFile(archive, jar); err != nil {
			return err
		}
	}
	return archive.Close()
}

func appendFile(archive *zip.Writer, filePath string) error {
	file, err := os.Open(filePath)
	if err != nil {
		return err
	}
	defer file.Close()
	header := &zip.FileHeader{Name: filepath.Base(filePath), Method: zip.Store}
	header.SetMode(0o644)
	entry, err := archive.CreateHeader(header)
	if err == nil {
		_, err = io.Copy(entry, file)
	}
	return err
}

// openZip returns a reader of the zip file, which the caller must close.
func (jars jarArchive) openZip() io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(jars.writeZip(writer)) }()
	return reader
}

// stageJars stores the archive of Spark's jars unless it is staged already, and returns its path. An existing file is
// never replaced, because running jobs refer to its modification time.
func stageJars(ctx context.Context, c *client.Client, target *cluster, options Options) (string, error) {
	jars, err := findJars(options.SparkHome)
	if err != nil {
		return "", err
	}
	reader, hash := jars.openZip(), sha256.New()
	defer reader.Close()
	byteCount, err := io.Copy(hash, reader)
	if err != nil {
		return "", err
	}
	digest := client.Digest(hex.EncodeToString(hash.Sum(nil)))
	upload := client.Upload{Name: fmt.Sprintf("spark-jars-%.32s.zip", digest), Digest: digest, Bytes: byteCount}
	// CheckUpload restarts the retention period of stored content, and reports an exceeded quota before the transfer.
	if _, err := c.CheckUpload(ctx, "", upload); err != nil {
		return "", err
	}
	file := stagedFile{
		client: c, token: target.buildStagingToken(),
		path: path.Join(homeDirectoryParent, target.credential.User, upload.Name),
	}
	return file.path, file.createIfAbsent(ctx, content{jars.openZip, byteCount}, func() {
		options.Notify(fmt.Sprintf("uploading %d jars (%d MiB)", len(jars), byteCount>>20))
	})
}
