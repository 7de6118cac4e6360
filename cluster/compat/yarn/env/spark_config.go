package env

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode/utf16"

	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
)

const (
	sparkDefaultsName = "spark-defaults.conf"
	// sourceLinkName is a symbolic link from a generated Spark directory to the user's own. It lets a later run, whose
	// SPARK_CONF_DIR is the generated directory, find the user's.
	sourceLinkName = ".source"
)

func (c *cluster) listSparkProperties(archivePath string) []property {
	properties := []property{
		{"spark.authenticate", "true"},
		{"spark.network.crypto.enabled", "true"},
		{"spark.network.crypto.saslFallback", "false"},
		// Spark appends the user's name.
		{"spark.yarn.stagingDir", c.formatStagingURL(homeDirectoryParent)},
	}
	if archivePath != "" {
		properties = append(properties, property{"spark.yarn.archive", c.formatStagingURL(archivePath)})
	}
	return properties
}

// findUserSparkDirectory returns the configuration directory that Spark would read without this package, or "".
func findUserSparkDirectory(sparkHome string) (string, error) {
	directory := os.Getenv("SPARK_CONF_DIR")
	if directory != "" && isGenerated(filepath.Join(directory, sparkDefaultsName)) {
		directory, _ = os.Readlink(filepath.Join(directory, sourceLinkName)) // No link exists if there was no source.
	}
	if directory == "" {
		sparkHome = cmp.Or(sparkHome, os.Getenv("SPARK_HOME"), findSparkHomeInPath())
		if sparkHome == "" {
			return "", nil
		}
		directory = filepath.Join(sparkHome, "conf")
	}
	if _, err := os.Stat(directory); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return filepath.Abs(directory)
}

// findSparkHomeInPath returns the installation of the spark-submit in PATH, or "".
func findSparkHomeInPath() string {
	path, err := exec.LookPath("spark-submit")
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return ""
	}
	prefix := filepath.Dir(filepath.Dir(path))
	pythonPackages, _ := fs.Glob(os.DirFS(prefix), "lib/python*/*-packages/pyspark") // The pattern is valid.
	if len(pythonPackages) > 0 {
		return filepath.Join(prefix, pythonPackages[0])
	}
	return prefix
}

// writeSparkDirectory writes SPARK_CONF_DIR: the user's defaults followed by properties, which therefore override them,
// and a link to each of the user's other files.
func (o *output) writeSparkDirectory(source string, properties []property) error {
	directory := o.getSparkDirectory()
	var userDefaults []byte
	if source != "" {
		var err error
		userDefaults, err = os.ReadFile(filepath.Join(source, sparkDefaultsName))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := removeSourceLinks(directory); err != nil {
		return err
	}
	if err := o.linkSourceFiles(source); err != nil {
		return err
	}
	// The empty line ends a continuation in the last line of userDefaults.
	content := fmt.Appendf(nil, "# %s\n%s\n\n# Settings for Heddle\n", generatedMarker, userDefaults)
	for _, p := range properties {
		content = fmt.Appendf(content, "%s=%s\n", p.Name, escapePropertyValue(p.Value))
	}
	return atomicfile.Write(filepath.Join(directory, sparkDefaultsName), content)
}

// removeSourceLinks removes the links that an earlier linkSourceFiles created in directory.
func removeSourceLinks(directory string) error {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		target, _ := os.Readlink(path) // Any other file has no target.
		if entry.Name() == sourceLinkName || filepath.Dir(target) == sourceLinkName {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

func (o *output) linkSourceFiles(source string) error {
	if source == "" {
		return nil
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	if err := os.Symlink(source, filepath.Join(o.getSparkDirectory(), sourceLinkName)); err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if o.hadoopFiles[name] != nil {
			o.warnf("%s is not used, since it would replace the generated one; "+
				"set its properties as spark.hadoop.NAME in %s",
				filepath.Join(source, name), filepath.Join(source, sparkDefaultsName))
			continue
		}
		if name == sparkDefaultsName {
			continue
		}
		err := os.Symlink(filepath.Join(sourceLinkName, name), filepath.Join(o.getSparkDirectory(), name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// escapePropertyValue escapes value for a Java properties file, in any encoding.
func escapePropertyValue(value string) string {
	var escapedValue strings.Builder
	for _, unit := range utf16.Encode([]rune(value)) {
		if unit <= ' ' || unit > '~' || unit == '\\' {
			fmt.Fprintf(&escapedValue, `\u%04x`, unit)
		} else {
			escapedValue.WriteByte(byte(unit))
		}
	}
	return escapedValue.String()
}
