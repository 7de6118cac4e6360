package client

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
)

const (
	// OutputMediaType is the encoding of a list of Output that avoids base64: the length of an outputHeader as a
	// big-endian uint32, that header as JSON, and the data of all chunks.
	OutputMediaType = "application/vnd.heddle.output"
	// maxOutputPartBytes exceeds the size of the header, and that of the data, in any response of a server.
	maxOutputPartBytes = 64 << 20
)

type outputHeader struct {
	// Outputs omits the Data of each chunk.
	Outputs []Output `json:"outputs"`
	// Sizes contains the length of each chunk's Data, in order.
	Sizes []uint32 `json:"sizes"`
}

// EncodeOutputs writes outputs as OutputMediaType. It is exported for the server.
func EncodeOutputs(writer io.Writer, outputs []Output) error {
	header := outputHeader{Outputs: slices.Clone(outputs)}
	var parts [][]byte
	for outputIndex := range header.Outputs {
		chunks := slices.Clone(outputs[outputIndex].Chunks)
		for index := range chunks {
			header.Sizes = append(header.Sizes, uint32(len(chunks[index].Data)))
			parts = append(parts, chunks[index].Data)
			chunks[index].Data = nil
		}
		header.Outputs[outputIndex].Chunks = chunks
	}
	encodedHeader, err := json.Marshal(header)
	if err != nil {
		return err
	}
	headerLength := binary.BigEndian.AppendUint32(nil, uint32(len(encodedHeader)))
	for _, part := range slices.Insert(parts, 0, headerLength, encodedHeader) {
		if _, err := writer.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// decodeOutputs reads OutputMediaType. The data of the chunks aliases *buffer, which is replaced if it is too small.
func decodeOutputs(reader io.Reader, buffer *[]byte) ([]Output, error) {
	var headerLength uint32
	if err := binary.Read(reader, binary.BigEndian, &headerLength); err != nil {
		return nil, err
	}
	encodedHeader, err := readOutputPart(reader, int64(headerLength), new([]byte))
	if err != nil {
		return nil, err
	}
	var header outputHeader
	if err := json.Unmarshal(encodedHeader, &header); err != nil {
		return nil, err
	}
	sizes, totalSize := header.Sizes, int64(0)
	for _, size := range sizes {
		totalSize += int64(size)
	}
	data, err := readOutputPart(reader, totalSize, buffer)
	if err != nil {
		return nil, err
	}
	for _, output := range header.Outputs {
		if len(sizes) < len(output.Chunks) {
			return nil, fmt.Errorf("the output header has %d sizes, fewer than its chunks", len(header.Sizes))
		}
		for index := range output.Chunks {
			if size := sizes[index]; size > 0 {
				output.Chunks[index].Data, data = data[:size:size], data[size:]
			}
		}
		sizes = sizes[len(output.Chunks):]
	}
	// The connection is reused only if the body was read to its end.
	_, err = io.Copy(io.Discard, reader)
	return header.Outputs, err
}

func readOutputPart(reader io.Reader, size int64, buffer *[]byte) ([]byte, error) {
	if size > maxOutputPartBytes {
		return nil, fmt.Errorf("a part of the output has %d bytes; the limit is %d", size, maxOutputPartBytes)
	}
	*buffer = slices.Grow((*buffer)[:0], int(size))
	data := (*buffer)[:size]
	_, err := io.ReadFull(reader, data)
	return data, err
}

// fetchOutputs is Call for a list of Output. A server that lacks OutputMediaType responds with JSON. The
// result may alias *buffer.
func (c *Client) fetchOutputs(ctx context.Context, request Request, buffer *[]byte) (outputs []Output, err error) {
	request.acceptedType = OutputMediaType
	err = c.sendWithRetry(ctx, request, func(response *http.Response) error {
		if response.Header.Get("Content-Type") != OutputMediaType {
			return decodeJSONResponse(response, &outputs)
		}
		defer response.Body.Close()
		outputs, err = decodeOutputs(response.Body, buffer)
		if err != nil {
			return newNoResponseError(err)
		}
		return nil
	})
	return outputs, err
}
