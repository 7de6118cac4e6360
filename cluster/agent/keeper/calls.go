//go:build linux

package keeper

import (
	"context"

	"github.com/heddle-scheduler/heddle/messages"
)

// importOutput imports the output store in directory, which belongs to an older keeper that has exited.
func (k *keeper) importOutput(directory string) messages.Message {
	if err := k.output.Import(directory); err != nil {
		return messages.AsFailure(err)
	}
	return &messages.Done{}
}

// handleCall returns the response to a request about one container. It blocks for at most outputWaitTimeout.
func (k *keeper) handleCall(request messages.ContainerRequest) messages.Message {
	ctx, cancel := context.WithTimeout(context.Background(), outputWaitTimeout)
	defer cancel()
	if response := k.handleStepCall(ctx, request); response != nil {
		return response
	}
	switch request := request.(type) {
	case *messages.ReadOutput:
		return k.output.Read(ctx, request)
	case *messages.ReadStream:
		return k.attachedOutputs.Read(ctx, request)
	case *messages.AckStream:
		k.attachedOutputs.Ack(request)
		return &messages.Done{}
	case *messages.WriteStdin:
		return k.writeStdin(ctx, request)
	case *messages.SignalContainer:
		return k.signalContainer(ctx, request)
	case *messages.PMIBarrierResult:
		k.pmiServer.HandleResult(request)
		return &messages.Done{}
	case *messages.PMIProbe:
		k.handlePMIProbe(request)
		return &messages.Done{}
	default:
		return messages.Invalid("the keeper does not handle requests of type %T", request)
	}
}
