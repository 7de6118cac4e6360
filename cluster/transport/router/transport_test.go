package router_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

type inbox chan messages.Envelope

func (in inbox) deliver(envelopes []messages.Envelope) {
	for _, envelope := range envelopes {
		in <- envelope
	}
}

func (in inbox) receive(t testing.TB) messages.Envelope {
	t.Helper()
	select {
	case envelope := <-in:
		return envelope
	case <-time.After(testutil.Timeout):
		t.Fatal("timed out waiting for a message")
		return messages.Envelope{}
	}
}

type fixture struct {
	*router.ServerTransport
	broker *broker.Broker
	actors inbox
}

func newFixture(t testing.TB, localNodes ...messages.NodeName) fixture {
	b, err := broker.Start(t.Context(), broker.Options{})
	testutil.RequireNoError(t, err)
	t.Cleanup(b.Close)
	r := fixture{router.NewServerTransport(t.Context(), localNodes, hclog.NewNullLogger()), b, make(inbox, 1<<16)}
	t.Cleanup(r.Close)
	testutil.RequireNoError(t, r.Start(b.Connect, r.actors.deliver))
	return r
}

func (r fixture) connectAgent(t testing.TB, peer router.Peer) (*router.AgentTransport, inbox) {
	agent := router.NewAgentTransport(t.Context(), peer)
	agentInbox := make(inbox, 1<<10)
	serveResult := make(chan error, 2)
	go func() {
		serveResult <- agent.Serve(t.Context(), r.broker.Connect, func() { serveResult <- nil }, agentInbox.deliver)
	}()
	testutil.RequireNoError(t, <-serveResult)
	return agent, agentInbox
}

func newEnvelopes(sender, recipient messages.Address, m messages.Message) []messages.Envelope {
	return []messages.Envelope{messages.NewEnvelope(sender, recipient, m)}
}

// The total size of the large messages exceeds the NATS limit on pending bytes for a subscriber.
func TestActorMessagesAreLosslessAndTotallyOrdered(t *testing.T) {
	const senderCount, messagesPerSender = 4, 5000
	r := newFixture(t)
	largeBody := make([]byte, 5<<20)
	var sendMutex sync.Mutex
	var sentCount uint64
	for range senderCount {
		go func() {
			for range messagesPerSender {
				sendMutex.Lock()
				sentCount++
				envelope := messages.Envelope{Recipient: messages.AppID(sentCount).Address()}
				if sentCount%1000 == 0 {
					envelope.Body = largeBody
				}
				r.Send([]messages.Envelope{envelope})
				sendMutex.Unlock()
			}
		}()
	}
	for expected := uint64(1); expected <= senderCount*messagesPerSender; expected++ {
		if actual := r.actors.receive(t); actual.Recipient.ID != expected ||
			(len(actual.Body) == len(largeBody)) != (expected%1000 == 0) {
			t.Fatalf("received message %d of %d bytes, expected message %d", actual.Recipient.ID, len(actual.Body), expected)
		}
	}
}

func TestServerTransportStopsWhenConnectionCloses(t *testing.T) {
	r := newFixture(t)
	r.broker.Close()
	_, err := r.Ask(t.Context(), messages.Apps, &messages.ReportRequest{})
	if err == nil || r.Context().Err() == nil || !strings.Contains(err.Error(), "leadership term has ended") {
		t.Errorf("the request returned %v, expected the end of the term", err)
	}
}

func TestAskReturnsResponsesAndFailures(t *testing.T) {
	r := newFixture(t)
	go func() {
		r.Send(newEnvelopes(messages.Apps, (<-r.actors).Sender, &messages.Done{}))
		r.Send(newEnvelopes(messages.Apps, (<-r.actors).Sender, messages.Invalid("no")))
	}()
	response, err := r.Ask(t.Context(), messages.Apps, &messages.ReportRequest{})
	if err != nil || response.MessageTag() != (&messages.Done{}).MessageTag() {
		t.Errorf("Ask returned %v, %v", response, err)
	}
	_, err = r.Ask(t.Context(), messages.Apps, &messages.ReportRequest{})
	if failure, isFailure := errors.AsType[*messages.Failure](err); !isFailure || failure.Message != "no" {
		t.Errorf("the error is %v, expected the actor's Failure", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := r.Ask(ctx, messages.Apps, &messages.ReportRequest{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a request without a response returned %v, expected DeadlineExceeded", err)
	}
}

func TestNodeCanSendOnlyToOwnLink(t *testing.T) {
	const self, otherNode, localNode messages.NodeName = "a.b", "other", "dev-1"
	r := newFixture(t, localNode)
	agent, _ := r.connectAgent(t, router.NewPeer(self))
	forbiddenBatches := [][]messages.Envelope{
		newEnvelopes(otherNode.Address(), otherNode.Link(), &messages.NodeReport{}),
		newEnvelopes(localNode.Address(), localNode.Link(), &messages.NodeReport{}),
		newEnvelopes(self.Address(), messages.Links, &messages.NodeReport{}),
		newEnvelopes(self.Address(), messages.Apps, &messages.ReportRequest{}),
		newEnvelopes(self.Address(), otherNode.Address(), &messages.NodeCommands{}),
		newEnvelopes(messages.ClientAddress(1), self.Link(), &messages.Relabel{Partition: "secret"}),
		newEnvelopes(messages.AppID(1).Address(), self.Link(), &messages.ExpectedContainers{}),
		newEnvelopes(self.Address(), messages.NodeCredentials, &messages.AddNodeCredential{}),
	}
	for _, envelopes := range forbiddenBatches {
		agent.Send(envelopes)
	}
	agent.Send(newEnvelopes(otherNode.Address(), self.Link(), &messages.NodeSnapshot{}))
	actual := r.actors.receive(t)
	if actual.Recipient != self.Link() || actual.Sender != self.Address() ||
		actual.Tag != (&messages.NodeSnapshot{}).MessageTag() {
		t.Errorf("the actors received %v, expected the node's own snapshot", actual)
	}
	if _, rejectedCount := r.GetMessageCounts(); rejectedCount != uint64(len(forbiddenBatches)) {
		t.Errorf("%d messages were rejected, expected %d", rejectedCount, len(forbiddenBatches))
	}
}

func TestOnlyRecipientNodeCanRespond(t *testing.T) {
	const recipient, otherNode messages.NodeName = "recipient", "other"
	r := newFixture(t)
	recipientAgent, requests := r.connectAgent(t, router.NewPeer(recipient))
	otherAgent, _ := r.connectAgent(t, router.NewPeer(otherNode))
	go func() {
		client := (<-requests).Sender
		otherAgent.Send(newEnvelopes(recipient.Output(), client, &messages.Output{NextOffset: 1}))
		otherAgent.Send(newEnvelopes(otherNode.Address(), otherNode.Link(), &messages.NodeReport{}))
		<-r.actors
		recipientAgent.Send(newEnvelopes(recipient.Output(), client, &messages.Output{NextOffset: 2}))
	}()
	if response, err := r.Ask(t.Context(), recipient.Output(), &messages.ReadOutput{}); err != nil ||
		response.(*messages.Output).NextOffset != 2 {
		t.Errorf("Ask returned %v, %v", response, err)
	}
}

func TestLocalNodesShareBatches(t *testing.T) {
	names := []messages.NodeName{"dev-1", "dev-2", "dev-3"}
	r := newFixture(t, names...)
	agent, agentInbox := r.connectAgent(t, router.Local)
	observer, err := r.broker.Connect()
	testutil.RequireNoError(t, err)
	defer observer.Close()
	batches := make(chan *nats.Msg, len(names))
	if _, err := observer.ChanSubscribe(router.Local.DownstreamSubject(), batches); err != nil || observer.Flush() != nil {
		t.Fatal(err)
	}
	var commands []messages.Envelope
	for _, name := range names {
		commands = append(commands, messages.NewEnvelope(name.Link(), name.Address(), &messages.NodeCommands{}))
	}
	r.Send(commands)
	firstBatch := string((<-batches).Data)
	for _, name := range names {
		if actual := agentInbox.receive(t); actual.Recipient != name.Address() ||
			!strings.Contains(firstBatch, string(name)) {
			t.Errorf("received %v, expected the message for %s in the first batch", actual, name)
		}
	}
	for _, name := range []messages.NodeName{"remote", "dev-2"} {
		agent.Send(newEnvelopes(name.Address(), name.Link(), &messages.NodeReport{}))
	}
	if actual := r.actors.receive(t); actual.Sender.Name != "dev-2" {
		t.Errorf("accepted a message from %s, expected dev-2", actual.Sender)
	}
}

func BenchmarkMessageDelivery(b *testing.B) {
	message := newEnvelopes(messages.PlannerAt(0), messages.DefaultQueue.Address(), &messages.Failure{Message: strings.Repeat("x", 64)})
	for name, burst := range map[string]int{"idle": 1, "busy": 10_000} {
		b.Run(name, func(b *testing.B) {
			r := newFixture(b)
			for b.Loop() {
				for range burst {
					r.Send(message)
				}
				for range burst {
					<-r.actors
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*burst), "ns/message")
		})
	}
}

func TestAskBatchResendsOnlyUnansweredRequests(t *testing.T) {
	r := newFixture(t)
	requests := []messages.Message{&messages.Watch{App: 1}, nil, &messages.Watch{App: 2}, &messages.Watch{App: 3}}
	responses := []messages.Message{nil, nil, &messages.Finished{App: 2}, nil}
	go func() {
		for _, request := range slices.Backward([]messages.Envelope{<-r.actors, <-r.actors}) {
			watch := testutil.Must(request.Decode()).(*messages.Watch)
			r.Send(newEnvelopes(messages.Apps, request.Sender, &messages.Finished{App: watch.App}))
		}
	}()
	testutil.RequireNoError(t, r.AskBatch(t.Context(), messages.Apps, requests, responses))
	for index, expectedID := range map[int]messages.AppID{0: 1, 2: 2, 3: 3} {
		testutil.AssertEqual(t, "job id", responses[index].(*messages.Finished).App, expectedID)
	}
}
