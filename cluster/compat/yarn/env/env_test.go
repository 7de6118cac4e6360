package env_test

import (
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/env"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

type fixture struct {
	*local.Cluster
	t       *testing.T
	options env.Options
	notices []string
}

func newFixture(t *testing.T, rpcAddress string) *fixture {
	for _, name := range []string{"SPARK_CONF_DIR", "HADOOP_CONF_DIR"} {
		t.Setenv(name, "")
	}
	t.Setenv("SPARK_HOME", t.TempDir())
	cluster, err := local.Start(t.Context(), local.Options{Server: server.Options{YARNRPC: rpcAddress}})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, cluster.Close()) })
	f := &fixture{Cluster: cluster, t: t}
	f.options.Directory = filepath.Join(t.TempDir(), "conf")
	f.options.Notify = func(message string) { f.notices = append(f.notices, message) }
	return f
}

func (f *fixture) writeEnvironment() map[string]string {
	f.t.Helper()
	f.notices = nil
	variables, err := env.Write(f.t.Context(), f.Client, f.options)
	testutil.RequireNoError(f.t, err)
	values := map[string]string{}
	for _, variable := range variables {
		values[variable.Name] = variable.Value
	}
	return values
}

func (f *fixture) assertWriteFails(substrings ...string) {
	f.t.Helper()
	_, err := env.Write(f.t.Context(), f.Client, f.options)
	testutil.AssertError(f.t, err, substrings...)
}

func readFile(elements ...string) string {
	return string(testutil.Must(os.ReadFile(filepath.Join(elements...))))
}

func writeFile(t *testing.T, directory, name, content string) {
	testutil.RequireNoError(t, os.MkdirAll(directory, 0o700))
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600))
}

func readProperties(t *testing.T, directory, name string) map[string]string {
	var document struct {
		Properties []struct {
			Name  string `xml:"name"`
			Value string `xml:"value"`
		} `xml:"property"`
	}
	testutil.RequireNoError(t, xml.Unmarshal([]byte(readFile(directory, name)), &document))
	properties := map[string]string{}
	for _, property := range document.Properties {
		properties[property.Name] = property.Value
	}
	return properties
}

func TestOnlyThePrivateTokenFileHasSecrets(t *testing.T) {
	f := newFixture(t, "localhost:0")
	variables := f.writeEnvironment()
	credential := testutil.Must(f.Client.CreateYARNToken(t.Context()))
	testutil.AssertEqual(t, "user", variables["HADOOP_USER_NAME"], credential.User)

	tokenPath := variables["HADOOP_TOKEN_FILE_LOCATION"]
	testutil.AssertEqual(t, "mode of the token file", testutil.Must(os.Stat(tokenPath)).Mode(), 0o600)
	services := map[token.Kind]string{}
	for _, storedToken := range testutil.Must(token.DecodeCredentials([]byte(readFile(tokenPath)))).Tokens {
		testutil.AssertEqual(t, "password", string(storedToken.Password), credential.Password)
		services[storedToken.Kind] = storedToken.Service
	}
	address := readProperties(t, variables["HADOOP_CONF_DIR"], "yarn-site.xml")["yarn.resourcemanager.address"]
	testutil.AssertEqual(t, "address", address, f.GetYARNRPCAddress())
	resolvedAddress := strings.Replace(address, "localhost", "127.0.0.1", 1)
	testutil.AssertContains(t, services[token.KindClient], address, resolvedAddress)
	testutil.AssertEqual(t, "staging service", services[token.KindWebHDFS], "ha-webhdfs:heddle")

	for _, directory := range []string{variables["HADOOP_CONF_DIR"], variables["SPARK_CONF_DIR"]} {
		for _, entry := range testutil.Must(os.ReadDir(directory)) {
			if !entry.IsDir() && strings.Contains(readFile(directory, entry.Name()), credential.Password) {
				t.Errorf("%s contains the password", entry.Name())
			}
		}
	}
}

func TestUserSparkConfigurationSurvivesRepeatedRuns(t *testing.T) {
	f := newFixture(t, "127.0.0.1:0")
	source := t.TempDir()
	writeFile(t, source, "spark-defaults.conf", "spark.authenticate false\nspark.executor.cores 3 \\")
	writeFile(t, source, "spark-env.sh", "A=1")
	writeFile(t, source, "log4j2.properties", "")
	writeFile(t, source, "core-site.xml", "<configuration/>")
	t.Setenv("SPARK_CONF_DIR", source)
	generatedDir := f.writeEnvironment()["SPARK_CONF_DIR"]
	testutil.AssertContains(t, strings.Join(f.notices, "\n"), filepath.Join(source, "core-site.xml")+" is not used")
	defaults := readFile(generatedDir, "spark-defaults.conf")
	testutil.AssertContains(t, defaults,
		"spark.executor.cores 3 \\\n\n# Settings for Heddle\nspark.authenticate=true\n")

	t.Setenv("SPARK_CONF_DIR", generatedDir)
	testutil.RequireNoError(t, os.Remove(filepath.Join(source, "log4j2.properties")))
	f.writeEnvironment()
	testutil.AssertEqual(t, "defaults after a second run", readFile(generatedDir, "spark-defaults.conf"), defaults)
	testutil.AssertEqual(t, "spark-env.sh", readFile(generatedDir, "spark-env.sh"), "A=1")
	for _, name := range []string{"log4j2.properties", "core-site.xml"} {
		_, err := os.Lstat(filepath.Join(generatedDir, name))
		testutil.AssertError(t, err, "no such file")
	}
}

func TestJarsAreStagedOnceForEachContent(t *testing.T) {
	f := newFixture(t, "127.0.0.1:0")
	f.options.SparkHome = t.TempDir()
	f.assertWriteFails("not a Spark installation")
	jarDirectory := filepath.Join(f.options.SparkHome, "jars")
	writeFile(t, jarDirectory, "a.jar", "first")
	defaults := readFile(f.writeEnvironment()["SPARK_CONF_DIR"], "spark-defaults.conf")
	testutil.AssertContains(t, defaults, "spark.yarn.archive=webhdfs://heddle/user/")
	testutil.AssertEqual(t, "number of transfers", len(f.notices), 1)

	testutil.RequireNoError(t, os.Chtimes(filepath.Join(jarDirectory, "a.jar"), time.Time{}, time.Unix(1e9, 0)))
	secondDefaults := readFile(f.writeEnvironment()["SPARK_CONF_DIR"], "spark-defaults.conf")
	testutil.AssertEqual(t, "defaults", secondDefaults, defaults)
	testutil.AssertEqual(t, "number of transfers of the same content", len(f.notices), 0)

	writeFile(t, jarDirectory, "a.jar", "second")
	f.writeEnvironment()
	uploads := testutil.Must(f.Client.ListUploads(t.Context(), "")).Uploads
	testutil.AssertEqual(t, "number of uploads", len(uploads), 2)
	testutil.AssertContains(t, defaults, string(uploads[1].Digest[:32]))
}

func TestUnsafeDirectoriesAreRejected(t *testing.T) {
	f := newFixture(t, "127.0.0.1:0")
	writeFile(t, f.options.Directory, "core-site.xml", "<configuration/>")
	f.assertWriteFails("core-site.xml exists and was not generated")

	f.options.Directory = t.TempDir()
	testutil.RequireNoError(t, f.Context().Save(filepath.Join(f.options.Directory, "context.json")))
	f.assertWriteFails("context.json contains your token")

	f.options.Directory = filepath.Join(t.TempDir(), "a,b")
	f.assertWriteFails("a comma")
}

func TestClusterWithoutHadoopRPCIsRejected(t *testing.T) {
	newFixture(t, "").assertWriteFails("--yarn-rpc")
}

func TestExportPreservesAnyValue(t *testing.T) {
	const value = "it's $HOME `echo a` \"b\" \\ \n!"
	script := env.Variable{Name: "VALUE", Value: value}.FormatExport() + `; printf %s "$VALUE"`
	testutil.AssertEqual(t, "value", string(testutil.Must(exec.Command("sh", "-c", script).Output())), value)
}
