package output

import "github.com/heddle-scheduler/heddle/messages"

// GetLength returns the number of bytes that a running container has written, whether kept or dropped.
func (s *Store) GetLength(id messages.ContainerID) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.logs[id]; l != nil {
		return l.length
	}
	return 0
}
