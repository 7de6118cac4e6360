package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

func FuzzRequestParts(f *testing.F) {
	for _, inputText := range []string{
		"", "ada", createAdminTokenFor("ada"), createAdminTokenFor("ada") + "=", NewMasterTokenSigner(secret)(7, 2),
		NewMasterTokenSigner(secret)(7, 1), userPrefix + "x",
		"app-7-3-0000002a", "app-8-3-0000002a", "app-7--1-2a", "2.1.4.0.0.0", "3.0.0.5.0.0", "2.1.4",
		`{"cursor": 3, "releases": [1, 2], "blacklist": [], "finish": "failed", "resizes": [{"task": 1, "resources": {"cpu": 0.5}}]}`,
		`{"asks": [{"key": 1, "count": 2, "command": ["x"], "env": {"A": "b"}, "hosts": {"n1": 2}, "racks": {"r1": 1}, "strict": true}]}`,
		`{"name": "nightly", "cron": "0 3 * * *", "tz": "Europe/Oslo", "overlap": "queue", "job": {"command": ["x"], "env": {"A": "b"}}}`,
		`{"name": "often", "every": "90s", "deadline": "1m", "paused": true, "job": {"commands": ["a", "b"], "resources": {"mem_mib": 64}}}`,
		`{"name": "once", "at": "2040-02-29T12:00:00+01:00", "keep": 3, "job": {"command": ["x"], "tags": {"a": "b"}}}`,
	} {
		f.Add(inputText)
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		checkToken(t, inputText)
		checkContainerID(t, inputText)
		checkVersion(t, inputText)
		checkAllocateBody(t, inputText)
		checkTriggerBody(t, inputText)
	})
}

// newStubServer returns an API whose actors always return response, and the list of requests that they receive.
func newStubServer(response messages.Message) (*Server, *[]messages.Message) {
	var requests []messages.Message
	ask := func(_ context.Context, _ messages.Address, request messages.Message) (messages.Message, error) {
		requests = append(requests, request)
		return response, nil
	}
	return &Server{Options: Options{Secret: secret, AdminSecret: func() []byte { return secret }, Ask: ask}}, &requests
}

func checkToken(t *testing.T, inputText string) {
	s, _ := newStubServer(&messages.AppDetail{
		Summary: messages.AppSummary{User: "bob", State: messages.Running, Attempt: 2},
	})
	admin, master := createAdminTokenFor("ada"), NewMasterTokenSigner(secret)(7, 2)
	getSignature := func(token string) string { return token[strings.LastIndexByte(token, '.'):] }
	for _, token := range []string{
		inputText, admin + inputText, master + inputText, adminPrefix + inputText + getSignature(admin),
		masterPrefix + inputText + getSignature(master),
	} {
		caller, err := s.Authenticate(t.Context(), token)
		if (err == nil) != (token == admin || token == master) {
			t.Fatalf("%q: %+v, %v", token, caller, err)
		}
		if token == master && (caller.IsAdmin || caller.User != "bob" || caller.Master != 7 || caller.Attempt != 2) {
			t.Fatalf("the master is authenticated as %+v", caller)
		}
	}
	caller, err := s.Authenticate(t.Context(), createAdminTokenFor(inputText))
	if err != nil || !caller.IsAdmin || string(caller.User) != inputText || caller.Master != 0 {
		t.Fatalf("the admin %q is authenticated as %+v, %v", inputText, caller, err)
	}
	caller, err = s.Authenticate(t.Context(), signClaim(secret, masterPrefix+inputText))
	if err == nil && (caller.IsAdmin || caller.Attempt != 2) {
		t.Fatalf("the master %q is authenticated as %+v", inputText, caller)
	}
}

func checkContainerID(t *testing.T, inputText string) {
	readContainer := func(container string) (id messages.ContainerID, isAccepted bool) {
		s, requests := newStubServer(&messages.Output{})
		input := &outputInput{Body: client.OutputRequest{Reads: []client.OutputRead{{Node: "n1", Container: container}}}}
		input.ID.AppID = 7
		if _, err := s.readOutput(t.Context(), &Caller{}, input); err != nil {
			return id, false
		}
		return (*requests)[0].(*messages.ReadOutput).Container, true
	}
	if id, isAccepted := readContainer(inputText); isAccepted {
		if roundTripResult, _ := readContainer(id.String()); id.App != 7 || roundTripResult != id {
			t.Fatalf("container %q of app-7 is parsed as %s, and after a round trip as %s", inputText, id, roundTripResult)
		}
	}
}

func checkVersion(t *testing.T, inputText string) {
	parseVersion := func(version string) (lastSeen messages.AwaitApp, isAccepted bool) {
		s, requests := newStubServer(&messages.AppSummary{})
		if _, err := s.waitForChange(t.Context(), &Caller{}, &waitForChangeInput{KnownVersion: version}); err != nil {
			return lastSeen, false
		}
		return *(*requests)[0].(*messages.AwaitApp), true
	}
	if lastSeen, isAccepted := parseVersion(inputText); isAccepted {
		version := ConvertApp(&messages.AppSummary{State: lastSeen.State, Counts: lastSeen.Counts}).Version
		if roundTripResult, isAccepted := parseVersion(version); !isAccepted || roundTripResult != lastSeen ||
			lastSeen.State.IsEnded() {
			t.Fatalf("%q awaits %v, and %q awaits %v", inputText, &lastSeen, version, &roundTripResult)
		}
	}
}

func checkAllocateBody(t *testing.T, inputText string) {
	var input client.AllocateRequest
	if json.Unmarshal([]byte(inputText), &input) != nil {
		return
	}
	request, err := buildAllocateRequest(&Caller{Caller: messages.Caller{User: "ada"}}, &input)
	if err != nil {
		return
	}
	isPreserved := len(request.Asks) == len(input.Asks) && len(request.Resizes) == len(input.Resizes) &&
		request.Cursor == input.Cursor &&
		fmt.Sprint(request.Releases, request.Blacklist) == fmt.Sprint(input.Releases, input.Blacklist)
	if !isPreserved || request.FinalState != 0 && !request.FinalState.IsEnded() {
		t.Fatalf("%+v became %v", input, request)
	}
	for i, worker := range request.Asks {
		ask := worker.Ask
		outOfRange := func(p messages.LocalityPreference) bool {
			return p.ContainerCount < 0 || p.ContainerCount > messages.MaxTasks
		}
		hasInvalidLocality := slices.ContainsFunc(slices.Concat(ask.Hosts, ask.Racks), outOfRange)
		if ask.Key < 0 || ask.ContainerCount < 0 || ask.ContainerCount != input.Asks[i].Count ||
			ask.Size.Check() != nil || hasInvalidLocality {
			t.Fatalf("%+v became %v", input.Asks[i], &worker)
		}
	}
	for _, resize := range request.Resizes {
		if resize.RequestingUser != "ada" || resize.Size.IsZero() || resize.Size.Check() != nil {
			t.Fatalf("%v is accepted", &resize)
		}
	}
}

// checkTriggerBody verifies that a trigger is unchanged by a round trip through its client representation.
func checkTriggerBody(t *testing.T, inputText string) {
	var input, convertedTrigger client.Trigger
	if json.Unmarshal([]byte(inputText), &input) != nil {
		return
	}
	draft, err := spec.BuildTriggerDraft(&input)
	if err != nil {
		return
	}
	view := messages.TriggerView{Spec: draft.Spec}
	view.Spec.Job.Process.User = "ada" // The job is included only if it has a user.
	body, err := json.Marshal(ConvertTrigger(&view).Trigger)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(body, &convertedTrigger); err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	roundTripResult, err := spec.BuildTriggerDraft(&convertedTrigger)
	if err != nil || !bytes.Equal(messages.Encode(&roundTripResult.Spec), messages.Encode(&draft.Spec)) {
		t.Fatalf("%v, then %v, %v", &draft.Spec, &roundTripResult.Spec, err)
	}
}
