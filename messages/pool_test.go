package messages

import "testing"

func TestPooledMessageRetainsNoPreviousFields(t *testing.T) {
	longEnvelope := NewEnvelope(Apps, Links, &ExpectedContainers{
		ResendStatuses: true, SequenceNumber: 3, Process: &Process{},
		Containers: []Container{{Task: 1, IsNewlyGranted: true}, {Task: 2}},
	})
	shortEnvelope := NewEnvelope(Apps, Links, &ExpectedContainers{Containers: []Container{{Attempt: 1}}})
	for _, envelope := range []Envelope{longEnvelope, shortEnvelope, longEnvelope, shortEnvelope} {
		pooledMessage, err := envelope.DecodePooledMessage()
		if err != nil {
			t.Fatal(err)
		}
		clonedMessage := CloneIfPooled(pooledMessage)
		Release(pooledMessage)
		if string(Encode(clonedMessage)) != string(envelope.Body) {
			t.Errorf("the cloned message is %v, expected the encoded one", clonedMessage)
		}
	}
}

func TestEveryPoolableTypeHasAPoolOfEmptyMessages(t *testing.T) {
	for tag, newMessage := range constructors {
		_, isPoolable := newMessage().(poolable)
		pool := pools[tag]
		if isPoolable != (pool != nil) || isPoolable && pool.Get().(Message).ProtoSize() != newMessage().ProtoSize() {
			t.Errorf("%T is poolable: %t, but its pool is %v", newMessage(), isPoolable, pool)
		}
	}
}
