package messages

// ContainerRequest is a request to a node's Output address. The agent forwards the request directly to the container's
// keeper, bypassing the node actor. The request is idempotent, because it or its response may be lost.
type ContainerRequest interface {
	Message
	// GetContainerID returns the id of the request's target container.
	GetContainerID() ContainerID
	// NewEmptyResponse returns the response for a container that has ended without any input or output.
	NewEmptyResponse() Message
}

// GetContainerID implements ContainerRequest.
func (m *ReadOutput) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *ReadOutput) NewEmptyResponse() Message { return &Output{IsEnd: true} }

// GetContainerID implements ContainerRequest.
func (m *ReadStream) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *ReadStream) NewEmptyResponse() Message { return &Output{IsEnd: true} }

// GetContainerID implements ContainerRequest.
func (m *AckStream) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *AckStream) NewEmptyResponse() Message { return &Done{} }

// GetContainerID implements ContainerRequest.
func (m *WriteStdin) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *WriteStdin) NewEmptyResponse() Message { return &StdinStatus{IsClosed: true} }
