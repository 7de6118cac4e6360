package env

import (
	"encoding/xml"
	"fmt"
	"net"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/truststore"
)

// nameService is the logical host name of the staging file system. Hadoop's WebHDFS client fails over and retries only
// for a logical name, whose token is also independent of IP addresses, so a single server has one too.
const nameService = "heddle"

// property is one Hadoop or Spark setting.
type property struct {
	Name  string `xml:"name"`
	Value string `xml:"value"`
}

// buildHadoopFiles returns the content of each file in HADOOP_CONF_DIR. Spark copies them to every container.
func (c *cluster) buildHadoopFiles() map[string][]byte {
	return map[string][]byte{
		"core-site.xml": encodeXML([]property{
			{"hadoop.security.authentication", "simple"},
			{"hadoop.rpc.protection", "privacy"},
			{"ipc.client.connect.timeout", "5000"},
		}),
		"yarn-site.xml":  encodeXML(c.listYARNProperties()),
		"hdfs-site.xml":  encodeXML(c.listHDFSProperties()),
		"ssl-client.xml": encodeXML(c.listTLSProperties()),
	}
}

func formatServerID(index int) string { return fmt.Sprintf("s%d", index+1) }

func (c *cluster) joinServerIDs() string {
	var ids []string
	for index := range c.servers {
		ids = append(ids, formatServerID(index))
	}
	return strings.Join(ids, ",")
}

// listYARNProperties shortens the retry intervals from Hadoop's 10 and 30 seconds. A client still retries for 15
// minutes.
func (c *cluster) listYARNProperties() []property {
	properties := []property{
		{"yarn.resourcemanager.connect.retry-interval.ms", "1000"},
		{"yarn.client.nodemanager-connect.retry-interval-ms", "1000"},
	}
	webAddressName := "yarn.resourcemanager.webapp.address"
	if c.usesTLS {
		webAddressName = "yarn.resourcemanager.webapp.https.address"
		properties = append(properties, property{"yarn.http.policy", "HTTPS_ONLY"})
	} else {
		// Spark's UI serves only this host. For a server on loopback it would default to the machine's name, which is
		// not the source address of a local browser.
		properties = append(properties, property{"yarn.web-proxy.address", c.formatLoopbackWebAddress()})
	}
	isReplicated := len(c.servers) > 1
	if isReplicated {
		properties = append(properties, []property{
			{"yarn.resourcemanager.ha.enabled", "true"},
			{"yarn.resourcemanager.ha.rm-ids", c.joinServerIDs()},
			{"yarn.client.failover-sleep-base-ms", "200"},
			{"yarn.client.failover-sleep-max-ms", "2000"},
			{"yarn.client.failover-max-attempts", "450"},
		}...)
	}
	for index, server := range c.servers {
		suffix := ""
		if isReplicated {
			suffix = "." + formatServerID(index)
		}
		host, _, _ := net.SplitHostPort(server.Address) // The server has validated its address.
		properties = append(properties, []property{
			{"yarn.resourcemanager.hostname" + suffix, host},
			{"yarn.resourcemanager.address" + suffix, server.YARNRPCAddress},
			{"yarn.resourcemanager.scheduler.address" + suffix, server.YARNRPCAddress},
			{webAddressName + suffix, server.Address},
		}...)
	}
	return properties
}

func (c *cluster) formatLoopbackWebAddress() string {
	_, port, _ := net.SplitHostPort(c.servers[0].Address) // The server has validated its address.
	return "127.0.0.1:" + port
}

func (c *cluster) listHDFSProperties() []property {
	properties := []property{
		{"dfs.nameservices", nameService},
		{"dfs.ha.namenodes." + nameService, c.joinServerIDs()},
		{
			"dfs.client.failover.proxy.provider." + nameService,
			"org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
		},
		{"dfs.http.client.failover.sleep.base.millis", "200"},
		{"dfs.http.client.failover.sleep.max.millis", "2000"},
		{"dfs.http.client.failover.max.attempts", "60"},
		{"dfs.http.client.retry.max.attempts", "60"},
		{"dfs.webhdfs.socket.connect-timeout", "5s"},
	}
	for index, server := range c.servers {
		name := fmt.Sprintf("dfs.namenode.%s-address.%s.%s", c.getHTTPScheme(), nameService, formatServerID(index))
		properties = append(properties, property{name, server.Address})
	}
	return properties
}

func (c *cluster) listTLSProperties() []property {
	if !c.usesTLS {
		return nil
	}
	return []property{
		{"ssl.client.truststore.location", "${env." + truststore.Variable + "}"},
		{"ssl.client.truststore.type", truststore.Type},
	}
}

func encodeXML(properties []property) []byte {
	document := struct {
		XMLName    xml.Name   `xml:"configuration"`
		Properties []property `xml:"property"`
	}{Properties: properties}
	body, _ := xml.MarshalIndent(document, "", "  ") // Marshalling strings cannot fail.
	return fmt.Appendf(nil, "%s<!-- %s -->\n%s\n", xml.Header, generatedMarker, body)
}
