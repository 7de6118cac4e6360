package api

import (
	"net/http"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addBackupRoutes() {
	s.Mount(Route{
		Pattern: "GET /v1/backup", Summary: "Download a backup of all state", Access: Admins,
	}, http.HandlerFunc(s.serveBackup))
}

func (s *Server) serveBackup(w http.ResponseWriter, r *http.Request) {
	if s.Backup == nil {
		WriteError(w, messages.Fail(messages.CodeNotFound, "cannot create a backup: this server has no journal"))
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Cache-Control", "no-store")
	s.Audit(messages.Event{Kind: "backup_taken", RequestingUser: GetCaller(r.Context()).User,
		Owner: GetCaller(r.Context()).User})
	writer := &backupWriter{ResponseWriter: w}
	err := s.Backup(writer)
	switch {
	case err == nil:
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		s.Log.Info("sent a backup", "to", GetCaller(r.Context()).User, "bytes", writer.sentBytes)
	case writer.sentBytes == 0:
		WriteError(w, messages.Fail(messages.CodeUnavailable, "cannot create a backup: %v", err))
	default:
		s.Log.Warn("backup download aborted", "error", err)
		panic(http.ErrAbortHandler)
	}
}

// backupWriter disconnects a client that stalls for BodyTimeout, because the history file grows while a backup is open.
type backupWriter struct {
	http.ResponseWriter
	sentBytes int
}

func (d *backupWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(d.ResponseWriter).SetWriteDeadline(time.Now().Add(BodyTimeout))
	d.sentBytes += len(data)
	return d.ResponseWriter.Write(data)
}
