package history

import (
	"bytes"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle-scheduler/heddle/messages"
)

// A large job's tasks and command lines are stored in separately compressed blocks, so that the cost of reading a page
// of tasks is independent of the job's size. The states bucket has the rest of the job, which is its header.

const (
	// largeJobBytes is the size of an encoded AppState from which the job is stored in blocks.
	largeJobBytes = 64 << 10
	// blockBytes is the uncompressed size at which a block ends.
	blockBytes = 16 << 10

	specField     protowire.Number = 2 // AppState.spec
	tasksField    protowire.Number = 3 // AppState.tasks
	commandsField protowire.Number = 8 // JobSpec.commands
)

// splitMessage splits an encoded message, whose fields are in ascending order, around the occurrences of one field.
func splitMessage(message []byte, field protowire.Number) (prefix, occurrences, suffix []byte) {
	start, end := 0, 0
	for end < len(message) {
		number, _, size := protowire.ConsumeField(message[end:])
		if number > field {
			break
		}
		panicOnError(protowire.ParseError(size))
		end += size
		if number < field {
			start = end
		}
	}
	return message[:start], message[start:end], message[end:]
}

// consumeField returns the content and the total size of the first field of message, which is length-delimited.
func consumeField(message []byte) (content []byte, size int) {
	_, _, tagSize := protowire.ConsumeTag(message)
	content, contentSize := protowire.ConsumeBytes(message[tagSize:])
	return content, tagSize + contentSize
}

// replaceLists returns an encoded AppState with the given encoded tasks and commands, and the ones that it had before.
func replaceLists(state, tasks, commands []byte) (newState, oldTasks, oldCommands []byte) {
	statePrefix, encodedSpec, stateSuffix := splitMessage(state, specField)
	_, oldTasks, stateSuffix = splitMessage(stateSuffix, tasksField)
	spec, _ := consumeField(encodedSpec)
	specPrefix, oldCommands, specSuffix := splitMessage(spec, commandsField)
	specHeader := protowire.AppendVarint(protowire.AppendTag(nil, specField, protowire.BytesType),
		uint64(len(specPrefix)+len(commands)+len(specSuffix)))
	return slices.Concat(statePrefix, specHeader, specPrefix, commands, specSuffix, tasks, stateSuffix),
		oldTasks, oldCommands
}

// writeBlocks stores the occurrences of a field. A block's key has the id, the field, the task index of the block's
// first element, and that element's position in the list.
func (t tables) writeBlocks(id uint64, field protowire.Number, occurrences []byte) {
	for position := uint64(0); len(occurrences) > 0; {
		index := position
		if field == tasksField {
			var task messages.Task
			encodedTask, _ := consumeField(occurrences)
			panicOnError(task.Unmarshal(encodedTask))
			index = uint64(task.Index)
		}
		key, size := encodeKey(id, uint64(field), index, position), 0
		for ; size < min(blockBytes, len(occurrences)); position++ {
			_, elementSize := consumeField(occurrences[size:])
			size += elementSize
		}
		t.jobBlocks.put(key, compressBytes(occurrences[:size]))
		occurrences = occurrences[size:]
	}
}

func compressBytes(data []byte) []byte {
	return s2.Encode(nil, data) //nolint:staticcheck // S2 is the stored format.
}

func decompressBytes(compressedData []byte) []byte {
	data, err := s2.Decode(nil, compressedData)
	panicOnError(err)
	return data
}

// readBlocks returns all occurrences of a field that writeBlocks has stored.
func (t tables) readBlocks(id uint64, field protowire.Number) (occurrences []byte) {
	for _, block := range t.jobBlocks.scanPrefix(encodeKey(id, uint64(field))) {
		occurrences = append(occurrences, decompressBytes(block)...)
	}
	return occurrences
}

// StoredJob reads an ended job incrementally. It is valid only within the callback of Store.ReadJob.
type StoredJob struct {
	// Header is the job's state. Only the methods provide all its tasks and commands.
	Header *messages.AppState

	tables                  tables
	taskBlock, commandBlock decodedBlock
}

// decodedBlock is the most recently read block of a field.
type decodedBlock struct {
	// state has only the block's tasks or commands.
	state         messages.AppState
	firstPosition int
	// The block is the only one that can contain the task indices [firstIndex, endIndex).
	firstIndex, endIndex int64
}

// loadBlock makes block the block of field that can contain index. It is empty if there is none.
func (j *StoredJob) loadBlock(block *decodedBlock, field protowire.Number, index messages.TaskIndex) {
	if block.firstIndex <= int64(index) && int64(index) < block.endIndex {
		return
	}
	*block = decodedBlock{endIndex: math.MaxInt64}
	cursor, prefix := j.tables.jobBlocks.Cursor(), encodeKey(uint64(j.Header.Summary.ID), uint64(field))
	limit := slices.Concat(prefix, encodeKey(uint64(index)+1))
	if nextKey, _ := cursor.Seek(limit); bytes.HasPrefix(nextKey, prefix) {
		block.endIndex = int64(decodeKeyPart(nextKey, 2))
	}
	key, entry := seekPreviousKey(cursor, limit)
	if !bytes.HasPrefix(key, prefix) {
		return
	}
	block.firstIndex, block.firstPosition = int64(decodeKeyPart(key, 2)), int(decodeKeyPart(key, 3))
	unmarshalBlock := block.state.Unmarshal
	if field == commandsField {
		unmarshalBlock = block.state.Spec.Unmarshal
	}
	panicOnError(unmarshalBlock(decompressBytes(verifyChecksum(key, entry))))
}

// CountTasks returns the number of tasks that have had a container, and their highest index.
func (j *StoredJob) CountTasks() (taskCount int, highestIndex messages.TaskIndex) {
	if len(j.Header.Tasks) > 0 {
		return j.Header.CountTasks()
	}
	j.loadBlock(&j.taskBlock, tasksField, math.MaxInt32)
	taskCount, highestIndex = j.taskBlock.state.CountTasks()
	return j.taskBlock.firstPosition + taskCount, highestIndex
}

// FindTask returns the task with index, or nil if it has had no container.
func (j *StoredJob) FindTask(index messages.TaskIndex) *messages.Task {
	if len(j.Header.Tasks) > 0 {
		return j.Header.FindTask(index)
	}
	j.loadBlock(&j.taskBlock, tasksField, index)
	return j.taskBlock.state.FindTask(index)
}

// GetCommand returns the line of the commands file for the task with index, if the job has such a file.
func (j *StoredJob) GetCommand(index messages.TaskIndex) (command string, found bool) {
	if len(j.Header.Spec.Commands) > 0 {
		return j.Header.GetCommand(index)
	}
	j.loadBlock(&j.commandBlock, commandsField, index)
	return j.commandBlock.state.GetCommand(index - messages.TaskIndex(j.commandBlock.firstIndex))
}

// ReadJob calls readJob with an ended job, or returns a Failure with CodeNotFound.
func (s *Store) ReadJob(id messages.AppID, readJob func(*StoredJob)) error {
	job := &StoredJob{Header: &messages.AppState{}}
	if pendingState := s.findPendingJob(id); pendingState != nil {
		if err := job.Header.Unmarshal(pendingState); err != nil {
			return err
		}
		job.taskBlock.endIndex, job.commandBlock.endIndex = math.MaxInt64, math.MaxInt64 // The job has no blocks yet.
		readJob(job)
		return nil
	}
	return s.runQueryOnDisk(func(t tables) error {
		if t.summaries.get(encodeKey(uint64(id))) == nil {
			return newNotFoundError(id)
		}
		panicOnError(job.Header.Unmarshal(t.readJobHeader(uint64(id))))
		job.tables = t
		job.loadBlock(&job.commandBlock, commandsField, math.MaxInt32)
		commandCount := job.commandBlock.firstPosition + len(job.commandBlock.state.Spec.Commands)
		job.Header.Spec.RequestedTaskCount = max(job.Header.Spec.RequestedTaskCount, int32(commandCount))
		readJob(job)
		return nil
	})
}
