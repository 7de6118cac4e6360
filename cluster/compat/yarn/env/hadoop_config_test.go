package env

import (
	"fmt"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestReplicatedClusterWithTLSHasFailoverSettings(t *testing.T) {
	target := &cluster{usesTLS: true}
	for number := 1; number <= 3; number++ {
		host := fmt.Sprint("192.0.2.", number)
		target.servers = append(target.servers,
			client.ServerStatus{Address: host + ":7460", YARNRPCAddress: host + ":8032"})
	}
	files := target.buildHadoopFiles()
	for _, expected := range []struct{ file, name, value string }{
		{"yarn-site.xml", "yarn.resourcemanager.ha.rm-ids", "s1,s2,s3"},
		{"yarn-site.xml", "yarn.resourcemanager.scheduler.address.s3", "192.0.2.3:8032"},
		{"hdfs-site.xml", "dfs.namenode.https-address.heddle.s2", "192.0.2.2:7460"},
		{"ssl-client.xml", "ssl.client.truststore.location", "${env.HEDDLE_TRUSTSTORE}"},
	} {
		element := fmt.Sprintf("<name>%s</name>\n    <value>%s</value>", expected.name, expected.value)
		testutil.AssertContains(t, string(files[expected.file]), element)
	}
	services := map[token.Kind]string{}
	for _, storedToken := range testutil.Must(target.buildCredentials(t.Context())).Tokens {
		services[storedToken.Kind] = storedToken.Service
	}
	testutil.AssertEqual(t, "RPC service", services[token.KindClient], "192.0.2.1:8032,192.0.2.2:8032,192.0.2.3:8032")
	testutil.AssertEqual(t, "staging service", services[token.KindSWebHDFS], "ha-swebhdfs:heddle")
}

func TestPropertyValueCannotEndItsLine(t *testing.T) {
	testutil.AssertEqual(t, "value", escapePropertyValue("a b\\\né=😀"), `a\u0020b\u005c\u000a\u00e9=\ud83d\ude00`)
}
