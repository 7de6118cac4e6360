//go:build linux

package rest_test

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestUserContainerAndNodeFields(t *testing.T) {
	c := startCluster(t, capacityQueues).createUser("ann")
	managedAppPath := "/apps/" + c.submitApplication(`"resource": {"memory": 1024, "vCores": 2}`)
	c.submitApplication(`"resource": {"vCores": 100}`)
	c.submitApplication(`"queue": "etl", "unmanaged-AM": true`)
	c.waitForField(managedAppPath+"/state", "state", "RUNNING")
	const leaf = "scheduler.schedulerInfo.queues.queue.0"
	c.waitForField("/scheduler", leaf+".users.user.0.numActiveApplications", "1")
	c.waitForField("/scheduler", leaf+".pendingContainers", "1")
	c.get("/scheduler").assertFields(leaf, `allocatedContainers=1 reservedContainers=0 usedAMResource.memory=1024
		AMResourceLimit.memory=8192 minEffectiveCapacity.memory=12288 maxEffectiveCapacity.memory=16384
		users.user.#=1 users.user.0.username="ann" users.user.0.resourcesUsed={"memory":1024,"vCores":2}
		users.user.0.numPendingApplications=1 users.user.0.userWeight=1 users.user.0.isActive=false
		users.user.0.userResourceLimit.memory=3072`)
	c.get("/apps?queue=etl").assertFields("apps.app.0", "unmanagedApplication=true")
	app := c.get(managedAppPath)
	app.assertFields("app", `unmanagedApplication=false logAggregationStatus="DISABLED"`)
	c.get("/nodes/"+app.getString("app.masterNodeId")).assertFields("node", `usedResource={"memory":1024,"vCores":2}
		availableResource={"memory":7168,"vCores":6} resourceUtilization.aggregatedContainersPhysicalMemoryMB=1024
		resourceUtilization.containersCPUUsage=2`)
}

func TestPreemptedMasterIsCountedAsAMContainer(t *testing.T) {
	c := startCluster(t, `
preemption: {grace: 0s}
queues: [{name: default, master_share: unlimited}, {name: owed, min: 100%, min_timeout: 0s}]`)
	c.waitForField("/apps/"+c.submitApplication(`"resource": {"memory": 1024, "vCores": 2}`)+"/state", "state", "RUNNING")
	testutil.Must(c.cluster.Client.Submit(t.Context(), client.Job{Queue: "owed", Command: []string{"x"}, Tasks: 16}))
	c.waitForField("/apps?queue=default", "apps.app.0.numAMContainerPreempted", "1")
	c.get("/apps?queue=default").assertFields("apps.app.0",
		"numNonAMContainerPreempted=0 preemptedResourceMB=1024 preemptedResourceVCores=2")
}
