package policy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const day = 24 * time.Hour

// timedJob is a job of one task or one gang that runs for runTime.
type timedJob struct {
	*testApp
	user      messages.UserName
	cores     int
	runTime   time.Duration
	startTime messages.Time
}

// timedWorkload runs timedJobs on 4 nodes of 4 cores.
type timedWorkload struct {
	*fixture
	random   *rand.Rand
	liveJobs []*timedJob
	// coreHours sums the usage of each user.
	coreHours map[messages.UserName]float64
}

// jobShape describes the jobs of one user.
type jobShape struct {
	user  messages.UserName
	queue messages.QueuePath
	// backlog is the number of jobs that the user keeps pending.
	backlog            int
	cores              int
	runTime, timeLimit time.Duration
	priority           messages.Priority
}

func newTimedWorkload(t *testing.T, seed uint64, yaml string) *timedWorkload {
	w := &timedWorkload{
		fixture: newFixture(t, yaml), random: rand.New(rand.NewPCG(seed, 0)), coreHours: map[messages.UserName]float64{},
	}
	w.addNodes(4, newResources(16*messages.GiB, 4))
	w.planUntilIdle()
	return w
}

func (w *timedWorkload) drawShape(user messages.UserName, queue messages.QueuePath) jobShape {
	shape := jobShape{
		user: user, queue: queue, backlog: pickRandom(w.random, 16, 16, 40), cores: pickRandom(w.random, 1, 1, 2, 4, 8),
		runTime:  pickRandom(w.random, time.Hour, 4*time.Hour, 12*time.Hour),
		priority: pickRandom[messages.Priority](w.random, 0, 0, 100),
	}
	shape.timeLimit = pickRandom(w.random, 0, shape.runTime, 4*shape.runTime)
	return shape
}

func (w *timedWorkload) submitTimedJob(shape jobShape) *timedJob {
	memberCount := (shape.cores + 3) / 4
	request := newAsk(int32(memberCount), newResources(1, messages.Millicores(shape.cores/memberCount)))
	request.IsGang, request.MaxRuntime = memberCount > 1, shape.timeLimit
	runTime := shape.runTime/2 + time.Duration(w.random.Int64N(int64(shape.runTime/2)))
	j := &timedJob{testApp: w.submitApp(shape.queue, shape.user), user: shape.user, cores: shape.cores, runTime: runTime}
	j.report.Info.Priority = shape.priority
	j.setAsks(request)
	w.liveJobs = append(w.liveJobs, j)
	return j
}

func (w *timedWorkload) refillBacklog(shape jobShape) {
	pendingCount := 0
	for _, j := range w.liveJobs {
		if j.user == shape.user && j.startTime == 0 {
			pendingCount++
		}
	}
	for range shape.backlog - pendingCount {
		w.submitTimedJob(shape)
	}
}

// runUntilNextEnd plans, and then advances the clock to the end of the next job.
func (w *timedWorkload) runUntilNextEnd() {
	w.planUntilIdle()
	nextEnd := infiniteTime
	for _, j := range w.liveJobs {
		if j.startTime == 0 && j.countRunningContainers() > 0 {
			j.startTime = w.now
		}
		if j.startTime != 0 {
			nextEnd = min(nextEnd, j.startTime.Add(j.runTime))
		}
	}
	if nextEnd == infiniteTime {
		w.t.Fatalf("none of the %d live jobs runs", len(w.liveJobs))
	}
	for _, j := range w.liveJobs {
		if j.startTime != 0 {
			w.coreHours[j.user] += float64(j.cores) * nextEnd.Sub(w.now).Hours()
		}
	}
	w.AdvanceClock(nextEnd)
	w.liveJobs = slices.DeleteFunc(w.liveJobs, func(j *timedJob) bool {
		hasEnded := j.startTime != 0 && j.startTime.Add(j.runTime) <= w.now
		if hasEnded {
			j.finish()
		}
		return hasEnded
	})
}

// measureShares keeps each shape's backlog full, and returns each user's fraction of the usage after a warm-up.
func (w *timedWorkload) measureShares(shapes []jobShape) (shares []float64) {
	for _, period := range []time.Duration{8 * day, 20 * day} {
		clear(w.coreHours)
		for endTime := w.now.Add(period); w.now < endTime; w.runUntilNextEnd() {
			for _, shape := range shapes {
				w.refillBacklog(shape)
			}
		}
	}
	var total float64
	for _, shape := range shapes {
		total += w.coreHours[shape.user]
	}
	for _, shape := range shapes {
		shares = append(shares, w.coreHours[shape.user]/total)
	}
	return shares
}

func forFewSeeds(t *testing.T, run func(*testing.T, uint64)) {
	for seed := range max(2, *propertySeeds/25) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { run(t, seed) })
	}
}

// requireShares compares shares with the entitlements that weights give. Tasks are indivisible, so a share may differ by
// sizeBias times the largest job's fraction of the cluster.
func requireShares(t *testing.T, shapes []jobShape, shares, weights []float64, sizeBias float64) {
	t.Helper()
	var weightSum, largestSize float64
	for i, weight := range weights {
		weightSum, largestSize = weightSum+weight, max(largestSize, float64(shapes[i].cores)/16)
	}
	for i, share := range shares {
		if entitlement := weights[i] / weightSum; math.Abs(share-entitlement) > 0.02+sizeBias*largestSize {
			t.Fatalf("the shares are %.3f, expected %.3f for %s; the jobs are %+v", shares, entitlement, shapes[i].user,
				shapes)
		}
	}
}

func TestLongRunUsageConvergesToEqualShares(t *testing.T) {
	forFewSeeds(t, func(t *testing.T, seed uint64) {
		w := newTimedWorkload(t, seed, "usage_half_life: 2d")
		var shapes []jobShape
		for i := range 2 + w.random.IntN(3) {
			shapes = append(shapes, w.drawShape(messages.UserName(fmt.Sprint("user", i)), "default"))
		}
		requireShares(t, shapes, w.measureShares(shapes), slices.Repeat([]float64{1}, len(shapes)), 0.125)
	})
}

func TestLongRunUsageOfSiblingQueuesConvergesToTheirWeights(t *testing.T) {
	forFewSeeds(t, func(t *testing.T, seed uint64) {
		w := newTimedWorkload(t, seed, "{policy: fairshare, usage_half_life: 2d, "+
			"queues: [{name: a, weight: 3}, {name: b, weight: 2}]}")
		shapes := []jobShape{w.drawShape("ann", "a"), w.drawShape("bob", "b")}
		requireShares(t, shapes, w.measureShares(shapes), []float64{3, 2}, 0.25)
	})
}

func TestNoJobWaitsWithoutBound(t *testing.T) {
	forFewSeeds(t, func(t *testing.T, seed uint64) {
		w := newTimedWorkload(t, seed, "")
		const streamLimit = 2 * time.Hour
		heavyShape := jobShape{user: "heavy", queue: "default", backlog: 1, cores: 16, runTime: day}
		for endTime := w.now.Add(10 * day); w.now < endTime; w.runUntilNextEnd() {
			w.submitTimedJob(heavyShape)
		}
		// The competitors are users without any past usage, and the heavy user's own jobs of a higher priority.
		submitCompetitors := func() {
			for len(w.liveJobs) < 40 {
				shape := jobShape{
					user: messages.UserName(fmt.Sprint("user", len(w.testApps))), queue: "default",
					cores: pickRandom(w.random, 1, 2, 8), runTime: streamLimit,
					timeLimit: pickRandom(w.random, 0, streamLimit),
				}
				if w.random.IntN(8) == 0 {
					shape.user, shape.priority = "heavy", 1
				}
				w.submitTimedJob(shape)
			}
		}
		submitCompetitors()
		w.runUntilNextEnd()
		heavyShape.cores, heavyShape.timeLimit = pickRandom(w.random, 1, 4, 16), pickRandom(w.random, 0, day)
		job, submitTime := w.submitTimedJob(heavyShape), w.now
		for ; job.startTime == 0; w.runUntilNextEnd() {
			submitCompetitors()
			if wait := w.now.Sub(submitTime); wait > maxPredictionDelay+4*streamLimit {
				t.Fatalf("a job of %d cores has waited %s: %v", heavyShape.cores, wait, job.getReasons())
			}
		}
	})
}

func TestOverdueBacklogDoesNotDelayANewUser(t *testing.T) {
	w := newTimedWorkload(t, 0, "")
	shape := jobShape{user: "heavy", queue: "default", backlog: 400, cores: 1, runTime: 4 * time.Hour}
	for endTime := w.now.Add(4 * day); w.now < endTime; w.runUntilNextEnd() {
		w.refillBacklog(shape)
	}
	shape.user = "new"
	job := w.submitTimedJob(shape)
	for range 3 {
		w.runUntilNextEnd()
	}
	if job.startTime == 0 {
		t.Errorf("the new user's job has missed three free cores: %v", job.getReasons())
	}
}

func TestWideJobsOfALightUserArePromotedInSuccession(t *testing.T) {
	w := newTimedWorkload(t, 0, "")
	const streamRunTime = 20 * time.Hour
	wideShape := jobShape{user: "wide", queue: "default", cores: 16, runTime: time.Hour, timeLimit: 10 * day}
	w.submitTimedJob(jobShape{user: "first", queue: "default", cores: 1, runTime: streamRunTime})
	w.planUntilIdle()
	var lastJob *timedJob
	for range 10 {
		lastJob = w.submitTimedJob(wideShape)
	}
	for submitTime := w.now; lastJob.startTime == 0; w.runUntilNextEnd() {
		for len(w.liveJobs) < 40 {
			user := messages.UserName(fmt.Sprint("user", len(w.testApps)))
			w.submitTimedJob(jobShape{user: user, queue: "default", cores: 1, runTime: streamRunTime})
		}
		if wait := w.now.Sub(submitTime); wait > promotionAge+3*streamRunTime {
			t.Fatalf("the last wide job has waited %s: %v", wait, lastJob.getReasons())
		}
	}
}
