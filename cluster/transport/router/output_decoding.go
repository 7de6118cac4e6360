package router

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle-scheduler/heddle/messages"
)

// These are the field numbers of Output.chunks and OutputChunk.data.
const (
	outputChunksField protowire.Number = 1
	chunkDataField    protowire.Number = 2
)

// decodeResponse is like envelope.Decode, but the data of an Output's chunks aliases envelope.Body. The generated
// decoder would copy every byte of task output that the server relays.
func decodeResponse(envelope *messages.Envelope) (messages.Message, error) {
	if envelope.Tag != (*messages.Output)(nil).MessageTag() {
		return envelope.Decode()
	}
	output := &messages.Output{}
	return output, unmarshalExceptField(output, envelope.Body, outputChunksField, func(encodedChunk []byte) error {
		output.Chunks = append(output.Chunks, messages.OutputChunk{})
		chunk := &output.Chunks[len(output.Chunks)-1]
		return unmarshalExceptField(chunk, encodedChunk, chunkDataField, func(data []byte) error {
			chunk.Data = data[:len(data):len(data)]
			return nil
		})
	})
}

// unmarshalExceptField merges the fields of data into m, except the length-delimited field fieldNumber, whose values it
// passes to handleValue.
func unmarshalExceptField(
	m messages.Message, data []byte, fieldNumber protowire.Number, handleValue func([]byte) error,
) error {
	for len(data) > 0 {
		number, wireType, size := protowire.ConsumeField(data)
		var err error
		switch {
		case size < 0:
			err = protowire.ParseError(size)
		case number == fieldNumber && wireType == protowire.BytesType:
			_, _, tagSize := protowire.ConsumeTag(data)
			value, _ := protowire.ConsumeBytes(data[tagSize:])
			err = handleValue(value)
		default:
			err = m.Unmarshal(data[:size])
		}
		if err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}
