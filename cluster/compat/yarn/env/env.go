// Package env writes the files and environment variables with which an unmodified Spark or YARN client uses a Heddle
// cluster. It is internal.
package env

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/truststore"
	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
)

// Options configure Write.
type Options struct {
	// Directory receives the files. It is created if necessary.
	Directory string
	// SparkHome, if set, is the Spark installation whose jars are staged once for all jobs.
	SparkHome string
	// Notify receives each warning and progress message.
	Notify func(message string)
}

// Variable is an environment variable.
type Variable struct{ Name, Value string }

// FormatExport returns the command that sets the variable in a POSIX shell.
func (v Variable) FormatExport() string {
	return "export " + v.Name + "='" + strings.ReplaceAll(v.Value, "'", `'\''`) + "'"
}

// Write writes the configuration for the user of c, and returns the variables that select it.
func Write(ctx context.Context, c *client.Client, options Options) ([]Variable, error) {
	directory, err := resolveDirectory(options.Directory)
	if err != nil {
		return nil, err
	}
	target, err := queryCluster(ctx, c, options.Notify)
	if err != nil {
		return nil, err
	}
	o := &output{directory: directory, hadoopFiles: target.buildHadoopFiles(), notify: options.Notify}
	if err := o.checkExistingFiles(c.Context().Token); err != nil {
		return nil, err
	}
	o.checkPreviousHadoopDirectory()
	userSparkDirectory, err := findUserSparkDirectory(options.SparkHome)
	if err != nil {
		return nil, err
	}
	var archivePath string
	if options.SparkHome != "" {
		archivePath, err = stageJars(ctx, c, target, options)
		if err != nil {
			return nil, err
		}
	}
	if err := o.createDirectories(); err != nil {
		return nil, err
	}
	privateVariables, err := o.writePrivateFiles(ctx, target, c.Context().CA)
	if err != nil {
		return nil, err
	}
	variables := append([]Variable{
		{"HADOOP_CONF_DIR", directory}, {"YARN_CONF_DIR", directory}, {"SPARK_CONF_DIR", o.getSparkDirectory()},
		{"HADOOP_USER_NAME", target.credential.User},
	}, privateVariables...)
	sparkErr := o.writeSparkDirectory(userSparkDirectory, target.listSparkProperties(archivePath))
	return variables, errors.Join(sparkErr, o.writeHadoopFiles())
}

// resolveDirectory rejects the characters at which Java splits a class path, and Hadoop a list of token files.
func resolveDirectory(directory string) (string, error) {
	if directory == "" {
		return "", errors.New("the output directory is empty; pass --out DIR")
	}
	directory, err := filepath.Abs(directory)
	if err == nil && strings.ContainsAny(directory, ":,\n") {
		err = fmt.Errorf("%q contains a colon, a comma or a newline, which Hadoop cannot use; pass another --out",
			directory)
	}
	return directory, err
}

func (o *output) writePrivateFiles(ctx context.Context, target *cluster, caPEM string) ([]Variable, error) {
	credentials, err := target.buildCredentials(ctx)
	if err != nil {
		return nil, err
	}
	tokenFile := Variable{"HADOOP_TOKEN_FILE_LOCATION", filepath.Join(o.getPrivateDirectory(), "tokens")}
	if err := atomicfile.Write(tokenFile.Value, credentials.Encode()); err != nil || !target.usesTLS {
		return []Variable{tokenFile}, err
	}
	store, err := truststore.BuildTrustStore(caPEM)
	if err != nil {
		return nil, err
	}
	storeFile := Variable{truststore.Variable, filepath.Join(o.getPrivateDirectory(), truststore.FileName)}
	return []Variable{tokenFile, storeFile}, atomicfile.Write(storeFile.Value, store)
}
